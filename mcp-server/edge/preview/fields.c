#include "mcp-server/edge/preview/fields.h"

#include "mcp-server/edge/preview/rewrite.h"

#define CONNECTION_OPTIONS_MAX 16

enum treatment {
    PASS,
    DROP,
    AUTHORIZATION,
    PROTOCOLS,
    COOKIE,
    REFERER,
    LOCATION,
    SET_COOKIE,
    CACHE_CONTROL,
    CLEAR_SITE_DATA,
    DROP_ON_API_HOST,
};

struct rule {
    const char *name;
    size_t length;
    enum treatment in_request;
    enum treatment in_answer;
};

// clang-format off
#define RULE(name, in_request, in_answer) {name, sizeof(name) - 1, in_request, in_answer}

/* The first that fits holds. A name that ends in "-" is a prefix. */
static const struct rule rules[] = {
    /* These are about one connection. */
    RULE("connection",          DROP,       DROP),
    RULE("content-length",      DROP,       DROP),
    RULE("expect",              DROP,       PASS),
    RULE("host",                DROP,       PASS),
    RULE("http2-settings",      DROP,       DROP),
    RULE("keep-alive",          DROP,       DROP),
    RULE("proxy",               DROP,       DROP),
    RULE("proxy-",              DROP,       DROP),
    RULE("te",                  DROP,       DROP),
    RULE("transfer-encoding",   DROP,       DROP),
    RULE("upgrade",             DROP,       DROP),

    /* To the app, the client is on its own machine. Frameworks would hold these against Origin. */
    RULE("forwarded",           DROP,       PASS),
    RULE("x-forwarded-",        DROP,       PASS),
    RULE("x-real-ip",           DROP,       PASS),
    RULE("origin",              REFERER,    PASS),
    RULE("referer",             REFERER,    PASS),
    RULE("location",            PASS,       LOCATION),
    RULE("content-location",    PASS,       LOCATION),

    RULE("x-paddock-token",     DROP,       PASS),
    RULE("authorization",       AUTHORIZATION, PASS),
    RULE("sec-websocket-protocol", PROTOCOLS, PASS),
    RULE("cookie",              COOKIE,     PASS),
    RULE("set-cookie",          PASS,       SET_COOKIE),
    RULE("set-cookie2",         PASS,       DROP),
    RULE("nel",                 PASS,       DROP), /* the browser would report later links' URLs */
    RULE("clear-site-data",     PASS,       CLEAR_SITE_DATA),
    RULE("content-disposition", PASS,       DROP_ON_API_HOST),
    RULE("strict-transport-security", PASS, DROP_ON_API_HOST),

    /* Another origin's request is refused, but the browser's cache might answer it. */
    RULE("access-control-allow-", PASS,     DROP),
    RULE("cross-origin-resource-policy", PASS, DROP),
    RULE("alt-svc",             PASS,       DROP),

    /* An app gives no orders to a proxy or a cache in front of us, but for one not to buffer. */
    RULE("cache-control",       PASS,       CACHE_CONTROL),
    RULE("cdn-cache-control",   PASS,       DROP),
    RULE("cloudflare-cdn-cache-control", PASS, DROP),
    RULE("edge-control",        PASS,       DROP),
    RULE("surrogate-control",   PASS,       DROP),
    RULE("x-accel-buffering",   PASS,       PASS),
    RULE("x-accel-",            PASS,       DROP),
    RULE("x-sendfile",          PASS,       DROP),
};
// clang-format on

static const struct rule *rule_for(struct span name)
{
    static const struct rule others = RULE("", PASS, PASS);
    for (const struct rule *rule = rules; rule < rules + ARRAY_LENGTH(rules); rule++) {
        bool is_prefix = rule->name[rule->length - 1] == '-';
        if ((name.length == rule->length || (is_prefix && name.length > rule->length)) &&
            (name.data[0] | 0x20) == rule->name[0] &&
            http_may_mean(span_of(name.data, rule->length), rule->name))
            return rule;
    }
    return &others;
}

/* The further fields that Connection declares to be about one connection. */
struct options {
    struct span names[CONNECTION_OPTIONS_MAX];
    size_t count;
};

static int gather_options(const struct http_head *head, struct options *options)
{
    options->count = 0;
    struct wire fields = wire_of(buf_span(&head->fields));
    for (struct http_field field; http_next_field(&fields, &field);) {
        if (!http_is(field.name, "connection"))
            continue;
        for (struct span name; rewrite_next_item(&field.value, ',', &name);) {
            if (options->count == ARRAY_LENGTH(options->names))
                return -1;
            options->names[options->count++] = name;
        }
    }
    return 0;
}

static bool is_option(const struct options *options, struct span name)
{
    for (size_t i = 0; i < options->count; i++)
        if (name.length == options->names[i].length &&
            strncasecmp((const char *)name.data, (const char *)options->names[i].data,
                        name.length) == 0)
            return true;
    return false;
}

