#include "mcp-server/rpc/mcp.h"

#define CACHE_TTL_MS 3600000

json_t *mcp_meta(const struct rpc_request *request, const char *key)
{
    return json_object_get(json_object_get(request->params, "_meta"), key);
}

bool mcp_is_stateless(const struct rpc_request *request)
{
    return revision_find(json_span(mcp_meta(request, META_VERSION))) == REVISION_STATELESS;
}

json_t *mcp_server_info(void)
{
    return json_pack("{s:s, s:s, s:s}", "name", "paddock", "title", "Paddock", "version",
                     PADDOCK_VERSION);
}

json_t *mcp_complete(json_t *result, bool cacheable)
{
    json_t *members = json_pack("{s:s, s:{s:o}}", "resultType", "complete", "_meta", META_SERVER,
                                mcp_server_info());
    if (cacheable)
        json_object_update_new(
            members, json_pack("{s:i, s:s}", "ttlMs", CACHE_TTL_MS, "cacheScope", "private"));
    json_object_update_recursive(result, members);
    json_decref(members);
    return result;
}

void mcp_answer_call(const struct rpc_request *request, json_t *result)
{
    rpc_answer(request, mcp_is_stateless(request) ? mcp_complete(result, false) : result);
}

int mcp_refuse_call(struct err *err)
{
    return err_set_retry(err, ERR_LIMIT, 1,
                         "%d calls are under way on this connection. Let some end.", MCP_CALLS_MAX);
}
