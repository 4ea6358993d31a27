/* From a request to a websocket. The token is checked between these two. */
#pragma once

#include "mcp-server/edge/request.h"
#include "runtime/websocket/websocket.h"

#define UPGRADE_DENIED_REASON "The token has expired or was revoked."

/* Whether it is a good handshake for `options->protocol`. On failure it has answered. */
int upgrade_check(struct request *request, const struct websocket_options *options);

/* `options` needs no reader. On failure it has answered. */
int upgrade_accept(struct request *request, const struct websocket_options *options,
                   struct websocket **out_websocket);

/* websocket_free(), for one that came from here. */
void upgrade_free(struct websocket **websocket);
