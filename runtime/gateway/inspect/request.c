/* From the sandbox to the host: each request is checked, gets its secrets, and is written anew. */
#include <stdio.h>

#include "runtime/base/text.h"
#include "runtime/gateway/inspect/inject.h"
#include "runtime/gateway/inspect/relay.h"
#include "runtime/gateway/protocol.h"

#define QUOTE_BYTES_MAX 100
/* Each new Basic header adds to the mask. Past these, the client has to connect anew. */
#define MASK_BYTES_MAX (256 * KIB)
#define BASIC_LEARNED_MAX 8

enum outcome {
    OUTCOME_BROKEN = -1, /* the upstream has a part of a request, and won't get the rest */
    OUTCOME_LAST,
    OUTCOME_MORE,
};

static int refuse(struct relay *relay, llhttp_status_t status, const char *reason,
                  const char *message)
{
    relay->inspection->deny(relay->inspection, reason, message);
    http_put_refusal(&relay->refusal, status, message);
    return -1;
}

static int refuse_malformed(struct relay *relay, const char *fault)
{
    char message[256];
    snprintf(message, sizeof(message), "The request is not valid HTTP/1.1: %s.", fault);
    return refuse(relay, HTTP_STATUS_BAD_REQUEST, DENIAL_PROTOCOL, message);
}

/* "name" or "name:port". */
static bool is_ours(const struct inspection *inspection, struct span authority)
{
    char port[sizeof(":65535")];
    size_t port_length = (size_t)snprintf(port, sizeof(port), ":%u", inspection->port);
    if (authority.length > port_length &&
        http_is(span_slice(authority, authority.length - port_length, SIZE_MAX), port))
        authority.length -= port_length;
    if (authority.length > 0 && authority.data[authority.length - 1] == '.')
        authority.length--;
    return http_is(authority, inspection->name->text);
}

static int check_authority(struct relay *relay, struct span authority)
{
    const struct inspection *inspection = relay->inspection;
    if (is_ours(inspection, authority))
        return 0;

    OWNED_BUF message = {0};
    buf_append_string(&message, "The request is for \"");
    text_append_printable(&message, span_slice(authority, 0, QUOTE_BYTES_MAX));
    buf_printf(&message,
               "\", but the connection is to %s:%u. Connect to each host by its own name.",
               inspection->name->text, inspection->port);
    return refuse(relay, HTTP_STATUS_MISDIRECTED_REQUEST, DENIAL_MISMATCH, buf_string(&message));
}

/* Gives the path and the query, also of a target that is a whole URL. */
static int check_target(struct relay *relay, struct span *out_target)
{
    const struct http_head *head = &relay->requests.head;
    struct span target = buf_span(&head->text);
    if (strcmp(head->method, "CONNECT") == 0)
        return refuse(relay, HTTP_STATUS_FORBIDDEN, DENIAL_PROTOCOL,
                      "CONNECT is not passed on. A sandbox needs no proxy: connect to the host "
                      "itself.");
    if (relay->inspection->proxy_fields && strcmp(head->method, "TRACE") == 0)
        return refuse(relay, HTTP_STATUS_FORBIDDEN, DENIAL_PROTOCOL,
                      "TRACE is not passed on to the host's proxy.");

    const char *scheme = relay->client->ssl ? "https://" : "http://";
    if (http_starts_with(target, scheme)) {
        size_t length = strcspn(buf_string(&head->text) + strlen(scheme), "/?");
        if (check_authority(relay, span_slice(target, strlen(scheme), length)) < 0)
            return -1;
        target = span_slice(target, strlen(scheme) + length, SIZE_MAX);
    } else if (!span_starts_with(target, "/") && !http_is(target, "*")) {
        return check_authority(relay, target) < 0 ? -1 : refuse_malformed(relay, "Invalid target");
    }
    *out_target = target;
    return 0;
}

static void put_proxy_fields(struct relay *relay, const char *fields, struct buf *out)
{
    buf_append_string(out, fields);
    const char *space = strrchr(fields, ' ');
    if (space && relay->sent == 0)
        inject_learn_forms(&relay->proxy_mask, span_of(space + 1, strcspn(space + 1, "=\r")));
    out->failed |= relay->proxy_mask.values.failed;
}

