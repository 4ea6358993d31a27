#include "integrations/cli/frames.h"

#include <errno.h>
#include <unistd.h>

#define READ_BYTES (256 * KIB)

void frames_free(struct frames *frames)
{
    buf_free(&frames->received);
}

int frames_receive(struct frames *frames, int daemon_fd, struct err *err)
{
    buf_consume(&frames->received, frames->taken_bytes);
    frames->taken_bytes = 0;
    uint8_t *room = buf_reserve(&frames->received, READ_BYTES);
    if (!room)
        return err_no_memory(err);
    ssize_t length = TEMP_FAILURE_RETRY(read(daemon_fd, room, READ_BYTES));
    if (length < 0 && errno == EAGAIN)
        return 0;
    if (length <= 0)
        return err_set(err, ERR_UNAVAILABLE, "The connection to Paddock was lost. Try again.");
    buf_commit(&frames->received, (size_t)length);
    return 0;
}

int frames_next(struct frames *frames, uint8_t *out_type, struct span *out_content, struct err *err)
{
    struct wire wire =
        wire_of(span_slice(buf_span(&frames->received), frames->taken_bytes, SIZE_MAX));
    *out_type = wire_get_u8(&wire);
    uint32_t length = wire_get_u32(&wire);
    if (length > FRAME_MAX_BYTES)
        return err_set(err, ERR_INTERNAL, "The daemon sent a frame of %u bytes.", length);
    *out_content = wire_take(&wire, length);
    if (!wire_ok(&wire))
        return 0;
    frames->taken_bytes += FRAME_HEADER_BYTES + length;
    return 1;
}
