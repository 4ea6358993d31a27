/* preview_link. */

#include "mcp-server/access/links.h"
#include "mcp-server/edge/protocol.h"
#include "runtime/base/text.h"
#include "runtime/config/site.h"
#include "runtime/sandbox/sandbox.h"

/* A path may come with a query, and with escapes of its own. */
#define TARGET_PLAIN "!$&()*+,;=:@/?%"

/* The token goes last in the query, and before the fragment. */
static void put_target(struct buf *url, const char *path, const char *token)
{
    size_t length = strcspn(path, "#");
    if (path[0] != '/')
        buf_append_byte(url, '/');
    text_encode_percent(url, span_of(path, length), TARGET_PLAIN);
    buf_printf(url, "%c" EDGE_PREVIEW_PARAMETER "=%s", memchr(path, '?', length) ? '&' : '?',
               token);
    if (path[length] == '#') {
        buf_append_byte(url, '#');
        text_encode_percent(url, span_of_string(path + length + 1), TARGET_PLAIN);
    }
}

static int revoke_links(struct call *call, json_t *details, uint16_t port, struct err *err)
{
    size_t count;
    if (links_revoke(call, details, &count, err) < 0)
        return -1;
    buf_printf(&call->text, "Revoked %zu link%s to port %u.", count, count == 1 ? "" : "s", port);
    return call_set(call, err, "{s:I}", "revoked", (json_int_t)count);
}

static int report_listening(struct call *call, uint16_t port, struct err *err)
{
    OWNED_BUF others = {0};
    OWNED_JSON *ports = call_listening_ports(call, &others);
    bool is_listening = false;
    for (size_t i = 0; i < json_array_size(ports); i++)
        is_listening |= json_integer_value(json_array_get(ports, i)) == port;
    if (!is_listening)
        buf_printf(&call->text,
                   "\nNothing listens on port %u yet. The link works as soon as something does. %s",
                   port, buf_string(&others));
    return call_set(call, err, "{s:b, s:O*}", "listening", is_listening, "ports",
                    is_listening ? NULL : ports);
}

int tool_preview_link(struct call *call, struct err *err)
{
    uint16_t port = (uint16_t)json_get_integer(call->arguments, "port");
    OWNED_JSON *details = json_pack("{s:s, s:i}", "kind", "preview", "port", port);
    if (!details)
        return err_no_memory(err);
    if (json_get_bool(call->arguments, "revoke"))
        return revoke_links(call, details, port, err);

    const struct site *site;
    struct site_origin origin;
    struct credential_secret secret;
    if (links_site(call->runtime, &site, err) < 0 ||
        site_preview_origin(site, &call->sandbox->id, port, &origin, err) < 0 ||
        call_wake_sandbox(call, err) < 0 ||
        links_create(call, details, json_get_number(call->arguments, "expires_minutes"), &secret,
                     err) < 0)
        return -1;

    OWNED_BUF url = {0};
    site_origin_put(&url, &origin);
    put_target(&url, json_get_string(call->arguments, "path") ?: "/", secret.text);
    if (url.failed)
        return err_no_memory(err);
    buf_printf(&call->text,
               "%s\nGive the user this whole link. Anyone who has it can open port %u until %s. A "
               "script can instead send X-Paddock-Token: %s",
               buf_string(&url), port, json_get_string(call->result, "expires_at"), secret.text);
    if (call_set(call, err, "{s:s, s:s}", "url", buf_string(&url), "token", secret.text) < 0)
        return -1;
    return report_listening(call, port, err);
}