static void put_url(struct buf *out, enum treatment treatment, struct span value,
                    const struct crossing *crossing)
{
    OWNED_BUF origin = {0};
    site_origin_put(&origin, crossing->origin);
    out->failed |= origin.failed;
    if (treatment == REFERER)
        rewrite_referer(out, value, buf_span(&origin), crossing->port);
    else
        rewrite_location(out, value, buf_span(&origin), crossing->port);
}

/* On the API's host, these would read or change what belongs to that origin. */
static bool is_of_origin(enum treatment treatment)
{
    return treatment == COOKIE || treatment == SET_COOKIE || treatment == CLEAR_SITE_DATA ||
           treatment == DROP_ON_API_HOST;
}

/* A field of which nothing remains is left out. */
static void put_field(struct buf *out, struct http_field field, enum treatment treatment,
                      const struct crossing *crossing)
{
    if (crossing->is_api_host && is_of_origin(treatment))
        return;
    if (treatment == DROP_ON_API_HOST)
        treatment = PASS;
    if (treatment == PASS)
        http_put_field(out, field);
    if (treatment == PASS || treatment == DROP)
        return;

    size_t start = out->length;
    buf_append_span(out, field.name);
    buf_append_string(out, ": ");
    size_t value_start = out->length;
    if (treatment == AUTHORIZATION)
        rewrite_authorization(out, field.value, crossing->site);
    else if (treatment == PROTOCOLS)
        rewrite_protocols(out, field.value, crossing->site);
    else if (treatment == COOKIE)
        rewrite_cookie(out, field.value);
    else if (treatment == REFERER || treatment == LOCATION)
        put_url(out, treatment, field.value, crossing);
    else if (treatment == SET_COOKIE)
        rewrite_set_cookie(out, field.value);
    else if (treatment == CLEAR_SITE_DATA)
        rewrite_clear_site_data(out, field.value);

    if (out->length == value_start)
        buf_truncate(out, start);
    else
        buf_append_string(out, "\r\n");
}

/* Whatever else a client has put the token in, as a proxy does with a copy of the URL. */
static void take_back_if_secret(struct buf *out, size_t start, const struct crossing *crossing)
{
    struct span line = span_slice(buf_span(out), start, SIZE_MAX);
    if (memmem(line.data, line.length, crossing->token.data, crossing->token.length))
        buf_truncate(out, start);
}

int fields_put_request(struct buf *out, const struct http_head *head,
                       const struct crossing *crossing)
{
    struct options options;
    if (gather_options(head, &options) < 0)
        return -1;

    struct wire fields = wire_of(buf_span(&head->fields));
    for (struct http_field field; http_next_field(&fields, &field);) {
        if (is_option(&options, field.name))
            continue;
        size_t start = out->length;
        put_field(out, field, rule_for(field.name)->in_request, crossing);
        take_back_if_secret(out, start, crossing);
    }
    return 0;
}

/* A further policy only narrows the app's own. */
static void put_guards(struct buf *out, const struct crossing *crossing)
{
    buf_append_string(out, "Cross-Origin-Resource-Policy: same-origin\r\n");
    if (crossing->is_api_host)
        buf_append_string(out, "Content-Security-Policy: sandbox; default-src 'none'\r\n"
                               "Content-Disposition: attachment\r\n"
                               "X-Content-Type-Options: nosniff\r\n");
    else
        buf_append_string(out, "Content-Security-Policy: frame-ancestors 'self'\r\n");
}

int fields_put_answer(struct buf *out, const struct http_head *head,
                      const struct crossing *crossing)
{
    struct options options;
    if (gather_options(head, &options) < 0)
        return -1;

    OWNED_BUF caching = {0};
    struct wire fields = wire_of(buf_span(&head->fields));
    for (struct http_field field; http_next_field(&fields, &field);) {
        if (is_option(&options, field.name))
            continue;
        enum treatment treatment = rule_for(field.name)->in_answer;
        if (treatment == CACHE_CONTROL)
            rewrite_cache_control(&caching, field.value);
        else
            put_field(out, field, treatment, crossing);
    }
    out->failed |= caching.failed;
    if (head->status < HTTP_STATUS_OK)
        return 0;

    /* The fields of a 304 replace those that were stored, so ours alone would drop the app's. */
    bool is_update = head->status == HTTP_STATUS_NOT_MODIFIED;
    if (crossing->is_api_host) {
        buf_append_string(out, "Cache-Control: no-store\r\n");
    } else if (!is_update || caching.length > 0) {
        buf_append_string(out, "Cache-Control: private");
        buf_append_span(out, buf_span(&caching));
        buf_append_string(out, "\r\n");
    }
    if (!is_update)
        put_guards(out, crossing);
    return 0;
}

void fields_put_trailers(struct buf *out, const struct buf *trailers,
                         const struct crossing *crossing)
{
    struct wire fields = wire_of(buf_span(trailers));
    for (struct http_field field; http_next_field(&fields, &field);) {
        const struct rule *rule = rule_for(field.name);
        size_t start = out->length;
        if (rule->in_request == PASS && rule->in_answer == PASS)
            http_put_field(out, field);
        take_back_if_secret(out, start, crossing);
    }
}
