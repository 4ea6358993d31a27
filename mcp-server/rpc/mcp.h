/* What MCP's revisions want of a request and its answer, whether a daemon or a front gives that. */
#pragma once

#include "mcp-server/rpc/revisions.h"
#include "mcp-server/rpc/rpc.h"

/* That one connection may have under way. */
#define MCP_CALLS_MAX 1024

/* A member of its `_meta`, borrowed, or NULL. */
json_t *mcp_meta(const struct rpc_request *request, const char *key);
bool mcp_is_stateless(const struct rpc_request *request);

json_t *mcp_server_info(void);
/* Adds what 2026-07-28 wants of a result. These two take `result`. */
json_t *mcp_complete(json_t *result, bool cacheable);
void mcp_answer_call(const struct rpc_request *request, json_t *result);
/* Always fails: it is one too many. */
int mcp_refuse_call(struct err *err);
