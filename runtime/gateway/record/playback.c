#include "runtime/gateway/record/playback.h"

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/gateway/inspect/relay.h"
#include "runtime/gateway/inspect/tls.h"
#include "runtime/gateway/record/key.h"

#define TLS_HANDSHAKE_RECORD 0x16
#define FIRST_BYTE_WAIT_MS 30000
#define QUOTE_BYTES_MAX 160

enum outcome {
    OUTCOME_BROKEN = -1,
    OUTCOME_LAST,
    OUTCOME_MORE,
};

struct session {
    const struct playback *playback;
    struct channel client;
    struct http_reader requests;
    struct key_maker key_maker;
};

static void session_free(struct session *session)
{
    key_maker_free(&session->key_maker);
    http_reader_free(&session->requests);
    channel_free(&session->client);
}

static enum outcome refuse(struct session *session, const char *message)
{
    session->playback->miss(session->playback, message);
    OWNED_BUF refusal = {0};
    http_put_refusal(&refusal, HTTP_STATUS_BAD_GATEWAY, message);
    return channel_write_buf(&session->client, &refusal) < 0 ? OUTCOME_BROKEN : OUTCOME_LAST;
}

/*
 * The query is left out, since it may hold a credential. The path is quoted whole or not at all,
 * since the daemon can't mask a part of a secret.
 */
static enum outcome refuse_missing(struct session *session)
{
    const struct http_head *head = &session->requests.head;
    const char *target = buf_string(&head->text);
    OWNED_BUF message = {0};
    buf_printf(&message, "The network is off, and the recording of %s has no answer to %s ",
               session->playback->player->source.text, head->method);
    OWNED_BUF path = {0};
    text_append_printable(&path, span_of(target, strcspn(target, "?")));
    if (path.length <= QUOTE_BYTES_MAX)
        buf_append_span(&message, buf_span(&path));
    else
        buf_printf(&message, "with a path of %zu bytes", strcspn(target, "?"));
    buf_append_string(&message, ". The URL, Range and body must be as they were recorded.");
    return refuse(session, buf_string(&message));
}

static int read_key(struct session *session, struct request_key *out_key)
{
    struct http_reader *reader = &session->requests;
    const struct http_head *head = &reader->head;
    key_start(&session->key_maker, reader, session->playback->name, session->playback->port);
    if (!head->is_chunked && head->length == 0)
        return key_finish(&session->key_maker, out_key);

    struct span expectation;
    if (head->minor_version > 0 && http_find_field(head, "expect", &expectation) > 0 &&
        http_is(expectation, "100-continue") &&
        channel_write(&session->client, span_of_string("HTTP/1.1 100 Continue\r\n\r\n")) < 0)
        return -1;
    while (reader->stage != HTTP_STAGE_DONE) {
        struct span piece;
        if (http_read_body(reader, &piece) < 0)
            return -1;
        key_add_body(&session->key_maker, piece);
    }
    return key_finish(&session->key_maker, out_key);
}

/* As it was recorded, unless this client can't take that. */
static struct http_head framing_of(const struct kept_response *response,
                                   const struct http_head *request)
{
    struct http_head framing = {
        .minor_version = (response->flags & KEPT_IS_HTTP_1_1) != 0,
        .is_chunked = (response->flags & KEPT_IS_CHUNKED) && request->minor_version > 0,
        .has_length = response->flags & KEPT_HAS_LENGTH,
        .length = response->length,
    };
    bool ends_by_closing =
        (response->flags & KEPT_HAS_BODY) && !framing.is_chunked && !framing.has_length;
    framing.wants_close =
        (response->flags & KEPT_CLOSES) || request->wants_close || ends_by_closing;
    return framing;
}

static int send_body(struct session *session, const struct kept_response *response, bool is_chunked)
{
    const struct playback *playback = session->playback;
    OWNED_BUF piece = {0};
    OWNED_BUF chunk = {0};
    for (struct wire offsets = wire_of(response->pieces); offsets.rest.length > 0;) {
        struct err err;
        if (recording_read_piece(playback->player->recording->fd, wire_get_u64(&offsets), &piece,
                                 &err) < 0) {
            playback->miss(playback, err.message);
            return -1;
        }
        if (is_chunked) {
            buf_truncate(&chunk, 0);
            http_put_chunk_size(&chunk, piece.length);
            buf_append_span(&chunk, buf_span(&piece));
            buf_append_string(&chunk, "\r\n");
        }
        if (channel_write_buf(&session->client, is_chunked ? &chunk : &piece) < 0)
            return -1;
        /* A file is always ready, and so may the client be. Other sandboxes get their turn. */
        fiber_sleep(0);
    }
    if (!is_chunked)
        return 0;

    buf_truncate(&chunk, 0);
    http_put_chunk_size(&chunk, 0);
    buf_append_span(&chunk, response->trailers);
    buf_append_string(&chunk, "\r\n");
    return channel_write_buf(&session->client, &chunk);
}

static enum outcome send_response(struct session *session, uint64_t offset)
{
    OWNED_BUF payload = {0};
    struct kept_response response;
    struct err err;
    if (recording_read_response(session->playback->player->recording->fd, offset, &payload,
                                &response, &err) < 0)
        return refuse(session, err.message);

    struct http_head framing = framing_of(&response, &session->requests.head);
    OWNED_BUF head = {0};
    buf_append_span(&head, response.head);
    http_put_framing(&head, &framing);
    if (channel_write_buf(&session->client, &head) < 0 ||
        ((response.flags & KEPT_HAS_BODY) && send_body(session, &response, framing.is_chunked) < 0))
        return OUTCOME_BROKEN;
    return framing.wants_close ? OUTCOME_LAST : OUTCOME_MORE;
}

static enum outcome answer_request(struct session *session)
{
    int result = http_read_head(&session->requests);
    if (result < 0 && session->requests.fault)
        return refuse(session, "The network is off, and only HTTP/1 is played back.");
    if (result <= 0)
        return result < 0 ? OUTCOME_BROKEN : OUTCOME_LAST;

    struct request_key key;
    uint64_t offset;
    if (read_key(session, &key) < 0)
        return OUTCOME_BROKEN;
    return player_next(session->playback->player, &key, &offset) ? send_response(session, offset)
                                                                 : refuse_missing(session);
}

static int shake_hands(struct session *session)
{
    struct err err;
    if (tls_accept(&session->client, session->playback->name, &err) == 0)
        return 0;
    OWNED_BUF message = {0};
    buf_printf(&message,
               "In a playback, a client must speak HTTP/1.1 and trust the sandbox's own "
               "certificate store. Here %s.",
               err.message);
    session->playback->miss(session->playback, buf_string(&message));
    return -1;
}

int playback_serve(const struct playback *playback)
{
    uint8_t first_byte;
    ssize_t length =
        socket_read(playback->client, &first_byte, 1, clock_monotonic_ms() + FIRST_BYTE_WAIT_MS);
    if (length <= 0)
        return (int)length;

    CLEANUP(session_free)
    struct session session = {
        .playback = playback,
        .client = {.socket = playback->client, .early = span_of(&first_byte, 1)},
        .requests = {.channel = &session.client, .type = HTTP_REQUEST},
    };
    if (first_byte == TLS_HANDSHAKE_RECORD && shake_hands(&session) < 0)
        return -1;

    enum outcome outcome = OUTCOME_MORE;
    while (outcome == OUTCOME_MORE)
        outcome = answer_request(&session);
    if (outcome == OUTCOME_BROKEN)
        return -1;
    relay_hang_up(&session.client);
    return 0;
}
