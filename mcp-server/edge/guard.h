/*
 * The checks that every request passes first. Host keeps out pages whose own name was pointed at
 * this server, and Origin keeps out all other pages. Nothing turns either off.
 */
#pragma once

#include "mcp-server/edge/request.h"

enum guard_verdict {
    GUARD_API,
    GUARD_API_CROSS_ORIGIN, /* from a page of `allowed_origins` */
    GUARD_PREVIEW,
};

/*
 * Fills in `path`, `query` and `origin`. The error is ERR_INVALID_ARGUMENT if the target or Host is
 * malformed, and otherwise ERR_DENIED.
 */
int guard_check(struct request *request, enum guard_verdict *out_verdict, struct err *err);
