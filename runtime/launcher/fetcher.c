/* Starts a paddock-fetcher. */
#include <sched.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/exchange.h"
#include "runtime/namespace/child.h"
#include "runtime/oidc/protocol.h"

static int run_child(int connection_fd, void *context, struct err *err UNUSED)
{
    const struct launcher *launcher = context;
    const int fds[FETCHER_FD_COUNT] = {
        [FETCHER_FD_CONNECTION] = connection_fd,
        [FETCHER_FD_NETWORK] = launcher->gateway.fds[GATEWAY_FD_CONFIG],
    };
    program_become(&launcher->fetcher, fds, ARRAY_LENGTH(fds), (pid_t)launcher->facts.pid);
}

int fetcher_serve(struct exchange *x, struct err *err)
{
    OWNED_CHILD child = CHILD_NONE;
    if (child_start(CLONE_PARENT, run_child, x->launcher, &child, err) < 0)
        return -1;
    x->reply_fd = fd_take(&child.socket_fd);
    return 0;
}
