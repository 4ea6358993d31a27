/* Who answers what. Each handler checks the method and the token by itself. */
#pragma once

#include "mcp-server/edge/request.h"

/* Checks Host and Origin, and calls the handler. */
void routes_serve(struct request *request);

/* Before the edge is confined. */
int websocket_open(struct err *err);

request_handler websocket_serve_mcp;    /* /mcp, with Upgrade */
request_handler websocket_serve_stream; /* /v1/stream */
request_handler streamable_serve;       /* /mcp */
request_handler api_serve_tool;         /* /v1/tools, and /v1/tools/NAME */
request_handler api_serve_openapi;      /* /v1/openapi.json */
request_handler files_serve;            /* /files/... */
request_handler console_serve;          /* /console/... */
request_handler console_redirect;       /* what leads there */
request_handler health_serve;           /* /healthz */
request_handler metrics_serve;          /* /metrics */
request_handler runner_link_serve;      /* /v1/link, on a runner */

/*
 * Any path of a preview's host, and any request that has X-Paddock-Token. A request that has an
 * Origin gets here only if that is its own, or is "null" and the browser vouches for it.
 */
request_handler preview_serve;
