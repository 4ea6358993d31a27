#include "runtime/config/site_oidc.h"

#include <ctype.h>

static const char *const fixed_keys[] = {"issuer", "audience", "scopes"};

bool site_oidc_is_loopback(const struct site_origin *origin)
{
    struct address address;
    return strcmp(origin->authority.host, "localhost") == 0 ||
           (address_parse(origin->authority.host, &address) == 0 && address_is_loopback(&address));
}

int site_oidc_url_parse(const char *url, struct site_origin *out_origin, struct err *err)
{
    const char *slashes = strstr(url, "://");
    const char *path = slashes ? strchrnul(slashes + strlen("://"), '/') : url;
    bool is_sound = site_origin_parse(span_of(url, (size_t)(path - url)), out_origin) == 0;
    for (; is_sound && *path; path++)
        is_sound = isgraph((uint8_t)*path) && !strchr("\"\\#", *path);
    if (!is_sound || !(out_origin->is_https || site_oidc_is_loopback(out_origin)))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "It must be a URL such as https://id.example.org/acme. Only one on loopback "
                       "may start with http://.");
    return 0;
}

static json_t *fixed_part(const json_t *oidc)
{
    OWNED_JSON *fixed = json_object();
    for (size_t i = 0; i < ARRAY_LENGTH(fixed_keys); i++) {
        json_t *value = json_object_get(oidc, fixed_keys[i]);
        if (value && json_object_set(fixed, fixed_keys[i], value) < 0)
            return NULL;
    }
    return TAKE(fixed);
}

int site_oidc_read(const json_t *document, struct site *site, struct err *err)
{
    static const char *const url_keys[] = {"issuer", "jwks_url"};
    const json_t *oidc = json_object_get(document, "oidc");
    if (!oidc)
        return 0;
    for (size_t i = 0; i < ARRAY_LENGTH(url_keys); i++) {
        const char *url = json_get_string(oidc, url_keys[i]);
        struct site_origin origin;
        if (url && site_oidc_url_parse(url, &origin, err) < 0)
            return err_wrap(err, "\"%s\"", url_keys[i]);
    }
    if (json_has(oidc, "jwks_url") && json_has(oidc, "jwks_file"))
        return err_set(err, ERR_INVALID_ARGUMENT, "Give \"jwks_url\" or \"jwks_file\", not both.");
    if (json_array_size(json_object_get(oidc, "policies")) == 0 &&
        !json_has(oidc, "default_policy"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Nobody could sign in. Say who gets which policy with \"policies\", or let "
                       "all of the issuer's users in with \"default_policy\".");
    if (json_has(oidc, "required_scope") && json_array_size(json_object_get(oidc, "scopes")) == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "No client would ask for \"required_scope\". List it in \"scopes\" too.");
    /* Each runner would take its own address for the audience. */
    if (json_has(document, "cluster") && !site->has_public_url && !json_has(oidc, "audience"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "In a cluster it needs \"public_url\", which tokens are then issued for.");
    site->oidc = fixed_part(oidc);
    return site->oidc ? 0 : err_no_memory(err);
}

bool site_oidc_agrees(const struct site *site, const json_t *oidc)
{
    OWNED_JSON *fixed = fixed_part(oidc);
    return json_equal(fixed, site->oidc);
}

void site_oidc_put_audience(struct buf *out, const struct site *site)
{
    if (json_has(site->oidc, "audience")) {
        buf_append_span(out, json_get_span(site->oidc, "audience"));
        return;
    }
    site_origin_put(out, &site->origin);
    buf_append_string(out, SITE_OIDC_RESOURCE_PATH);
}

bool site_oidc_is_issuer(const struct site *site, const json_t *claims)
{
    return json_equal(json_object_get(claims, "iss"), json_object_get(site->oidc, "issuer"));
}

/* A client that read the metadata at the root asks for the bare origin, or that and a slash. */
static bool names_us(const struct site *site, const json_t *audience)
{
    if (json_has(site->oidc, "audience"))
        return json_equal(audience, json_object_get(site->oidc, "audience"));

    OWNED_BUF origin = {0};
    site_origin_put(&origin, &site->origin);
    struct span path = span_slice(json_span(audience), origin.length, SIZE_MAX);
    return !origin.failed && span_starts_with(json_span(audience), buf_string(&origin)) &&
           (path.length == 0 || span_equal(path, span_of_string("/")) ||
            span_equal(path, span_of_string(SITE_OIDC_RESOURCE_PATH)));
}

bool site_oidc_is_audience(const struct site *site, const json_t *claims)
{
    const json_t *audiences = json_object_get(claims, "aud");
    for (size_t i = 0; i < json_array_size(audiences); i++)
        if (names_us(site, json_array_get(audiences, i)))
            return true;
    return names_us(site, audiences);
}