static int put_start(struct relay *relay, struct span target, struct buf *out)
{
    const struct http_head *head = &relay->requests.head;
    struct span host = span_of_string(relay->inspection->name->text);
    size_t hosts = http_find_field(head, "host", &host);
    if (hosts > 1 || (hosts == 0 && head->minor_version > 0))
        return refuse_malformed(relay, "It needs exactly one Host header");
    if (check_authority(relay, host) < 0)
        return -1;

    const char *proxy_fields = relay->inspection->proxy_fields;
    buf_printf(out, "%s ", head->method);
    if (proxy_fields)
        buf_printf(out, "http://%s", relay->inspection->name->text);
    if (target.length == 0 || target.data[0] == '?')
        buf_append_byte(out, '/');
    /* To a proxy, a URL without a path stands for "*". */
    if (!proxy_fields || !http_is(target, "*"))
        buf_append_span(out, target);
    buf_printf(out, " HTTP/1.%u\r\n", head->minor_version);
    http_put_field(out, (struct http_field){span_of_string("Host"), host});
    if (proxy_fields)
        put_proxy_fields(relay, proxy_fields, out);
    return 0;
}

static bool has_body(const struct http_head *head)
{
    return head->is_chunked || head->length > 0;
}

/* An upgrade to more HTTP would carry requests whose Host nobody checks. */
static bool may_upgrade(const struct http_head *head, struct span *out_protocol)
{
    static const char *const forms_of_http[] = {"h2", "h3", "http", "tls", "connect-"};
    if (!head->wants_upgrade || head->minor_version == 0 || has_body(head) ||
        http_find_field(head, "upgrade", out_protocol) != 1 ||
        memchr(out_protocol->data, ',', out_protocol->length))
        return false;
    for (size_t i = 0; i < ARRAY_LENGTH(forms_of_http); i++)
        if (http_starts_with(*out_protocol, forms_of_http[i]))
            return false;
    return true;
}

/*
 * A server that ignores a body where it expects none reads it as the start of another request, and
 * might then store our next one, with its secret, as that request's content.
 */
static bool may_confuse_server(const struct http_head *head)
{
    return has_body(head) && strcmp(head->method, "POST") != 0 &&
           strcmp(head->method, "PUT") != 0 && strcmp(head->method, "PATCH") != 0;
}

static bool is_dropped(const struct relay *relay, struct span name)
{
    if (http_is_framing(name) || http_is(name, "host") || http_is(name, "upgrade") ||
        http_is(name, "http2-settings") || http_is(name, "te"))
        return true;
    if (relay->inspection->proxy_fields && http_may_mean(name, "proxy-authorization"))
        return true;
    /* What is compressed can't be masked. */
    return relay->injects &&
           (http_is(name, "accept-encoding") || http_is(name, "sec-websocket-extensions"));
}

static int put_fields(struct relay *relay, struct span target, struct buf *out)
{
    OWNED_JSON *used = relay->injects && relay->inspection->use ? json_object() : NULL;
    struct injection injection = {
        .inspection = relay->inspection,
        .head = &relay->requests.head,
        .target = target,
        .mask = &relay->sieve.mask,
        .used = used,
    };
    if (relay->injects) {
        inject_prepare_mask(&injection);
        buf_append_string(out, "Accept-Encoding: identity\r\n");
    }

    struct err err;
    struct wire fields = wire_of(buf_span(&injection.head->fields));
    for (struct http_field field; http_next_field(&fields, &field);) {
        if (is_dropped(relay, field.name))
            continue;
        if (!relay->injects)
            http_put_field(out, field);
        else if (inject_field(&injection, field, out, &err) < 0)
            return refuse(relay, HTTP_STATUS_FORBIDDEN, DENIAL_SECRET, err.message);
    }
    const char *name;
    json_t *unused;
    json_object_foreach(used, name, unused) {
        relay->inspection->use(relay->inspection, name, injection.head->method);
    }
    relay->carried_secret |= injection.has_secret;
    relay->basic_count += injection.new_basic_count;
    inject_report_left_out(&injection, relay->injects);
    return 0;
}

/* It doesn't wait, so the grants that it looks at are those of one moment. */
static int put_head(struct relay *relay, struct buf *out, struct exchange *out_exchange)
{
    struct http_head *head = &relay->requests.head;
    struct span target = {0};
    if (check_target(relay, &target) < 0 || put_start(relay, target, out) < 0 ||
        put_fields(relay, target, out) < 0)
        return -1;

    struct span protocol = {0};
    /* A proxy that passed on a 101 and went on reading HTTP would get unchecked requests. */
    head->wants_upgrade = !relay->inspection->proxy_fields && may_upgrade(head, &protocol);
    if (head->wants_upgrade)
        http_put_field(out, (struct http_field){span_of_string("Upgrade"), protocol});
    head->wants_close |= may_confuse_server(head) || relay->basic_count >= BASIC_LEARNED_MAX ||
                         relay->sieve.mask.values.length > MASK_BYTES_MAX;
    http_put_framing(out, head);

    *out_exchange = (struct exchange){
        .is_head = strcmp(head->method, "HEAD") == 0,
        .takes_chunks = head->minor_version > 0,
        .is_last = head->wants_close,
        .is_sending = has_body(head),
        .wants_upgrade = head->wants_upgrade,
        .wants_websocket = head->wants_upgrade && http_starts_with(protocol, "websocket"),
    };
    return out->failed || relay->sieve.mask.values.failed ? -1 : 0;
}

