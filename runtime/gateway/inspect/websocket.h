/* Follows a server's websocket frames (RFC 6455), so that only their payloads are masked. */
#pragma once

#include "runtime/gateway/inspect/sieve.h"

#define WEBSOCKET_HEADER_MAX 10
#define WEBSOCKET_CONTROL_MAX 125

/* Start with a zeroed one. */
struct websocket {
    /* The frame's header until it is passed on, or all of a control frame. */
    uint8_t frame[WEBSOCKET_HEADER_MAX + WEBSOCKET_CONTROL_MAX];
    size_t frame_length;
    uint64_t payload_left;
    bool is_final;
};

/* Takes any bytes. Fails at a frame that it can't read: one that is compressed, for example. */
int websocket_feed(struct websocket *websocket, struct span input, struct sieve *sieve);
