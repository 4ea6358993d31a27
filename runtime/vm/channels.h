/*
 * Channels: each joins a stream socket at one end of the link to one at the other, with its
 * half-close and its reset. A side sends only what the other has given credit for, so one that
 * stalls holds up no other, and what waits for it is bounded.
 */
#pragma once

#include "runtime/vm/link.h"

#define CHANNEL_WINDOW_BYTES (64 * KIB)
/* That each side may have opened: more than the gateway allows, so that it is the one to say no. */
#define CHANNELS_MAX 1280

/* The host numbers its channels odd, and the guest even. */
enum channel_side {
    CHANNEL_SIDE_GUEST,
    CHANNEL_SIDE_HOST,
};

/* Gives the socket for a LINK_OPEN. It doesn't block, and may still be connecting. */
typedef int channel_connect(struct wire *target, int *out_fd, struct err *err);

void channels_init(enum channel_side side, channel_connect *connect);

/* Called once: with NULL if the other side has its socket, and otherwise with why not. */
typedef void channel_opened(void *context, const struct err *failure);

/*
 * Takes `fd`, which doesn't block, and resets it upon a failure. `target` is LINK_OPEN's payload.
 * `on_opened` may be NULL.
 */
int channel_open(int fd, const struct buf *target, channel_opened *on_opened, void *context,
                 struct err *err);

/* For LINK_OPEN to LINK_RESET. Returns -1 if the frame breaks the protocol. */
int channels_handle(const struct init_frame *frame);

/* Resets every socket, and tells the other side nothing. */
void channels_drop_all(void);