/* Before the piece goes on, so that the key is there by the time of the answer. */
static void add_to_key(struct relay *relay, struct exchange *exchange, struct span piece,
                       bool is_last)
{
    if (!relay->inspection->recording)
        return;
    key_add_body(&relay->key_maker, piece);
    exchange->has_key = is_last && key_finish(&relay->key_maker, &exchange->key) == 0;
}

/* An upstream that stops reading may have answered early, so that is no reason to break off. */
static enum outcome pass_body(struct relay *relay, struct exchange *exchange)
{
    struct http_reader *reader = &relay->requests;
    OWNED_BUF chunk = {0};
    while (reader->stage != HTTP_STAGE_DONE) {
        struct span piece;
        if (http_read_body(reader, &piece) < 0)
            return OUTCOME_BROKEN;
        add_to_key(relay, exchange, piece, reader->stage == HTTP_STAGE_DONE);
        if (reader->head.is_chunked) {
            buf_truncate(&chunk, 0);
            if (piece.length > 0) {
                http_put_chunk_size(&chunk, piece.length);
                buf_append_span(&chunk, piece);
                buf_append_string(&chunk, "\r\n");
            }
            if (reader->stage == HTTP_STAGE_DONE) {
                http_put_chunk_size(&chunk, 0);
                http_put_trailers(&chunk, &reader->trailers);
                buf_append_string(&chunk, "\r\n");
            }
            if (chunk.failed)
                return OUTCOME_BROKEN;
            piece = buf_span(&chunk);
        }
        if (channel_write(relay->upstream, piece) < 0)
            return OUTCOME_LAST;
    }
    return OUTCOME_MORE;
}

static enum outcome pass_upgraded(struct relay *relay)
{
    struct span piece;
    do {
        if (http_read_raw(&relay->requests, &piece) < 0)
            return OUTCOME_BROKEN;
    } while (piece.length > 0 && channel_write(relay->upstream, piece) == 0);
    return OUTCOME_LAST;
}

/* Returns false if no more responses will come. */
static bool await_unanswered(struct relay *relay, uint64_t at_most)
{
    while (relay->sent - relay->answered > at_most && !relay->responses_ended)
        fiber_wait(&relay->changed, FIBER_FOREVER);
    return !relay->responses_ended || relay->is_upgraded;
}

static enum outcome pass_request(struct relay *relay)
{
    const struct inspection *inspection = relay->inspection;
    struct http_reader *reader = &relay->requests;
    int result = http_read_head(reader);
    if (result < 0 && !reader->fault)
        return OUTCOME_BROKEN;
    if (result < 0 && inspection->recording)
        inspection->skip(inspection, UNRECORDED_NOT_HTTP);
    if (result < 0)
        refuse_malformed(relay, reader->fault);
    if (result <= 0 || !await_unanswered(relay, RELAY_PIPELINE_MAX - 1))
        return OUTCOME_LAST;

    OWNED_BUF head = {0};
    struct exchange *exchange = &relay->exchanges[relay->sent % RELAY_PIPELINE_MAX];
    if (put_head(relay, &head, exchange) < 0)
        return OUTCOME_LAST;
    if (inspection->recording)
        key_start(&relay->key_maker, reader, inspection->name, inspection->port);
    add_to_key(relay, exchange, span_of("", 0), !has_body(&reader->head));
    relay->sent++;
    if (channel_write_buf(relay->upstream, &head) < 0)
        return OUTCOME_LAST;

    enum outcome outcome = has_body(&reader->head) ? pass_body(relay, exchange) : OUTCOME_MORE;
    exchange->is_sending = false;
    /* Only the answer tells whether the bytes that follow are HTTP. */
    if (outcome == OUTCOME_MORE && exchange->wants_upgrade && await_unanswered(relay, 0) &&
        relay->is_upgraded)
        return pass_upgraded(relay);
    return outcome == OUTCOME_MORE && exchange->is_last ? OUTCOME_LAST : outcome;
}

int request_pass_all(struct relay *relay)
{
    enum outcome outcome = OUTCOME_MORE;
    while (outcome == OUTCOME_MORE)
        outcome = pass_request(relay);
    return outcome == OUTCOME_BROKEN ? -1 : 0;
}
