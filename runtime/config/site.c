#include "runtime/config/site.h"

#include <stdio.h>

#include "runtime/base/sealed.h"
#include "runtime/config/site_oidc.h"

#define EXPORT_MAX_BYTES MIB

static const struct address loopback_v4 = {{[10] = 0xFF, 0xFF, 127, 0, 0, 1}};
static const struct address loopback_v6 = {{[15] = 1}};

/* Unlike Host, it must have a port, and that may be 0. */
static int parse_listen(const char *text, struct site_authority *out_authority)
{
    const char *colon = strrchr(text, ':');
    bool is_any = colon && strcmp(colon, ":0") == 0;
    struct span given = is_any ? span_of(text, (size_t)(colon - text)) : span_of_string(text);
    if (site_authority_parse(given, out_authority) < 0)
        return -1;
    return (out_authority->port == 0) == is_any ? 0 : -1;
}

/* The origin is the listener's own from here on, unless `public_url` replaces it. */
static int read_listen(const json_t *document, struct site *site, struct err *err)
{
    const char *text = json_get_string(document, "listen");
    struct site_authority own = {"127.0.0.1", true, SITE_DEFAULT_PORT};
    site->address = loopback_v4;
    if (text && (parse_listen(text, &own) < 0 || (strcmp(own.host, "localhost") != 0 &&
                                                  address_parse(own.host, &site->address) < 0)))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"%.100s\" is not an address and a port. Write one such as "
                       "\"127.0.0.1:7433\", \"[::1]:7433\" or \"0.0.0.0:443\".",
                       text);
    site->port = own.port;
    site->is_runner = json_has(document, "cluster");
    site->may_move = !text && !json_has(document, "public_url") && !site->is_runner;
    site->has_tls = json_has(document, "tls") && !site->is_runner;
    site->behind_proxy = json_get_bool(document, "behind_proxy");
    if (!address_is_loopback(&site->address) && !site->has_tls && !site->behind_proxy &&
        !site->is_runner)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is not a loopback address, so tokens would cross the network in the "
                       "clear. Set \"tls\" to a certificate and its key, or set \"behind_proxy\" "
                       "to true if a proxy in front of Paddock provides TLS.",
                       own.host);

    if (address_is_unspecified(&site->address))
        own = (struct site_authority){.host = "localhost"};
    own.port = site->port ?: SITE_DEFAULT_PORT;
    site->origin = (struct site_origin){site->has_tls, own};
    return 0;
}

static int read_public_url(const json_t *document, struct site *site, struct err *err)
{
    const char *text = json_get_string(document, "public_url");
    struct span origin = span_of_string(text);
    site->has_public_url = text != NULL;
    if (origin.length > 0 && text[origin.length - 1] == '/')
        origin.length--;
    if (text && site_origin_parse(origin, &site->origin) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"%.100s\" is not an origin. Write http:// or https://, a host, perhaps a "
                       "port, and no path, as in \"https://paddock.example.org\".",
                       text);
    return 0;
}

static const char *default_preview_domain(const struct site_authority *authority)
{
    struct address address;
    if (address_parse(authority->host, &address) < 0)
        return strlen(authority->host) <= SITE_PREVIEW_DOMAIN_MAX ? authority->host : "";
    /* Names under localhost lead to these two, and not to the rest of 127.0.0.0/8. */
    bool is_localhost =
        address_equal(&address, &loopback_v4) || address_equal(&address, &loopback_v6);
    return is_localhost ? "localhost" : "";
}

