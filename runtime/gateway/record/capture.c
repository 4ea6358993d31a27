#include "runtime/gateway/record/capture.h"

#include "runtime/gateway/protocol.h"

/* At once, so that the room that it took is free again while the rest passes. */
static void stop(struct capture *capture, const char *failure)
{
    capture->failure = failure;
    if (capture->recording)
        recording_end_writing(TAKE(capture->recording));
}

void capture_free(struct capture *capture)
{
    stop(capture, NULL);
    mask_free(&capture->mask);
    buf_free(&capture->head);
    buf_free(&capture->trailers);
    buf_free(&capture->pending);
    buf_free(&capture->pieces);
}

static void append_masked(const struct capture *capture, struct buf *out, struct span text)
{
    buf_append_span(out, text);
    if (!out->failed && out->length > 0)
        mask_apply(&capture->mask, out->data, out->length);
}

void capture_start(struct capture *capture, struct recording *recording, struct span text,
                   const struct http_head *sent, bool has_body)
{
    capture->length = sent->has_length ? sent->length : 0;
    capture->failure = capture->mask.values.failed
                           ? UNRECORDED_WRITE_FAILED
                           : recording_check_size(recording, has_body ? capture->length : 0);
    if (capture->failure)
        return;

    capture->recording = recording;
    recording_begin_writing(recording);
    capture->flags = (has_body ? KEPT_HAS_BODY : 0) | (sent->is_chunked ? KEPT_IS_CHUNKED : 0) |
                     (sent->has_length ? KEPT_HAS_LENGTH : 0) |
                     (sent->wants_close ? KEPT_CLOSES : 0) |
                     (sent->minor_version > 0 ? KEPT_IS_HTTP_1_1 : 0);
    append_masked(capture, &capture->head, text);
}

static void add(struct capture *capture, struct span data, bool is_last)
{
    if (!capture->recording)
        return;
    mask_feed(&capture->mask, data, is_last, &capture->pending);
    const char *failure = capture->pending.failed ? UNRECORDED_WRITE_FAILED : NULL;
    while (!failure && capture->pending.length >= (is_last ? 1 : RECORDING_PIECE_BYTES)) {
        struct span piece = span_slice(buf_span(&capture->pending), 0, RECORDING_PIECE_BYTES);
        uint64_t offset;
        failure = recording_add_piece(capture->recording, piece, &offset);
        wire_put_u64(&capture->pieces, offset);
        buf_consume(&capture->pending, piece.length);
    }
    if (failure)
        stop(capture, failure);
}

void capture_add_body(struct capture *capture, struct span data)
{
    add(capture, data, false);
}

void capture_add_trailers(struct capture *capture, struct span lines)
{
    if (capture->recording)
        append_masked(capture, &capture->trailers, lines);
}

const char *capture_finish(struct capture *capture, const struct request_key *key,
                           const struct host_name *host, uint16_t port)
{
    add(capture, span_of("", 0), true);
    if (!capture->recording)
        return capture->failure;
    if (capture->head.failed || capture->trailers.failed || capture->pieces.failed)
        return UNRECORDED_WRITE_FAILED;

    struct kept_response response = {
        .key = *key,
        .host = *host,
        .port = port,
        .flags = capture->flags,
        .length = capture->length,
        .head = buf_span(&capture->head),
        .trailers = buf_span(&capture->trailers),
        .pieces = buf_span(&capture->pieces),
    };
    return recording_add_response(capture->recording, &response);
}
