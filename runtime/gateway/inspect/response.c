/* From the host to the sandbox: each response is written anew, with the secrets in it masked. */
#define ZLIB_CONST
#include <stdio.h>
#include <zlib.h>

#include "runtime/gateway/inspect/inject.h"
#include "runtime/gateway/inspect/relay.h"
#include "runtime/gateway/inspect/websocket.h"
#include "runtime/gateway/protocol.h"

#define INFLATE_BYTES (32 * KIB)
#define INFLATE_GZIP_OR_ZLIB (MAX_WBITS + 32)

/* One response on its way. */
struct passage {
    struct relay *relay;
    struct exchange exchange;
    struct http_head sent; /* the head as the client gets it; its buffers are the reader's */
    bool has_body;
    bool inflates;
    bool is_inflated; /* the compressed stream is complete */
    z_stream inflater;
    struct buf framing;
    struct capture capture;
};

static void passage_free(struct passage *passage)
{
    if (passage->inflates)
        inflateEnd(&passage->inflater);
    buf_free(&passage->framing);
    passage->relay->sieve.capture = NULL;
    capture_free(&passage->capture);
}

/* In place of a response of which the client has seen nothing. `fault` quotes none of it. */
static int refuse(struct relay *relay, const char *fault)
{
    char message[512];
    snprintf(message, sizeof(message), "The answer from %s can't be passed on: %s.",
             relay->inspection->name->text, fault);
    relay->inspection->deny(relay->inspection, DENIAL_UPSTREAM, message);

    OWNED_BUF refusal = {0};
    http_put_refusal(&refusal, HTTP_STATUS_BAD_GATEWAY, message);
    channel_write_buf(relay->client, &refusal);
    return -1;
}

static int plan_upgrade(struct passage *passage)
{
    struct relay *relay = passage->relay;
    struct span extensions;
    if (!passage->exchange.wants_upgrade)
        return refuse(relay, "It switches protocols unasked");
    if (relay->injects && http_find_field(&passage->sent, "sec-websocket-extensions", &extensions))
        return refuse(relay, "It uses a websocket extension, in which secrets can't be masked");
    passage->sent.wants_upgrade = true;
    return 0;
}

/* We asked for no encoding, but some servers keep their files compressed. */
static int plan_decoding(struct passage *passage)
{
    struct http_head *sent = &passage->sent;
    struct span coding = span_of_string("");
    size_t codings = http_find_field(sent, "content-encoding", &coding);
    if (codings <= 1 && (coding.length == 0 || http_is(coding, "identity")))
        return 0;

    if (codings > 1 || sent->status == HTTP_STATUS_PARTIAL_CONTENT ||
        !(http_is(coding, "gzip") || http_is(coding, "x-gzip") || http_is(coding, "deflate")))
        return refuse(passage->relay, "It has a Content-Encoding in which secrets can't be masked");
    if (inflateInit2(&passage->inflater, INFLATE_GZIP_OR_ZLIB) != Z_OK)
        return -1;
    passage->inflates = true;
    sent->has_length = false;
    sent->is_chunked = passage->exchange.takes_chunks && sent->minor_version > 0;
    return 0;
}

/* Decides how the response is framed for the client. */
static int plan(struct passage *passage)
{
    struct http_head *sent = &passage->sent;
    sent->wants_upgrade = false;
    if (sent->status < HTTP_STATUS_CONTINUE)
        return refuse(passage->relay, "Invalid status");
    if (passage->relay->inspection->proxy_fields &&
        sent->status == HTTP_STATUS_PROXY_AUTHENTICATION_REQUIRED)
        return refuse(passage->relay, "The host's proxy wants the right user and password (status "
                                      "407). The operator can put them in its URL");
    if (sent->status < HTTP_STATUS_OK) {
        sent->is_chunked = sent->has_length = sent->wants_close = false;
        return sent->status == HTTP_STATUS_SWITCHING_PROTOCOLS ? plan_upgrade(passage) : 0;
    }

    passage->has_body = !passage->exchange.is_head && sent->status != HTTP_STATUS_NO_CONTENT &&
                        sent->status != HTTP_STATUS_NOT_MODIFIED &&
                        !(sent->has_length && sent->length == 0);
    bool ends_upstream = passage->has_body && !sent->is_chunked && !sent->has_length;
    if (passage->has_body && passage->relay->carried_secret && plan_decoding(passage) < 0)
        return -1;
    bool ends_client = passage->has_body && !sent->is_chunked && !sent->has_length;
    sent->wants_close |= ends_upstream || ends_client || passage->exchange.is_last;
    return 0;
}

