/*
 * The link between paddock-vm and paddock-guest: one byte stream, on a virtio serial port. Its
 * frames are those of runtime/init/protocol.h, with the types below. Both ends use this code, on
 * init's loop, and the host distrusts all that it reads.
 *
 * A guest outlives upgrades in its memory image. So a later version only adds types, or fields at
 * the end, and a guest fails an order that it doesn't know.
 */
#pragma once

#include "runtime/init/protocol.h"

#define LINK_VERSION 1
#define LINK_PAYLOAD_MAX (64 * KIB)

/* The numbers of the serial ports. The other carries FUSE: see files/server.h. */
#define LINK_PORT 1
#define LINK_FILES_PORT 2

enum link_type {
    LINK_HELLO = 1, /* u32 version. The guest has booted, and its init listens. */
    LINK_DNS = 2,   /* a datagram to the gateway's resolver, or from it */

    /* The tag is a channel: see channels.h. */
    LINK_OPEN = 8, /* u8 enum link_target, and its fields */
    LINK_OPENED = 9,
    LINK_DATA = 10,
    LINK_CREDIT = 11, /* u32: that many more bytes may come */
    LINK_END = 12,    /* no more will go this way */
    LINK_RESET = 13,  /* it is gone. In place of LINK_OPENED, with wire_put_err(). */

    /* The guest answers each order under its tag, with one of these. */
    LINK_DONE = 16,   /* u64 */
    LINK_FAILED = 17, /* wire_put_err() */

    /* Freezes the jobs, and leaves both ports empty: each end corks after this or its answer. */
    LINK_HOLD = 32,  /* -> as LINK_MEMORY */
    LINK_GO_ON = 33, /* u64 the time in µs. After a hold, for the guest that was saved. */
    /* u64 the time, string host name, bytes of entropy, vm_limits. After a hold, for one that was
     * loaded. Its channels led to another paddock-vm, and are reset. */
    LINK_WAKE = 34,
    LINK_LIMIT = 35,  /* vm_limits */
    LINK_FREEZE = 36, /* u8 whether */
    LINK_FLUSH = 37,
    LINK_MEMORY = 38, /* -> bytes */
    /* u64 by how many µs it is ahead at least, u64 the time, which it is at least -> its time */
    LINK_CLOCK = 39,
};

enum link_target {
    LINK_TO_INIT = 1,
    LINK_TO_PORT = 2,    /* u32 port, in the guest */
    LINK_TO_ADDRESS = 3, /* bytes: 4 or 16 of an address; u32 port. The guest opens only these. */
};

struct link_handlers {
    /* Returns -1 if the frame is nonsense, which ends the link. */
    int (*on_frame)(const struct init_frame *frame);
    void (*on_lost)(void);
};

/* Takes `fd`. */
int link_open(int fd, const struct link_handlers *handlers, struct err *err);
/* Safe to repeat. It doesn't call `on_lost`. */
void link_close(void);
bool link_is_open(void);

/* Queues a frame. A `payload` that has failed ends the link at the next flush. */
void link_send(enum link_type type, uint32_t tag, struct span payload);
void link_send_buf(enum link_type type, uint32_t tag, const struct buf *payload);
/* After each turn of the loop. */
void link_flush(void);

/* What is queued from now on is kept back, until it is let through or dropped. */
void link_cork(void);
void link_uncork(bool drop);
