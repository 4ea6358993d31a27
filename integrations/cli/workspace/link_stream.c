#include "integrations/cli/workspace/link_stream.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#define PIECE_BYTES (256 * KIB)
/* An answer is read as it comes, so more than this is output that nobody asked for. */
#define UNREAD_MAX_BYTES (4 * SYNC_MESSAGE_MAX_BYTES)

void link_stream_free(struct link_stream *stream)
{
    connection_close(&stream->connection);
    buf_free(&stream->queued);
    frames_free(&stream->frames);
    buf_free(&stream->messages);
    json_decref(stream->end);
    free(stream->failure);
}

int link_stream_break(struct link_stream *stream, const struct err *err)
{
    if (!stream->failure && (stream->failure = malloc(sizeof(*err))))
        *stream->failure = *err;
    shutdown(stream->connection.fd, SHUT_RDWR);
    return -1;
}

int link_stream_garbled(struct link_stream *stream, struct err *err)
{
    err_set(err, ERR_INTERNAL, "The sandbox's answer about the workspace makes no sense.");
    return link_stream_break(stream, err);
}

static int check(struct link_stream *stream, struct err *err)
{
    if (stream->failure) {
        *err = *stream->failure;
        return -1;
    }
    if (stream->queued.failed || stream->frames.received.failed || stream->messages.failed)
        return err_no_memory(err);
    if (json_has(stream->end, "error"))
        return daemon_error(json_object_get(stream->end, "error"), err);
    return 0;
}

static int take_frames(struct link_stream *stream, struct err *err)
{
    buf_consume(&stream->messages, stream->taken_bytes);
    stream->taken_bytes = 0;
    while (!stream->end) {
        uint8_t type;
        struct span content;
        int found = frames_next(&stream->frames, &type, &content, err);
        if (!found)
            break;
        if (found < 0 || (type == FRAME_END && json_parse(content, &stream->end, err) < 0))
            return link_stream_garbled(stream, err);
        if (type == FRAME_STDOUT)
            buf_append_span(&stream->messages, content);
    }
    if (stream->messages.length > UNREAD_MAX_BYTES)
        return link_stream_garbled(stream, err);
    return check(stream, err);
}

/* Waits until something has come, or for `other_events`. */
static int await(struct link_stream *stream, short other_events, struct err *err)
{
    struct pollfd wanted = {stream->connection.fd, .events = (short)(POLLIN | other_events)};
    if (stream->end)
        return check(stream, err) ?: link_stream_garbled(stream, err);
    if (TEMP_FAILURE_RETRY(poll(&wanted, 1, -1)) < 0)
        return err_from_errno(err, "wait for the sandbox");
    if (!(wanted.revents & ~other_events))
        return 0;
    if (frames_receive(&stream->frames, wanted.fd, err) < 0)
        return link_stream_break(stream, err);
    return take_frames(stream, err);
}

/* If the daemon has stopped listening, its last frame says why. */
static int send_all(struct link_stream *stream, struct span bytes, struct err *err)
{
    while (bytes.length > 0) {
        ssize_t length = send(stream->connection.fd, bytes.data, bytes.length, MSG_NOSIGNAL);
        if (length >= 0)
            bytes = span_slice(bytes, (size_t)length, SIZE_MAX);
        else if (await(stream, errno == EAGAIN || errno == EINTR ? POLLOUT : 0, err) < 0)
            return link_stream_break(stream, err);
    }
    return 0;
}

static int send_frame(struct link_stream *stream, enum frame_type type, struct span content,
                      struct err *err)
{
    OWNED_BUF header = {0};
    frame_put_header(&header, type, content.length);
    if (header.failed) {
        err_no_memory(err);
        return link_stream_break(stream, err);
    }
    return send_all(stream, buf_span(&header), err) ?: send_all(stream, content, err);
}

static int flush(struct link_stream *stream, struct err *err)
{
    struct span queued = buf_span(&stream->queued);
    if (check(stream, err) < 0)
        return -1;
    for (size_t at = 0; at < queued.length; at += 2 * PIECE_BYTES)
        if (send_frame(stream, FRAME_INPUT, span_slice(queued, at, 2 * PIECE_BYTES), err) < 0)
            return -1;
    buf_truncate(&stream->queued, 0);
    return 0;
}

int link_stream_send_some(struct link_stream *stream, struct err *err)
{
    return stream->queued.length >= PIECE_BYTES ? flush(stream, err) : check(stream, err);
}

int link_stream_receive(struct link_stream *stream, struct wire *out_message, struct err *err)
{
    if (flush(stream, err) < 0)
        return -1;
    for (;;) {
        struct wire wire =
            wire_of(span_slice(buf_span(&stream->messages), stream->taken_bytes, SIZE_MAX));
        struct span message = wire_get_bytes(&wire);
        if (wire_ok(&wire)) {
            stream->taken_bytes += sizeof(uint32_t) + message.length;
            *out_message = wire_of(message);
            return 0;
        }
        if (await(stream, 0, err) < 0)
            return link_stream_break(stream, err);
    }
}

int link_stream_finish(struct link_stream *stream, const json_t *last, struct err *err)
{
    OWNED_BUF text = {0};
    json_append(&text, last);
    if (text.failed)
        return err_no_memory(err);
    if (flush(stream, err) < 0 || send_frame(stream, FRAME_END, buf_span(&text), err) < 0)
        return -1;
    while (!stream->end)
        if (await(stream, 0, err) < 0)
            return -1;
    return 0;
}
