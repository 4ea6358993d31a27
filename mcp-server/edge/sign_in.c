#include "mcp-server/edge/sign_in.h"

#include "runtime/config/site_oidc.h"
#include "runtime/oidc/jwt.h"

static struct span resource_path(const struct request *request)
{
    return span_slice(request->path, strlen(SIGN_IN_METADATA_PATH), SIZE_MAX);
}

void sign_in_serve_metadata(struct request *request)
{
    const json_t *oidc = request->site->oidc;
    struct err err;
    if (!oidc) {
        err_record(&err, ERR_NOT_FOUND,
                   "This Paddock has no OIDC issuer. The operator can make a token with: "
                   "paddock token create OWNER");
        request_fail(request, &err);
        return;
    }
    if (request_check_reads(request) < 0)
        return;

    json_t *scopes = json_object_get(oidc, "scopes");
    OWNED_BUF resource = {0};
    site_origin_put(&resource, &request->site->origin);
    buf_append_span(&resource, resource_path(request));
    // clang-format off
    OWNED_JSON *metadata = json_pack("{s:s, s:s, s:[O], s:[s], s:O*}",
        "resource", buf_string(&resource),
        "resource_name", "Paddock",
        "authorization_servers", json_object_get(oidc, "issuer"),
        "bearer_methods_supported", "header",
        "scopes_supported", json_array_size(scopes) > 0 ? scopes : NULL);
    // clang-format on
    request_reply_json(request, 200, metadata);
}

static void put_challenge(struct request *request, const char *error)
{
    const struct site *site = request->site;
    const json_t *scopes = json_object_get(site->oidc, "scopes");
    struct buf *out = &request->reply_fields;
    buf_append_string(out, "WWW-Authenticate: Bearer realm=\"paddock\"");
    if (error)
        buf_printf(out, ", error=\"%s\"", error);
    if (site->oidc) {
        bool is_mcp = span_starts_with(request->path, SITE_OIDC_RESOURCE_PATH);
        buf_append_string(out, ", resource_metadata=\"");
        site_origin_put(out, &site->origin);
        buf_printf(out, SIGN_IN_METADATA_PATH "%s\"", is_mcp ? SITE_OIDC_RESOURCE_PATH : "");
    }
    for (size_t i = 0; i < json_array_size(scopes); i++)
        buf_printf(out, "%s%s", i == 0 ? ", scope=\"" : " ",
                   json_string_value(json_array_get(scopes, i)));
    buf_append_string(out, json_array_size(scopes) > 0 ? "\"\r\n" : "\r\n");
}

void sign_in_challenge(struct request *request, bool had_token)
{
    put_challenge(request, had_token ? "invalid_token" : NULL);
}

void sign_in_ask_for_scopes(struct request *request)
{
    put_challenge(request, "insufficient_scope");
}

bool sign_in_has_token(const struct site *site, struct span text)
{
    for (struct span found; site && site->oidc && jwt_next(&text, &found);) {
        OWNED_JWT jwt = {0};
        if (jwt_parse(found, &jwt) == 0 && site_oidc_is_issuer(site, jwt.claims) &&
            site_oidc_is_audience(site, jwt.claims))
            return true;
    }
    return false;
}
