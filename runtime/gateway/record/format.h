/*
 * A recording's file, in the terms of runtime/base/wire.h. It is only ever appended to.
 *
 *   file      "paddock-recording\n", u32 version, string owner, and then frames
 *   frame     u8 kind, u32 length, u32 CRC-32 of the payload, the payload
 *   PIECE     a part of a body. Those of several responses may be mixed.
 *   RESPONSE  follows its last piece, and says where they are: see struct kept_response
 *
 * So a response is in the file once its own frame is whole, and what follows the last is waste.
 */
#pragma once

#include "runtime/base/wire.h"
#include "runtime/network/address.h"

#define RECORDING_VERSION 1
#define RECORDING_OWNER_MAX 255
#define RECORDING_PIECE_BYTES (64 * KIB)

enum frame_kind {
    FRAME_PIECE = 1,
    FRAME_RESPONSE = 2,
};

/* All that is kept of a request: see key.h. */
struct request_key {
    uint8_t bytes[32];
};

enum kept_flag {
    KEPT_HAS_BODY = 1,
    KEPT_IS_CHUNKED = 2,
    KEPT_HAS_LENGTH = 4,
    KEPT_CLOSES = 8,
    KEPT_IS_HTTP_1_1 = 16,
};

struct kept_response {
    struct request_key key;
    struct host_name host;
    uint16_t port;
    uint8_t flags;
    uint64_t length;      /* as Content-Length had it */
    struct span head;     /* the status line and the fields, without those about framing */
    struct span trailers; /* whole lines */
    struct span pieces;   /* the u64 offset of each one's frame */
};

void recording_put_header(struct buf *out, const char *owner);
void recording_put_frame(struct buf *out, enum frame_kind kind, struct span payload);
/* A whole frame. */
void recording_put_response(struct buf *out, const struct kept_response *response);

struct recording_header {
    char owner[RECORDING_OWNER_MAX + 1];
    uint64_t length;
};

/* The error is ERR_UNSUPPORTED for another version, and ERR_NOT_FOUND for what is no recording. */
int recording_read_header(int fd, struct recording_header *out_header, struct err *err);

/* These fail with ERR_NOT_FOUND where the file is cut or damaged. Both replace `payload`. */

int recording_read_piece(int fd, uint64_t offset, struct buf *payload, struct err *err);
/* The spans point into `payload`. */
int recording_read_response(int fd, uint64_t offset, struct buf *payload,
                            struct kept_response *out_response, struct err *err);

/*
 * Visits the responses from `*offset` on, as far as the frames are whole, and leaves `*offset` at
 * the end of the last. It reads no pieces.
 */
typedef int recording_visit(const struct kept_response *response, uint64_t offset, void *context,
                            struct err *err);
int recording_scan(int fd, uint64_t *offset, recording_visit *visit, void *context,
                   struct err *err);