/* Masks what was appended from `start` on. */
static void mask_from(const struct passage *passage, struct buf *text, size_t start)
{
    if (!text->failed)
        mask_apply(&passage->relay->sieve.mask, text->data + start, text->length - start);
}

static void start_capture(struct passage *passage, const struct buf *head)
{
    const struct inspection *inspection = passage->relay->inspection;
    if (!inspection->recording || passage->sent.status < HTTP_STATUS_OK || head->failed)
        return;
    inject_learn_all(&passage->capture.mask, inspection);
    capture_start(&passage->capture, inspection->recording, buf_span(head), &passage->sent,
                  passage->has_body);
    passage->relay->sieve.capture = &passage->capture;
}

/* `exchange` is the relay's own, which may have got its key while the response passed. */
static void finish_capture(struct passage *passage, const struct exchange *exchange)
{
    const struct inspection *inspection = passage->relay->inspection;
    if (!inspection->recording)
        return;
    const char *failure = passage->sent.wants_upgrade ? UNRECORDED_UPGRADE : UNRECORDED_EARLY;
    if (!passage->sent.wants_upgrade && exchange->has_key)
        failure =
            capture_finish(&passage->capture, &exchange->key, inspection->name, inspection->port);
    if (failure)
        inspection->skip(inspection, failure);
}

static int pass_head(struct passage *passage)
{
    const struct http_head *sent = &passage->sent;
    OWNED_BUF head = {0};
    buf_printf(&head, "HTTP/1.%u %u ", sent->minor_version, sent->status);
    size_t start = head.length;
    buf_printf(&head, "%s\r\n", buf_string(&sent->text));

    struct wire fields = wire_of(buf_span(&sent->fields));
    for (struct http_field field; http_next_field(&fields, &field);)
        if (!http_is_framing(field.name) &&
            !(passage->inflates && http_is(field.name, "content-encoding")))
            http_put_field(&head, field);
    mask_from(passage, &head, start);
    start_capture(passage, &head);
    http_put_framing(&head, sent);
    return channel_write_buf(passage->relay->client, &head);
}

static int pass_piece(struct passage *passage, struct span data, bool is_last)
{
    struct sieve_piece piece = {.data = data, .is_last = is_last};
    struct buf *framing = &passage->framing;
    if (data.length == 0 && !is_last)
        return 0;

    /* Piece by piece: holding a part back would let a host guess the credentials. */
    OWNED_BUF masked = {0};
    const struct mask *proxy_mask = &passage->relay->proxy_mask;
    if (passage->sent.status >= HTTP_STATUS_BAD_REQUEST && proxy_mask->values.length > 0) {
        buf_append_span(&masked, data);
        if (masked.failed)
            return -1;
        if (mask_apply(proxy_mask, masked.data, masked.length))
            piece.data = buf_span(&masked);
    }

    if (passage->sent.is_chunked) {
        buf_truncate(framing, 0);
        if (data.length > 0)
            http_put_chunk_size(framing, data.length);
        size_t before = framing->length;
        if (data.length > 0)
            buf_append_string(framing, "\r\n");
        if (is_last) {
            http_put_chunk_size(framing, 0);
            size_t start = framing->length;
            http_put_trailers(framing, &passage->relay->responses.trailers);
            mask_from(passage, framing, start);
            capture_add_trailers(&passage->capture, span_slice(buf_span(framing), start, SIZE_MAX));
            buf_append_string(framing, "\r\n");
        }
        piece.before = span_slice(buf_span(framing), 0, before);
        piece.after = span_slice(buf_span(framing), before, SIZE_MAX);
    }
    return framing->failed ? -1 : sieve_write(&passage->relay->sieve, piece);
}

