#include "mcp-server/edge/routes.h"

#include "mcp-server/edge/guard.h"
#include "mcp-server/edge/page.h"
#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/sign_in.h"
#include "mcp-server/link/link.h"
#include "runtime/config/site_oidc.h"

#define QUOTED_MAX_BYTES 200

static void home_serve(struct request *request)
{
    static const char body[] =
        "<p>This is a Paddock server. It runs sandboxes for AI agents.</p><ul>"
        "<li><code>/mcp</code>: MCP, over Streamable HTTP or a websocket</li>"
        "<li><code>/v1/tools/NAME</code>: the same tools as plain JSON, which "
        "<code>/v1/openapi.json</code> describes</li></ul>"
        "<p>The web console is at <code>/console/</code>.</p>"
        "<p>All need a token. The operator can make one with "
        "<code>paddock token create OWNER</code>.</p>";
    if (page_is_wanted(request))
        console_redirect(request);
    else if (request_check_reads(request) == 0)
        page_reply(request, 200, &(struct page){.title = "Paddock", .body = span_of_string(body)});
}

static void unknown_serve(struct request *request)
{
    struct err err;
    err_record(&err, ERR_NOT_FOUND,
               "Nothing is at %.*s. MCP is at /mcp, and the tools are also at /v1/tools/NAME, "
               "which /v1/openapi.json describes.",
               (int)MIN(request->path.length, QUOTED_MAX_BYTES), request->path.data);
    request_fail(request, &err);
}

static void elsewhere_serve(struct request *request)
{
    OWNED_BUF where = {0};
    if (request->site->has_public_url) {
        buf_append_string(&where, ", at ");
        site_origin_put(&where, &request->site->origin);
    }
    struct err err;
    err_record(&err, ERR_NOT_FOUND,
               "This is a runner of a Paddock cluster, and serves no clients. Use the front%s.",
               buf_string(&where));
    request_fail(request, &err);
}

enum match {
    MATCH_WHOLE,
    MATCH_START,
    MATCH_WEBSOCKET, /* the whole path, with an upgrade */
};

static const struct route {
    const char *path;
    enum match match;
    const char *name; /* in the metrics */
    request_handler *serve;
} routes[] = {
    {"/mcp", MATCH_WEBSOCKET, "mcp_websocket", websocket_serve_mcp},
    {"/mcp", MATCH_WHOLE, "mcp", streamable_serve},
    {"/mcp/", MATCH_WEBSOCKET, "mcp_websocket", websocket_serve_mcp},
    {"/mcp/", MATCH_WHOLE, "mcp", streamable_serve},
    {"/v1/tools", MATCH_WHOLE, "tools", api_serve_tool},
    {"/v1/tools/", MATCH_START, "tools", api_serve_tool},
    {"/v1/openapi.json", MATCH_WHOLE, "openapi", api_serve_openapi},
    {"/v1/stream", MATCH_WHOLE, "stream", websocket_serve_stream},
    {EDGE_FILES_PATH, MATCH_START, "files", files_serve},
    {SIGN_IN_METADATA_PATH, MATCH_WHOLE, "sign_in", sign_in_serve_metadata},
    {SIGN_IN_METADATA_PATH SITE_OIDC_RESOURCE_PATH, MATCH_WHOLE, "sign_in", sign_in_serve_metadata},
    {"/console", MATCH_WHOLE, "console", console_redirect},
    {"/console/", MATCH_START, "console", console_serve},
    {"/healthz", MATCH_WHOLE, "healthz", health_serve},
    {"/metrics", MATCH_WHOLE, "metrics", metrics_serve},
    {"/", MATCH_WHOLE, "home", home_serve},
    {"/", MATCH_START, "unknown", unknown_serve},
};

static const struct route runner_routes[] = {
    {LINK_PATH, MATCH_WHOLE, "link", runner_link_serve},
    {"/healthz", MATCH_WHOLE, "healthz", health_serve},
    {"/metrics", MATCH_WHOLE, "metrics", metrics_serve},
    {"/", MATCH_START, "unknown", elsewhere_serve},
};

static const struct route preview_route = {.name = "preview", .serve = preview_serve};

static bool matches(const struct route *route, const struct request *request)
{
    if (route->match == MATCH_START)
        return span_starts_with(request->path, route->path);
    /* Some clients offer an upgrade to HTTP/2 with every request, which is to be ignored. */
    return span_equal(request->path, span_of_string(route->path)) &&
           (route->match == MATCH_WHOLE ||
            (request->head->wants_upgrade && request_lists(request, "upgrade", "websocket")));
}

static const struct route *find_route(const struct request *request)
{
    const struct route *route = request->site->is_runner ? runner_routes : routes;
    while (!matches(route, request))
        route++;
    return route;
}

static void put_field(struct request *request, const char *name, struct span value)
{
    http_put_field(&request->reply_fields, (struct http_field){span_of_string(name), value});
}

/* Never with credentials: a page has to hold a token, and to send it by itself. */
static void allow_origin(struct request *request)
{
    put_field(request, "Access-Control-Allow-Origin", request_field(request, "origin"));
    buf_append_string(&request->reply_fields,
                      "Vary: Origin\r\nAccess-Control-Expose-Headers: Mcp-Session-Id, "
                      "WWW-Authenticate, Retry-After, Content-Disposition\r\n");
}

/* Any headers will do: MCP makes up names from a tool's arguments. */
static void serve_preflight(struct request *request)
{
    struct span wanted = request_field(request, "access-control-request-headers");
    if (wanted.length > 0)
        put_field(request, "Access-Control-Allow-Headers", wanted);
    buf_append_string(&request->reply_fields,
                      "Access-Control-Allow-Methods: GET, HEAD, POST, PUT, DELETE\r\n"
                      "Access-Control-Max-Age: 600\r\n");
    request_reply(request, 204, NULL, span_of("", 0));
}

void routes_serve(struct request *request)
{
    struct err err;
    enum guard_verdict verdict;
    if (guard_check(request, &verdict, &err) < 0) {
        request_fail(request, &err);
        return;
    }

    const struct route *route = verdict == GUARD_PREVIEW ? &preview_route : find_route(request);
    request->route = route->name;
    if (verdict == GUARD_API_CROSS_ORIGIN)
        allow_origin(request);
    if (verdict == GUARD_API_CROSS_ORIGIN && request_is(request, "OPTIONS"))
        serve_preflight(request);
    else
        route->serve(request);
}
