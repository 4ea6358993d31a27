#include "mcp-server/local/frames.h"

#include "mcp-server/local/file.h"
#include "runtime/base/wire.h"

#define QUEUED_BYTES_MAX (256 * KIB)

static struct span untaken(const struct local_frames *frames)
{
    return span_slice(buf_span(&frames->client->early), frames->taken_bytes, SIZE_MAX);
}

static bool has_frame(const struct local_frames *frames)
{
    struct wire wire = wire_of(untaken(frames));
    wire_get_u8(&wire);
    wire_get_bytes(&wire);
    return wire_ok(&wire);
}

static void regulate(struct local_frames *frames)
{
    struct wire header = wire_of(untaken(frames));
    wire_get_u8(&header);
    bool is_broken = wire_get_u32(&header) > FRAME_MAX_BYTES || frames->client->early.failed;
    if (is_broken)
        fiber_cancel(frames->fiber);
    stream_pause(frames->client->stream,
                 is_broken || (untaken(frames).length >= QUEUED_BYTES_MAX && has_frame(frames)));
}

static void on_drained(void *context)
{
    struct local_frames *frames = context;
    fiber_wake_all(&frames->changed);
    if (stream_is_broken(frames->client->stream))
        fiber_cancel(frames->fiber);
}

static void on_data(void *context, struct span data)
{
    struct local_frames *frames = context;
    buf_consume(&frames->client->early, frames->taken_bytes);
    frames->taken_bytes = 0;
    buf_append_span(&frames->client->early, data);
    regulate(frames);
    fiber_wake_all(&frames->changed);
}

/* There is a frame for the end of input, so the stream's end means that the client is gone. */
static void on_end(void *context, bool broken UNUSED)
{
    struct local_frames *frames = context;
    frames->client->has_ended = true;
    fiber_cancel(frames->fiber);
}

void local_frames_open(struct local_frames *frames, struct local_client *client)
{
    static const struct stream_events events = {on_data, on_end, on_drained};
    *frames = (struct local_frames){.client = client, .fiber = fiber_self()};
    fiber_queue_init(&frames->changed);
    stream_set_events(client->stream, &events, frames);
    regulate(frames);
    if (client->has_ended)
        fiber_cancel(frames->fiber);
}

void local_frames_send(struct local_frames *frames, enum frame_type type, struct span content)
{
    OWNED_BUF header = {0};
    frame_put_header(&header, type, content.length);
    if (header.failed) {
        stream_break(frames->client->stream);
    } else if (content.length > 0) {
        stream_write(frames->client->stream, buf_span(&header));
        stream_write(frames->client->stream, content);
    }
}

void local_frames_send_end(struct local_frames *frames, const json_t *end)
{
    OWNED_BUF text = {0};
    json_append(&text, end);
    if (!text.failed)
        local_frames_send(frames, FRAME_END, buf_span(&text));
}

bool local_frames_take(struct local_frames *frames, uint8_t *out_type, struct span *out_content)
{
    struct wire wire = wire_of(untaken(frames));
    *out_type = wire_get_u8(&wire);
    *out_content = wire_get_bytes(&wire);
    if (!wire_ok(&wire) || out_content->length > FRAME_MAX_BYTES)
        return false;
    frames->taken_bytes += FRAME_HEADER_BYTES + out_content->length;
    regulate(frames);
    return true;
}

static bool has_room(const struct local_frames *frames)
{
    return stream_queued_bytes(frames->client->stream) <= QUEUED_BYTES_MAX;
}

static int await(struct local_frames *frames, bool (*test)(const struct local_frames *),
                 int64_t deadline_ms, struct err *err)
{
    while (!fiber_is_cancelled()) {
        if (test(frames))
            return 0;
        if (!fiber_wait_cancellable(&frames->changed, deadline_ms))
            break;
    }
    return err_set(err, ERR_UNAVAILABLE,
                   "The client has stalled or left, or sent a frame of over 1 MiB.");
}

int local_frames_await_room(struct local_frames *frames, int64_t deadline_ms, struct err *err)
{
    return await(frames, has_room, deadline_ms, err);
}

int local_frames_await_frame(struct local_frames *frames, int64_t deadline_ms, struct err *err)
{
    return await(frames, has_frame, deadline_ms, err);
}

int local_frames_receive_all(struct local_frames *frames, local_frames_sink *sink, void *context,
                             struct err *err)
{
    for (OWNED_BUF piece = {0};; buf_truncate(&piece, 0)) {
        uint8_t type;
        struct span content;
        if (local_frames_await_frame(frames, transfer_stall_deadline_ms(), err) < 0)
            return -1;
        if (!local_frames_take(frames, &type, &content) || type != FRAME_INPUT)
            return err_set(err, ERR_INVALID_ARGUMENT, "This stream takes only frames of type 0.");
        if (content.length == 0)
            return 0;
        /* The frame moves while we wait. */
        buf_append_span(&piece, content);
        if (piece.failed)
            return err_no_memory(err);
        if (sink(context, buf_span(&piece), transfer_stall_deadline_ms(), err) < 0)
            return -1;
    }
}
