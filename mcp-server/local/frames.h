/* A connection that has been accepted, and goes on in frames. It holds about one each way. */
#pragma once

#include "mcp-server/local/local.h"
#include "mcp-server/protocol.h"
#include "runtime/base/clock.h"

/* How long the client, or a sandbox that was paused, may hold a transfer up. */
#define TRANSFER_STALL_MS 600000

static inline int64_t transfer_stall_deadline_ms(void)
{
    return clock_monotonic_ms() + TRANSFER_STALL_MS;
}

struct local_frames {
    struct local_client *client;
    struct fiber *fiber;
    size_t taken_bytes; /* of the client's `early` */
    struct fiber_queue changed;
};

/*
 * Takes the stream's events, and must then stay where it is until the service returns. The calling
 * fiber is cancelled when the client goes away or breaks the protocol, or memory runs out.
 */
void local_frames_open(struct local_frames *frames, struct local_client *client);

/* Empty content is not sent. */
void local_frames_send(struct local_frames *frames, enum frame_type type, struct span content);
void local_frames_send_end(struct local_frames *frames, const json_t *end);

/* Takes the next frame if all of it is here. Its content holds until a fiber waits. */
bool local_frames_take(struct local_frames *frames, uint8_t *out_type, struct span *out_content);

/* These fail at the deadline, and once the fiber that waits is cancelled. */
int local_frames_await_room(struct local_frames *frames, int64_t deadline_ms, struct err *err);
int local_frames_await_frame(struct local_frames *frames, int64_t deadline_ms, struct err *err);

/* Passes on the client's input, up to the empty frame that ends it. `sink` may wait. */
typedef int local_frames_sink(void *context, struct span bytes, int64_t deadline_ms,
                              struct err *err);
int local_frames_receive_all(struct local_frames *frames, local_frames_sink *sink, void *context,
                             struct err *err);
