/*
 * The websocket protocol as bytes in and bytes out, by way of libwebsockets. No call here waits or
 * touches the network, and all that it causes is in the buffers when it returns.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/websocket/masking.h"

/* The most that one frame of ours carries. */
#define CODEC_FRAME_BYTES (64 * KIB)

enum codec_frame {
    CODEC_TEXT,
    CODEC_BINARY,
    CODEC_CONTINUATION,
    CODEC_PING,
};

/* Start with a zeroed one. It must not move. */
struct codec {
    struct buf output; /* for the peer. The owner takes from it. */
    struct buf pieces; /* from the peer, for codec_next_piece(). The owner empties it. */
    bool is_open;      /* the handshake has succeeded */
    bool is_closing;   /* a close frame is out, so no message may follow */
    bool has_ended;    /* nothing more comes in or goes out */

    /* The rest is codec.c's own. */
    struct lws *lws;
    int fd;
    bool has_fd;
    struct masking masking;
    const struct codec_order *order;
};

/* Once, before the process is confined and after its limit of descriptors is set. */
int codec_open(struct err *err);

/* `key` is the client's Sec-WebSocket-Key. `protocol` may be NULL. The output is the 101. */
int codec_start_server(struct codec *codec, struct span key, const char *protocol, struct err *err);
/* The output is the request. Feed it the response. */
int codec_start_client(struct codec *codec, const char *host, const char *path,
                       const char *protocol, struct err *err);
void codec_free(struct codec *codec);

/* Answers pings and close frames, and closes on a fault, such as text that is not UTF-8. */
void codec_feed(struct codec *codec, struct span input);

/* What the frame that the peer is in the middle of has announced, and not yet brought. */
uint64_t codec_awaited_bytes(const struct codec *codec);

struct codec_piece {
    struct span bytes;
    bool is_last; /* of its message */
};

/* Takes the first piece off `pieces`, which starts as the codec's. */
bool codec_next_piece(struct span *pieces, struct codec_piece *out_piece);

/* These do nothing once it is closing. */
void codec_put_frame(struct codec *codec, enum codec_frame kind, struct span bytes, bool is_last);
void codec_put_close(struct codec *codec, unsigned code, const char *reason);
