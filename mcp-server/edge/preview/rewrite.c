#include "mcp-server/edge/preview/rewrite.h"

#include <stdio.h>

#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/sign_in.h"
#include "runtime/base/text.h"
#include "runtime/config/token.h"
#include "runtime/http/http.h"

#define HTTP_PORT 80

/* What comes before the first `separator`, or all. */
static struct span before(struct span text, char separator)
{
    return span_split(&text, separator);
}

static bool is(struct span text, const char *word)
{
    return span_equal(text, span_of_string(word));
}

bool rewrite_next_item(struct span *rest, char separator, struct span *out_item)
{
    while (rest->length > 0) {
        *out_item = http_next_item(rest, separator);
        if (out_item->length > 0)
            return true;
    }
    return false;
}

/* Of a list that began at `start` in `out`. */
static void put_item(struct buf *out, size_t start, const char *separator, struct span item)
{
    if (out->length > start)
        buf_append_string(out, separator);
    buf_append_span(out, item);
}

static bool is_token(struct span parameter)
{
    return is(http_next_item(&parameter, '='), EDGE_PREVIEW_PARAMETER);
}

bool rewrite_find_token(struct span query, struct span *out_token)
{
    bool is_found = false;
    while (query.length > 0) {
        struct span value = http_next_item(&query, '&');
        if (is(http_next_item(&value, '='), EDGE_PREVIEW_PARAMETER)) {
            *out_token = value;
            is_found = true;
        }
    }
    return is_found;
}

bool rewrite_next_cookie(struct span *rest, const char *name, struct span *out_value)
{
    for (struct span cookie; rewrite_next_item(rest, ';', &cookie);)
        if (is(http_next_item(&cookie, '='), name)) {
            *out_value = http_next_item(&cookie, ';');
            return true;
        }
    return false;
}

static bool has_owners_token(const struct site *site, struct span text)
{
    return text.length > 0 && (memmem(text.data, text.length, TOKEN_PREFIX, strlen(TOKEN_PREFIX)) ||
                               sign_in_has_token(site, text));
}

void rewrite_authorization(struct buf *out, struct span value, const struct site *site)
{
    OWNED_BUF pair = {0};
    struct span rest = value;
    if (http_is(http_next_item(&rest, ' '), "basic"))
        (void)text_decode_base64(&pair, rest);
    out->failed |= pair.failed;
    if (!has_owners_token(site, value) && !has_owners_token(site, buf_span(&pair)))
        buf_append_span(out, value);
}

void rewrite_protocols(struct buf *out, struct span value, const struct site *site)
{
    size_t start = out->length;
    for (struct span offer; rewrite_next_item(&value, ',', &offer);)
        if (!has_owners_token(site, offer))
            put_item(out, start, ", ", offer);
}

/* Every other byte stays, empty parameters too: the app may have signed them. */
void rewrite_query(struct buf *out, struct span query)
{
    uint8_t separator = '?';
    for (bool has_more = query.length > 0; has_more;) {
        struct span parameter = before(query, '&');
        has_more = parameter.length < query.length;
        query = span_slice(query, parameter.length + 1, SIZE_MAX);
        if (is_token(parameter))
            continue;
        buf_append_byte(out, separator);
        buf_append_span(out, parameter);
        separator = '&';
    }
}

/* A browser sends a cookie that has no name as its value alone, so "=NAME=..." counts too. */
static bool is_our_cookie(struct span cookie)
{
    struct span name;
    return rewrite_next_item(&cookie, '=', &name) &&
           (http_is(name, PREVIEW_COOKIE) || http_is(name, PREVIEW_SECURE_COOKIE));
}

void rewrite_cookie(struct buf *out, struct span value)
{
    size_t start = out->length;
    for (struct span cookie; rewrite_next_item(&value, ';', &cookie);)
        if (!is_our_cookie(cookie))
            put_item(out, start, "; ", cookie);
}

static bool skip(struct span *text, const char *prefix)
{
    if (!http_starts_with(*text, prefix))
        return false;
    *text = span_slice(*text, strlen(prefix), SIZE_MAX);
    return true;
}

/* Whether a URL's authority has ended where `rest` starts. */
static bool is_after_authority(struct span rest)
{
    return rest.length == 0 || rest.data[0] == '/' || rest.data[0] == '?' || rest.data[0] == '#';
}

void rewrite_referer(struct buf *out, struct span value, struct span origin, uint16_t port)
{
    struct span rest = span_slice(value, origin.length, SIZE_MAX);
    if (span_equal(span_slice(value, 0, origin.length), origin) && is_after_authority(rest)) {
        buf_append_string(out, "http://localhost");
        if (port != HTTP_PORT)
            buf_printf(out, ":%u", port);
        value = rest;
    }
    buf_append_span(out, http_next_item(&value, '?'));
    rewrite_query(out, value);
}

static bool skip_own_authority(struct span *url, uint16_t port)
{
    char suffix[sizeof(":65535")];
    snprintf(suffix, sizeof(suffix), ":%u", port);
    /* An app that is told that it is behind TLS writes https before the Host that it got. */
    return (skip(url, "http://") || skip(url, "https://") || skip(url, "//")) &&
           (skip(url, "localhost") || skip(url, "127.0.0.1") || skip(url, "0.0.0.0") ||
            skip(url, "[::1]") || skip(url, "[::]")) &&
           (skip(url, suffix) || port == HTTP_PORT) && is_after_authority(*url);
}

void rewrite_location(struct buf *out, struct span value, struct span origin, uint16_t port)
{
    struct span rest = value;
    if (skip_own_authority(&rest, port)) {
        buf_append_span(out, origin);
        value = rest;
    }
    buf_append_span(out, value);
}

void rewrite_set_cookie(struct buf *out, struct span value)
{
    struct span cookie = http_next_item(&value, ';');
    if (cookie.length == 0 || is_our_cookie(cookie))
        return;
    buf_append_span(out, cookie);
    for (struct span attribute; rewrite_next_item(&value, ';', &attribute);)
        if (!http_starts_with(attribute, "domain"))
            put_item(out, 0, "; ", attribute);
}

void rewrite_cache_control(struct buf *out, struct span value)
{
    static const char *const kept[] = {
        "immutable", "max-age",      "must-revalidate", "no-cache",
        "no-store",  "no-transform", "stale-if-error",  "stale-while-revalidate",
    };
    for (struct span directive; rewrite_next_item(&value, ',', &directive);) {
        struct span name = before(directive, '=');
        /* Without its quoted argument, a directive only asks for less caching. */
        bool is_quoted = memchr(directive.data, '"', directive.length) != NULL;
        for (size_t i = 0; i < ARRAY_LENGTH(kept); i++)
            if (http_is(name, kept[i])) {
                buf_append_string(out, ", ");
                buf_append_span(out, is_quoted ? name : directive);
            }
    }
}

void rewrite_clear_site_data(struct buf *out, struct span value)
{
    size_t start = out->length;
    for (struct span kind; rewrite_next_item(&value, ',', &kind);)
        if (is(kind, "\"*\""))
            put_item(out, start, ", ", span_of_string("\"cache\", \"storage\""));
        else if (is(kind, "\"cache\"") || is(kind, "\"storage\""))
            put_item(out, start, ", ", kind);
}
