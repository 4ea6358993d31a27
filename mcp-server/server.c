#include "mcp-server/server.h"

#include "runtime/launcher/protocol.h"

int server_shut_down(struct server *server, struct err *err)
{
    int result = runtime_shut_down(&server->runtime, err);
    /* After a failure a new daemon takes over, unless it could do no better. */
    server->exit_code = result == 0                                ? DAEMON_EXIT_SHUT_DOWN
                        : server->runtime.facts.blocker[0] != '\0' ? DAEMON_EXIT_CANT_START
                                                                   : EXIT_FAILURE;
    return result;
}
