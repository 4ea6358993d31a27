#include "mcp-server/access/links.h"

#include "mcp-server/access/caller.h"
#include "mcp-server/server.h"
#include "runtime/base/clock.h"

#define OWNER_LINKS_MAX 10000

int links_site(const struct runtime *runtime, const struct site **out_site, struct err *err)
{
    const struct server *server = server_of(runtime);
    if (!server->has_edge)
        return err_set(err, ERR_UNSUPPORTED,
                       "Links need Paddock's network listener, which isn't running. The operator "
                       "can see why with: paddock doctor");
    *out_site = &server->site;
    return 0;
}

int links_create(struct call *call, json_t *details, double minutes,
                 struct credential_secret *out_secret, struct err *err)
{
    struct credentials *all = server_of(call->runtime)->credentials;
    if (credentials_reach(all, call->sandbox->owner, credential_is_link, OWNER_LINKS_MAX))
        return err_set(err, ERR_LIMIT,
                       "You have %d links. Let some expire, or delete their sandboxes.",
                       OWNER_LINKS_MAX);

    json_int_t expires_ms = clock_wall_ms() + (json_int_t)(minutes * 60000);
    // clang-format off
    OWNED_JSON *record = json_pack("{s:s, s:s, s:I, s:O, s:s*}",
        "owner", call->sandbox->owner,
        "sandbox", call->sandbox->id.text,
        "expires_ms", expires_ms,
        "details", details,
        "parent", credential_as_parent(call->caller->credential));
    // clang-format on
    if (!record)
        return err_no_memory(err);
    if (credentials_add(all, record, out_secret, err) < 0)
        return -1;
    return call_set(call, err, "{s:s}", "expires_at", clock_format(expires_ms).text);
}

struct pattern {
    const char *sandbox;
    json_t *like;
};

static bool matches(const json_t *record, const void *context)
{
    const struct pattern *pattern = context;
    if (!credential_is_link(record) ||
        strcmp(json_get_string(record, "sandbox"), pattern->sandbox) != 0)
        return false;

    const char *key;
    json_t *value;
    json_object_foreach(pattern->like, key, value) {
        if (!json_equal(value, json_object_get(json_object_get(record, "details"), key)))
            return false;
    }
    return true;
}

int links_revoke(struct call *call, json_t *like, size_t *out_count, struct err *err)
{
    struct credentials *all = server_of(call->runtime)->credentials;
    OWNED_JSON *links =
        credentials_select(all, matches, &(struct pattern){call->sandbox->id.text, like});
    *out_count = json_array_size(links);
    return credentials_revoke(all, links, err);
}
