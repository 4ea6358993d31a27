#include "runtime/puller/reach.h"

#include <netdb.h>
#include <stdio.h>

#include "runtime/network/proxy_settings.h"

static uint16_t usual_port(const struct origin *origin)
{
    return origin->is_plain ? 80 : 443;
}

int origin_parse(const char *scheme, const char *host, const char *port, struct origin *out_origin,
                 struct err *err)
{
    struct origin origin = {.is_plain = strcmp(scheme, "http") == 0};
    if (!origin.is_plain && strcmp(scheme, "https") != 0)
        return err_set(err, ERR_DENIED, "Only HTTP and HTTPS are followed.");

    OWNED_BUF both = {0};
    struct oci_registry plain;
    buf_printf(&both, "%s:%s", host, port);
    if (oci_registry_parse(buf_span(&both), &plain, err) < 0)
        return -1;
    const char *colon = strrchr(plain.text, ':');
    snprintf(origin.host.text, sizeof(origin.host.text), "%.*s", (int)(colon - plain.text),
             plain.text);
    origin.port = (uint16_t)strtoul(colon + 1, NULL, 10);
    *out_origin = origin;
    return 0;
}

bool origin_equal(const struct origin *a, const struct origin *b)
{
    return a->is_plain == b->is_plain && a->port == b->port && !strcmp(a->host.text, b->host.text);
}

static struct oci_registry format_with_port(const struct origin *origin)
{
    struct oci_registry name;
    snprintf(name.text, sizeof(name.text), "%s:%u", origin->host.text, origin->port);
    return name;
}

struct oci_registry origin_format(const struct origin *origin)
{
    struct oci_registry name = format_with_port(origin);
    if (origin->port == usual_port(origin))
        *strrchr(name.text, ':') = '\0';
    return name;
}

static bool has(const json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (span_equal(json_span(json_array_get(names, i)), span_of_string(name)))
            return true;
    return false;
}

static bool lists(const json_t *names, const struct origin *origin)
{
    return has(names, origin_format(origin).text) || has(names, format_with_port(origin).text);
}

static bool find_literal(const struct origin *origin, struct address *out_address)
{
    struct host_name bare = origin->host;
    bare.text[strcspn(bare.text, "]")] = '\0';
    return address_parse(bare.text + (bare.text[0] == '['), out_address) == 0;
}

bool reach_find_pin(const struct reach *reach, const struct origin *origin,
                    struct address *out_address)
{
    const char *pinned = json_get_string(reach->pins, origin->host.text);
    return pinned && address_parse(pinned, out_address) == 0;
}

bool reach_uses_proxy(const struct reach *reach, const struct origin *origin)
{
    struct address address;
    if (!reach->proxy || json_has(reach->pins, origin->host.text) ||
        no_proxy_has("localhost", &origin->host, NULL, origin->port))
        return false;
    if (find_literal(origin, &address))
        return !address_is_loopback(&address) &&
               !no_proxy_has(reach->no_proxy, NULL, &address, origin->port);
    return !no_proxy_has(reach->no_proxy, &origin->host, NULL, origin->port);
}

static bool is_vouched_for(const struct reach *reach, const struct origin *origin)
{
    /* No pattern can name Docker Hub's host, since that is read as OCI_DOCKER_HUB. */
    bool is_hub = strcmp(origin_format(origin).text, OCI_DOCKER_HUB_HOST) == 0;
    return lists(reach->private, origin) || (is_hub && has(reach->private, OCI_DOCKER_HUB)) ||
           (json_has(reach->pins, origin->host.text) && has(reach->private, origin->host.text));
}

int reach_check(const struct reach *reach, const struct origin *origin,
                const struct address *address, bool is_own, struct err *err)
{
    struct oci_registry name = origin_format(origin);
    /* Filtering resolvers answer with it to mean "nowhere", but the kernel would dial loopback. */
    if (address && address_is_unspecified(address))
        return err_set(err, ERR_DENIED, "%s has no address: a resolver may be blocking it.",
                       name.text);
    if (address && (is_own || !address_is_public(address)) && !is_vouched_for(reach, origin))
        return err_set(err, ERR_DENIED,
                       "%s is at %s, which is no public address. A pull gets there only if the "
                       "policy's \"images\" names that host and the image's registry exactly. The "
                       "operator can run: paddock policy allow --image '%s/*'",
                       name.text, address_format(address).text, name.text);
    if (origin->is_plain && !(address && address_is_loopback(address)) &&
        !lists(reach->plain, origin))
        return err_set(err, ERR_DENIED,
                       "%s would be asked over plain HTTP. The operator can allow that with "
                       "\"plain_http_registries\" in config.json.",
                       name.text);
    return 0;
}

int reach_check_socket(const struct reach *reach, const struct origin *origin,
                       const struct sockaddr *socket, struct err *err)
{
    struct address address;
    if (address_from_socket(socket, &address, NULL) < 0)
        return err_set(err, ERR_DENIED, "%s has an address of no known kind.", origin->host.text);
    return reach_check(reach, origin, &address, address_is_own(&address), err);
}

int reach_check_proxied(const struct reach *reach, const struct origin *origin, bool *out_is_pinned,
                        struct address *out_address, struct err *err)
{
    bool is_stranger = json_array_size(reach->private) == 0;
    *out_is_pinned = false;
    if (find_literal(origin, out_address))
        return reach_check(reach, origin, out_address, address_is_own(out_address), err);
    if (reach_check(reach, origin, NULL, false, err) < 0)
        return -1;

    struct addrinfo *all = NULL;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    if (getaddrinfo(origin->host.text, NULL, &hints, &all) != 0 || !all) {
        if (!is_stranger)
            return 0;
        return err_set(err, ERR_DENIED,
                       "%s can't be looked up here. It is left to the proxy only if the policy's "
                       "\"images\" names the image's registry exactly.",
                       origin->host.text);
    }
    int result = 0;
    for (const struct addrinfo *item = all; item && result == 0; item = item->ai_next)
        result = reach_check_socket(reach, origin, item->ai_addr, err);
    *out_is_pinned = is_stranger && address_from_socket(all->ai_addr, out_address, NULL) == 0;
    freeaddrinfo(all);
    return result;
}