static int pass_inflated(struct passage *passage, struct span data, bool is_last)
{
    z_stream *inflater = &passage->inflater;
    inflater->next_in = data.data;
    inflater->avail_in = (uInt)data.length;

    for (bool may_have_more = false; inflater->avail_in > 0 || may_have_more;) {
        /* A gzip file may be several in a row. */
        if (passage->is_inflated && inflateReset(inflater) != Z_OK)
            return -1;

        uint8_t plain[INFLATE_BYTES];
        inflater->next_out = plain;
        inflater->avail_out = sizeof(plain);
        int result = inflate(inflater, Z_SYNC_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return -1;
        passage->is_inflated = result == Z_STREAM_END;
        may_have_more = inflater->avail_out == 0 && !passage->is_inflated;
        if (pass_piece(passage, span_of(plain, sizeof(plain) - inflater->avail_out), false) < 0)
            return -1;
    }
    if (!is_last)
        return 0;
    return passage->is_inflated ? pass_piece(passage, span_of("", 0), true) : -1;
}

static int pass_body(struct passage *passage)
{
    struct http_reader *reader = &passage->relay->responses;
    while (reader->stage != HTTP_STAGE_DONE) {
        struct span piece;
        if (http_read_body(reader, &piece) < 0)
            return -1;
        bool is_last = reader->stage == HTTP_STAGE_DONE;
        if ((passage->inflates ? pass_inflated : pass_piece)(passage, piece, is_last) < 0)
            return -1;
    }
    return 0;
}

static int pass_upgraded(struct relay *relay, bool reads_frames)
{
    struct websocket websocket = {0};
    for (;;) {
        struct span data;
        if (http_read_raw(&relay->responses, &data) < 0)
            return -1;
        struct sieve_piece piece = {.data = data, .is_last = data.length == 0};
        if (piece.is_last)
            return sieve_write(&relay->sieve, piece);
        if ((reads_frames ? websocket_feed(&websocket, data, &relay->sieve)
                          : sieve_write(&relay->sieve, piece)) < 0)
            return -1;
    }
}

/* Returns 1 if another may follow. */
static int pass_response(struct relay *relay)
{
    int result = http_read_head(&relay->responses);
    if (relay->answered == relay->sent)
        return 0; /* nothing is owed, so whatever woke us means that the upstream is done */
    if (result <= 0)
        return relay->responses.fault ? refuse(relay, relay->responses.fault) : -1;

    /* A server that answers early may read the rest of the body as another request. */
    struct exchange *exchange = &relay->exchanges[relay->answered % RELAY_PIPELINE_MAX];
    exchange->is_last |= exchange->is_sending && relay->responses.head.status >= HTTP_STATUS_OK;

    CLEANUP(passage_free)
    struct passage passage = {
        .relay = relay,
        .exchange = *exchange,
        .sent = relay->responses.head,
    };
    if (plan(&passage) < 0 || pass_head(&passage) < 0 ||
        (passage.has_body && pass_body(&passage) < 0))
        return -1;
    if (passage.sent.status < HTTP_STATUS_OK && !passage.sent.wants_upgrade)
        return 1;

    finish_capture(&passage, exchange);
    relay->answered++;
    relay->is_upgraded = passage.sent.wants_upgrade;
    fiber_wake_all(&relay->changed);
    if (relay->is_upgraded)
        return pass_upgraded(relay, relay->injects && passage.exchange.wants_websocket);
    if (passage.sent.wants_close) {
        /* After this response, a refusal of a later request would pass for more of its body. */
        buf_free(&relay->refusal);
        return 0;
    }
    return relay->requests_ended && relay->answered == relay->sent ? 0 : 1;
}

int response_pass_all(struct relay *relay)
{
    int result = 1;
    while (result > 0)
        result = pass_response(relay);
    return result;
}