static int read_preview_domain(const json_t *document, struct site *site, struct err *err)
{
    const char *text = json_get_string(document, "preview_domain");
    struct host_name name;
    if (text) {
        const char *bare = strncmp(text, "*.", 2) == 0 ? text + 2 : text;
        if (host_name_parse(span_of_string(bare), &name, err) < 0)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "\"%.100s\" is not a domain. Write one with no scheme and no port, such "
                           "as \"preview.example.org\".",
                           text);
        if (strlen(name.text) > SITE_PREVIEW_DOMAIN_MAX)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "It may have %d characters, to leave room for a preview's own name.",
                           SITE_PREVIEW_DOMAIN_MAX);
    }
    snprintf(site->preview_domain, sizeof(site->preview_domain), "%s",
             text ? name.text : default_preview_domain(&site->origin.authority));
    return 0;
}

static int read_allowed_origins(const json_t *document, struct site *site, struct err *err)
{
    json_t *origins = json_object_get(document, "allowed_origins");
    size_t i;
    json_t *entry;
    json_array_foreach(origins, i, entry) {
        struct site_origin origin;
        const char *text = json_string_value(entry) ?: "";
        if (site_origin_parse(span_of_string(text), &origin) < 0)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "\"%.100s\" is not an origin. List each one in full, with no wildcard "
                           "and no slash at the end, as in \"https://app.example.org\".",
                           text);
    }
    site->allowed_origins = json_incref(origins);
    return 0;
}

/* Each builds on those before it. */
static const struct {
    const char *key;
    int (*read)(const json_t *document, struct site *site, struct err *err);
} readers[] = {
    {"listen", read_listen},
    {"public_url", read_public_url},
    {"preview_domain", read_preview_domain},
    {"allowed_origins", read_allowed_origins},
    {"oidc", site_oidc_read},
};

static int read_site(const json_t *document, struct site *out_site, const char **out_key,
                     struct err *err)
{
    struct site site = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(readers); i++) {
        *out_key = readers[i].key;
        if (readers[i].read(document, &site, err) < 0) {
            site_free(&site);
            return -1;
        }
    }
    *out_site = site;
    return 0;
}

int site_from_config(const json_t *document, struct site *out_site, struct err *err)
{
    const char *key;
    return read_site(document, out_site, &key, err) < 0 ? err_wrap(err, "\"%s\"", key) : 0;
}

int site_check(const json_t *document, const char **out_key, struct err *err)
{
    CLEANUP(site_free) struct site site = {0};
    return read_site(document, &site, out_key, err);
}

void site_free(struct site *site)
{
    json_decref(site->allowed_origins);
    site->allowed_origins = NULL;
    json_decref(TAKE(site->oidc));
}

int site_export(const json_t *document, int *out_fd, struct err *err)
{
    /* Of "tls" and "cluster", only their presence counts. */
    OWNED_JSON *kept = json_pack("{sb}", "behind_proxy", json_get_bool(document, "behind_proxy"));
    if (!kept || (json_has(document, "tls") && json_object_set_new(kept, "tls", json_true()) < 0) ||
        (json_has(document, "cluster") && json_object_set_new(kept, "cluster", json_true()) < 0))
        return err_no_memory(err);
    for (size_t i = 0; i < ARRAY_LENGTH(readers); i++) {
        json_t *value = json_object_get(document, readers[i].key);
        if (value && json_object_set(kept, readers[i].key, value) < 0)
            return err_no_memory(err);
    }

    OWNED_BUF text = {0};
    json_append(&text, kept);
    if (text.failed)
        return err_no_memory(err);
    int fd = sealed_make("paddock-site", buf_span(&text));
    if (fd < 0)
        return err_from_errno(err, "hand the edge's settings over");
    *out_fd = fd;
    return 0;
}

int site_import(int fd, uint16_t port, struct site *out_site, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_JSON *document = NULL;
    if (sealed_read(fd, EXPORT_MAX_BYTES, &text) < 0)
        return err_from_errno(err, "take the edge's settings over");
    if (json_parse(buf_span(&text), &document, err) < 0 ||
        site_from_config(document, out_site, err) < 0)
        return err_wrap(err, "take the edge's settings over");

    out_site->port = port;
    if (port != 0 && !json_has(document, "public_url"))
        out_site->origin.authority.port = port;
    return 0;
}
