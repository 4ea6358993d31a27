/* One request from memory, for tests and fuzzers. */
#pragma once

#include "mcp-server/edge/request.h"

/* The site that it is sent to. */
#define EXCHANGE_HOST "paddock.test"
#define EXCHANGE_ALLOWED_ORIGIN "https://app.test"

/*
 * Calls `handler` on a fiber, if `input` starts with a well-formed head, and appends what it sends.
 * That must fit into a socket's buffer.
 */
void exchange_run(struct span input, request_handler *handler, struct buf *out_sent);
