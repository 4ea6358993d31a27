/* Authorities, origins and the names of previews, as they come from the network. */
#include <stdio.h>

#include "runtime/config/site.h"

#define PORT_DIGITS_MAX 5

static uint16_t usual_port(bool is_https)
{
    return is_https ? 443 : 80;
}

/* 1 to 65535, with no sign and no zero in front. */
static int parse_port(struct span text, uint16_t *out_port)
{
    if (text.length == 0 || text.length > PORT_DIGITS_MAX || text.data[0] == '0')
        return -1;
    unsigned port = 0;
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return -1;
        port = port * 10 + (text.data[i] - '0');
    }
    if (port > UINT16_MAX)
        return -1;
    *out_port = (uint16_t)port;
    return 0;
}

static int parse_address(struct span text, bool is_v4, struct site_authority *authority)
{
    struct address_text given = {""};
    struct address address;
    if (text.length >= sizeof(given.text) || memchr(text.data, '\0', text.length))
        return -1;
    memcpy(given.text, text.data, text.length);
    /* This also keeps IPv4 from being spelt as IPv6, which a browser takes for another host. */
    if (address_parse(given.text, &address) < 0 || address_is_v4(&address) != is_v4)
        return -1;
    snprintf(authority->host, sizeof(authority->host), "%s", address_format(&address).text);
    authority->is_address = true;
    return 0;
}

static int parse_host(struct span text, struct site_authority *authority)
{
    if (text.length == 0)
        return -1;
    uint8_t last = text.data[text.length - 1];
    if (text.data[0] == '[' && last == ']')
        return parse_address(span_slice(text, 1, text.length - 2), false, authority);
    if (parse_address(text, true, authority) == 0)
        return 0;

    /* With a dot at its end, a name is the same host to DNS and another origin to a browser. */
    struct err ignored;
    struct host_name name;
    if (last == '.' || host_name_parse(text, &name, &ignored) < 0)
        return -1;
    memcpy(authority->host, name.text, sizeof(authority->host));
    return 0;
}

int site_authority_parse(struct span text, struct site_authority *out_authority)
{
    if (text.length == 0)
        return -1;
    const uint8_t *host_end = text.data[0] == '[' ? memchr(text.data, ']', text.length) : text.data;
    if (!host_end)
        return -1;
    const uint8_t *colon = memchr(host_end, ':', text.length - (size_t)(host_end - text.data));
    size_t host_length = colon ? (size_t)(colon - text.data) : text.length;

    struct site_authority authority = {0};
    if (parse_host(span_slice(text, 0, host_length), &authority) < 0 ||
        (colon && parse_port(span_slice(text, host_length + 1, SIZE_MAX), &authority.port) < 0))
        return -1;
    *out_authority = authority;
    return 0;
}

int site_origin_parse(struct span text, struct site_origin *out_origin)
{
    struct site_origin origin = {.is_https = span_starts_with(text, "https://")};
    const char *scheme = origin.is_https ? "https://" : "http://";
    if (!span_starts_with(text, scheme) ||
        site_authority_parse(span_slice(text, strlen(scheme), SIZE_MAX), &origin.authority) < 0)
        return -1;
    if (origin.authority.port == 0)
        origin.authority.port = usual_port(origin.is_https);
    *out_origin = origin;
    return 0;
}

bool site_origin_equal(const struct site_origin *a, const struct site_origin *b)
{
    return a->is_https == b->is_https && a->authority.port == b->authority.port &&
           strcmp(a->authority.host, b->authority.host) == 0;
}

void site_origin_put(struct buf *out, const struct site_origin *origin)
{
    const struct site_authority *authority = &origin->authority;
    buf_append_string(out, origin->is_https ? "https://" : "http://");
    buf_printf(out, strchr(authority->host, ':') ? "[%s]" : "%s", authority->host);
    if (authority->port != usual_port(origin->is_https))
        buf_printf(out, ":%u", authority->port);
}

int site_preview_origin(const struct site *site, const struct sandbox_id *sandbox, uint16_t port,
                        struct site_origin *out_origin, struct err *err)
{
    if (site->preview_domain[0] == '\0')
        return err_set(err, ERR_UNSUPPORTED,
                       "Each preview needs a host name of its own, and this server is known only "
                       "as %s. The operator can point a wildcard name such as "
                       "*.preview.example.org at it, and set \"preview_domain\" in config.json.",
                       site->origin.authority.host);

    struct site_origin origin = {site->origin.is_https, {.port = site->origin.authority.port}};
    snprintf(origin.authority.host, sizeof(origin.authority.host), "%u-%.*s.%.*s", port,
             SANDBOX_ID_LENGTH, sandbox->text, SITE_PREVIEW_DOMAIN_MAX, site->preview_domain);
    *out_origin = origin;
    return 0;
}

bool site_is_preview(const struct site *site, const char *host, struct sandbox_id *out_sandbox,
                     uint16_t *out_port)
{
    const char *dash = strchr(host, '-');
    if (!dash || strcspn(dash + 1, ".") != SANDBOX_ID_LENGTH || dash[1 + SANDBOX_ID_LENGTH] != '.')
        return false;
    const char *domain = dash + 1 + SANDBOX_ID_LENGTH + 1;
    if (strcmp(domain, "localhost") != 0 &&
        (domain[0] == '\0' || strcmp(domain, site->preview_domain) != 0))
        return false;

    uint16_t port;
    struct sandbox_id given = {""};
    memcpy(given.text, dash + 1, SANDBOX_ID_LENGTH);
    if (parse_port(span_of(host, (size_t)(dash - host)), &port) < 0 ||
        sandbox_id_parse(given.text, out_sandbox) < 0)
        return false;
    *out_port = port;
    return true;
}
