#include "runtime/layers/reply.h"

#include "runtime/base/fd.h"

#define CHANGE_MAX_BYTES (LAYERS_PATH_MAX + 128)

static int flush(struct reply *reply, struct err *err)
{
    if (reply->packet.failed)
        return err_no_memory(err);
    if (fd_write_all(LAYERS_FD_CONNECTION, buf_span(&reply->packet)) < 0)
        return err_from_errno(err, "answer the daemon");
    buf_truncate(&reply->packet, 0);
    return 0;
}

static int make_room(struct reply *reply, enum layers_packet type, size_t bytes, struct err *err)
{
    if ((reply->packet.failed || reply->packet.length + bytes > LAYERS_PACKET_MAX) &&
        flush(reply, err) < 0)
        return -1;
    if (reply->packet.length == 0)
        buf_append_byte(&reply->packet, (uint8_t)type);
    return 0;
}

int reply_add_change(struct reply *reply, const struct change *change, struct err *err)
{
    if (make_room(reply, LAYERS_CHANGES, CHANGE_MAX_BYTES, err) < 0)
        return -1;
    layers_change_put(&reply->packet, change);
    return 0;
}

int reply_add_data(struct reply *reply, struct span data, struct err *err)
{
    while (data.length > 0) {
        if (make_room(reply, LAYERS_DATA, 1, err) < 0)
            return -1;
        struct span piece = span_slice(data, 0, LAYERS_PACKET_MAX - reply->packet.length);
        buf_append_span(&reply->packet, piece);
        data = span_slice(data, piece.length, SIZE_MAX);
    }
    return 0;
}

int reply_finish(struct reply *reply, struct err *err)
{
    if (flush(reply, err) < 0)
        return -1;
    buf_append_byte(&reply->packet, LAYERS_END);
    layers_end_put(&reply->packet, &reply->end);
    return flush(reply, err);
}
