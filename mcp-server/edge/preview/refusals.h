/* What a preview answers when the app does not. A browser gets a page, and others get JSON. */
#pragma once

#include "mcp-server/edge/request.h"

/* 401. `has_token` says whether there was one at all. */
void refuse_token(struct request *request, bool has_token);
/* After request_read_piece() has failed. */
void refuse_body(struct request *request);

/* With the results of lease_dial(). */
void refuse_undialled(struct request *request, uint16_t port, json_t *ports, const struct err *err);
/* `fault` is the reader's. */
void refuse_broken_app(struct request *request, uint16_t port, const char *fault);
void refuse_stalled_app(struct request *request, uint16_t port);
