#include "runtime/network/proxy_settings.h"

#include <stdio.h>
#include <strings.h>

#include "runtime/base/text.h"

#define SCHEME "http://"
#define SEPARATORS ", \t\n"

struct authority {
    char host[HOST_NAME_BYTES + 1];
    uint16_t port; /* 0 if it has none */
};

static int authority_parse(const char *text, size_t length, struct authority *out)
{
    char copy[HOST_NAME_BYTES + sizeof("[]:65535")];
    if (length >= sizeof(copy))
        return -1;
    snprintf(copy, sizeof(copy), "%.*s", (int)length, text);

    char *host = copy;
    char *colon = strchr(copy, ':');
    char *bracket = strchr(copy, ']');
    if (copy[0] == '[' && bracket) {
        host++;
        *bracket = '\0';
        colon = bracket[1] == ':' ? bracket + 1 : NULL;
    } else if (colon != strrchr(copy, ':')) {
        colon = NULL; /* bare IPv6 */
    }

    uint64_t port = 0;
    if (colon) {
        *colon = '\0';
        if (text_parse_u64(colon + 1, &port) < 0 || port == 0 || port > UINT16_MAX)
            return -1;
    }
    if (host[0] == '\0' || strlen(host) >= sizeof(out->host))
        return -1;
    memcpy(out->host, host, strlen(host) + 1);
    out->port = (uint16_t)port;
    return 0;
}

static void write_authorization(struct buf *out, struct span user_info)
{
    OWNED_BUF plain = {0};
    text_decode_percent(&plain, user_info, false);
    if (!memchr(user_info.data, ':', user_info.length))
        buf_append_byte(&plain, ':');

    buf_append_string(out, "Proxy-Authorization: Basic ");
    text_encode_base64(out, buf_span(&plain));
    buf_append_string(out, "\r\n");
    out->failed |= plain.failed;
}

int proxy_url_parse(const char *text, struct proxy_url *out_url, struct err *err)
{
    if (strncasecmp(text, SCHEME, strlen(SCHEME)) == 0)
        text += strlen(SCHEME);
    else if (strstr(text, "://"))
        return err_set(err, ERR_UNSUPPORTED,
                       "The host's proxy is not an http:// one, and no other kind is supported.");

    const char *at = strrchr(text, '@');
    const char *host = at ? at + 1 : text;
    struct authority authority;
    if (authority_parse(host, strcspn(host, "/"), &authority) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The host's proxy is not of the form http://[user:password@]host[:port].");

    OWNED_BUF authorization = {0};
    if (at)
        write_authorization(&authorization, span_of(text, (size_t)(at - text)));
    if (authorization.failed)
        return err_no_memory(err);

    *out_url = (struct proxy_url){.port = authority.port ?: 80, .authorization = authorization};
    memcpy(out_url->host, authority.host, strlen(authority.host) + 1);
    authorization = (struct buf){0};
    return 0;
}

static bool domain_has(const char *domain, const struct host_name *name)
{
    domain += strspn(domain, "*.");
    size_t length = strlen(domain);
    if (length > 0 && domain[length - 1] == '.')
        length--;
    size_t name_length = strlen(name->text);
    if (length == 0 || length > name_length)
        return false;
    const char *tail = name->text + name_length - length;
    return strncasecmp(tail, domain, length) == 0 && (tail == name->text || tail[-1] == '.');
}

/* It cuts `text` up. */
static bool subnet_text_has(char *text, const struct address *address)
{
    const char *first = strsep(&text, "/");
    struct subnet subnet = {.bits = ADDRESS_BITS};
    if (address_parse(first, &subnet.first) < 0 ||
        address_is_v4(&subnet.first) != address_is_v4(address))
        return false;
    if (text) {
        uint64_t bits;
        unsigned skipped_bits = strchr(first, ':') ? 0 : ADDRESS_V4_BITS;
        if (text_parse_u64(text, &bits) < 0 || bits > ADDRESS_BITS - skipped_bits)
            return false;
        subnet.bits = skipped_bits + (unsigned)bits;
    }
    return subnet_contains(&subnet, address);
}

bool no_proxy_has(const char *list, const struct host_name *name, const struct address *address,
                  uint16_t port)
{
    for (size_t length; *list; list += length + strspn(list + length, SEPARATORS)) {
        length = strcspn(list, SEPARATORS);
        struct authority entry;
        if (authority_parse(list, length, &entry) < 0 || (entry.port != 0 && entry.port != port))
            continue;
        if (strcmp(entry.host, "*") == 0 ||
            (name ? domain_has(entry.host, name) : subnet_text_has(entry.host, address)))
            return true;
    }
    return false;
}

bool proxy_is_bypassed(const char *list, const char *host, uint16_t port)
{
    struct authority bare;
    struct address address;
    struct host_name name;
    struct err ignored;
    if (authority_parse(host, strlen(host), &bare) < 0)
        return false;
    if (address_parse(bare.host, &address) == 0)
        return address_is_loopback(&address) || no_proxy_has(list, NULL, &address, port);
    return host_name_parse(span_of_string(bare.host), &name, &ignored) == 0 &&
           (domain_has("localhost", &name) || no_proxy_has(list, &name, NULL, port));
}
