#include "mcp-server/edge/guard.h"

#include <sys/socket.h>

#include "mcp-server/edge/tls.h"

#define QUOTED_MAX_BYTES 300

static uint16_t usual_port(bool is_https)
{
    return is_https ? 443 : 80;
}

static int read_host(struct request *request, struct err *err)
{
    struct span host = request_field(request, "host");
    struct site_origin *origin = &request->origin;
    if (!host.data)
        return err_set(err, ERR_INVALID_ARGUMENT, "A request needs exactly one Host header.");
    if (site_authority_parse(host, &origin->authority) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Host must be a name or an address, and a port.");

    const struct site *site = request->site;
    origin->is_https = site->has_tls || (site->behind_proxy && site->origin.is_https);
    if (origin->authority.port == 0)
        origin->authority.port = usual_port(origin->is_https);
    return 0;
}

/* A whole URL is taken only if it agrees with Host, so that no two servers read it differently. */
static int skip_origin(const struct request *request, struct span *target, struct err *err)
{
    if (!http_starts_with(*target, "http://") && !http_starts_with(*target, "https://"))
        return err_set(err, ERR_INVALID_ARGUMENT, "The request's target must be a path.");
    size_t start = http_starts_with(*target, "http://") ? strlen("http://") : strlen("https://");
    size_t end = start;
    while (end < target->length && target->data[end] != '/' && target->data[end] != '?')
        end++;

    const struct site_authority *host = &request->origin.authority;
    struct site_authority named;
    if (site_authority_parse(span_slice(*target, start, end - start), &named) < 0 ||
        strcmp(named.host, host->host) != 0 ||
        (named.port ?: usual_port(request->origin.is_https)) != host->port)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The request's target and its Host differ. Paddock is no proxy.");
    *target = span_slice(*target, end, SIZE_MAX);
    return 0;
}

static int read_target(struct request *request, struct err *err)
{
    struct span target = buf_span(&request->head->text);
    if (request_is(request, "CONNECT"))
        return err_set(err, ERR_INVALID_ARGUMENT, "Paddock is no proxy, and opens no tunnels.");
    for (size_t i = 0; i < target.length; i++)
        if (target.data[i] <= ' ' || target.data[i] == 0x7f || target.data[i] == '#')
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "The request's target has a character that must be escaped.");
    if (!span_starts_with(target, "/") && skip_origin(request, &target, err) < 0)
        return -1;

    struct span path = http_next_item(&target, '?');
    request->path = path.length > 0 ? path : span_of_string("/");
    request->query = target;
    return 0;
}

static bool is_own_address(const struct request *request, const char *text)
{
    struct address address;
    if (address_parse(text, &address) < 0)
        return false;
    if (address_is_v4(&address) ? address.bytes[ADDRESS_V4_BITS / 8] == IN_LOOPBACKNET
                                : memcmp(address.bytes, &in6addr_loopback, sizeof(address)) == 0)
        return true;

    struct sockaddr_storage name;
    struct address local;
    return getsockname(socket_fd(request->channel->socket), (struct sockaddr *)&name,
                       &(socklen_t){sizeof(name)}) == 0 &&
           address_from_socket((struct sockaddr *)&name, &local, NULL) == 0 &&
           address_equal(&address, &local);
}

/* On any port, since a tunnel may lead here from another. */
static bool is_api_host(const struct request *request)
{
    const struct site_authority *host = &request->origin.authority;
    return strcmp(host->host, "localhost") == 0 ||
           strcmp(host->host, request->site->origin.authority.host) == 0 ||
           (host->is_address && is_own_address(request, host->host)) || tls_covers(host);
}

static bool is_allowed_origin(const struct site *site, const struct site_origin *origin)
{
    size_t index;
    const json_t *item;
    json_array_foreach(site->allowed_origins, index, item) {
        struct site_origin allowed;
        if (site_origin_parse(span_of_string(json_string_value(item)), &allowed) == 0 &&
            site_origin_equal(&allowed, origin))
            return true;
    }
    return false;
}

/* The forms of a page with "Referrer-Policy: no-referrer". No page can set Sec-Fetch-Site. */
static bool hides_own_origin(const struct request *request)
{
    return http_is(request_field(request, "origin"), "null") &&
           http_is(request_field(request, "sec-fetch-site"), "same-origin");
}

static int check_origin(const struct request *request, enum guard_verdict *verdict, struct err *err)
{
    struct span text;
    size_t count = http_find_field(request->head, "origin", &text);
    if (count == 0)
        return 0;

    struct site_origin origin;
    if (count == 1 && site_origin_parse(text, &origin) == 0) {
        if (site_origin_equal(&origin, &request->origin))
            return 0;
        if (*verdict == GUARD_API && is_allowed_origin(request->site, &origin)) {
            *verdict = GUARD_API_CROSS_ORIGIN;
            return 0;
        }
        if (*verdict == GUARD_API && site_origin_equal(&origin, &request->site->origin))
            return 0;
    }
    return err_set(err, ERR_DENIED, "A page from the Origin \"%.*s\" may not use %s",
                   (int)MIN(text.length, QUOTED_MAX_BYTES), text.data,
                   *verdict == GUARD_PREVIEW
                       ? "this preview. Only its own pages may."
                       : "Paddock. The operator can add it to \"allowed_origins\" in config.json.");
}

int guard_check(struct request *request, enum guard_verdict *out_verdict, struct err *err)
{
    /* Probes and fronts know a runner by any name, and it has nothing that a page could ride on. */
    if (request->site->is_runner) {
        *out_verdict = GUARD_API;
        return read_target(request, err);
    }
    if (read_host(request, err) < 0 || read_target(request, err) < 0)
        return -1;

    const char *host = request->origin.authority.host;
    struct sandbox_id sandbox;
    uint16_t port;
    bool is_preview = site_is_preview(request->site, host, &sandbox, &port);
    if (!is_preview && !is_api_host(request))
        return err_set(err, ERR_DENIED,
                       "Paddock does not answer to the Host \"%s\". If that is its name, the "
                       "operator can set \"public_url\" in config.json.",
                       host);

    struct span token;
    enum guard_verdict verdict =
        is_preview || http_find_field(request->head, "x-paddock-token", &token) > 0 ? GUARD_PREVIEW
                                                                                    : GUARD_API;
    if (!(is_preview && hides_own_origin(request)) && check_origin(request, &verdict, err) < 0)
        return -1;
    *out_verdict = verdict;
    return 0;
}
