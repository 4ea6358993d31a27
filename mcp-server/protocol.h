/* What both ends of the local socket share. docs/local-socket.md describes the protocol. */
#pragma once

#include "runtime/base/id.h"
#include "runtime/base/wire.h"

#define HELLO_VERSION 1

/* In front of a line of MCP: a request id, in hex. */
#define TICKET_DIGITS (2 * sizeof(struct request_id))

/* A frame is u8 type | u32 length | content, in the encoding of runtime/base/wire.h */
#define FRAME_HEADER_BYTES 5
#define FRAME_MAX_BYTES MIB

enum frame_type {
    FRAME_INPUT = 0,  /* or an upload's bytes. An empty one ends them. */
    FRAME_STDOUT = 1, /* or a download's bytes */
    FRAME_STDERR = 2,
    FRAME_RESIZE = 3,
    FRAME_SIGNAL = 4,
    FRAME_END = 5,
};

static inline void frame_put_header(struct buf *out, enum frame_type type, size_t length)
{
    wire_put_u8(out, (uint8_t)type);
    wire_put_u32(out, (uint32_t)length);
}

static inline void frame_put(struct buf *out, enum frame_type type, struct span content)
{
    frame_put_header(out, type, content.length);
    buf_append_span(out, content);
}
