/*
 * MCP sessions on the runners. Each carries one call at a time, and is then kept for the next
 * client with the same pass and hello. So a call costs no handshake, even on a new connection.
 */
#pragma once

#include "mcp-server/front/client.h"
#include "mcp-server/front/line.h"

/* On a fiber. A runner's refusal of the hello is the error. */
int sessions_borrow(struct client *client, struct runner *runner, struct line **out_line,
                    struct err *err);
/* Takes the line, which must have no call under way. */
void sessions_give_back(struct client *client, struct line **line);

/* Those that have lain idle since before that time; or, with `client`, those that are its alone. */
void sessions_close_idle(struct pass *pass, const struct client *client, int64_t before_ms);
