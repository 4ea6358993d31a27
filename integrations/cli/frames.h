/* Takes apart the frames that come from the daemon. Its owner polls, and calls frames_receive(). */
#pragma once

#include "mcp-server/protocol.h"

/* Start with a zeroed one. */
struct frames {
    struct buf received;
    size_t taken_bytes;
};

void frames_free(struct frames *frames);

/* One read, which may find nothing yet. The connection's end is ERR_UNAVAILABLE. */
int frames_receive(struct frames *frames, int daemon_fd, struct err *err);

/* Returns 1 with a frame, which holds until frames_receive(); or 0 if none is whole; or -1. */
int frames_next(struct frames *frames, uint8_t *out_type, struct span *out_content,
                struct err *err);
