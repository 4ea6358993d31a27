/*
 * A websocket, from either side, for fibers. One may receive while others send.
 *
 * Each side pings the other every 15 s, and drops a peer that it has listened to for 45 s without
 * hearing a byte. Nothing is held beyond a frame or two in each direction.
 */
#pragma once

#include "runtime/http/http.h"
#include "runtime/websocket/codec.h"

#define WEBSOCKET_MESSAGE_MAX (32 * MIB)

enum websocket_code {
    WEBSOCKET_NORMAL = 1000,
    WEBSOCKET_POLICY = 1008,
    WEBSOCKET_TOO_BIG = 1009,
    WEBSOCKET_FAILED = 1011,
    WEBSOCKET_TRY_AGAIN = 1013,
};

struct websocket;

struct websocket_options {
    struct http_reader *reader; /* borrowed, with its channel */
    const char *protocol;       /* "mcp" or "paddock". NULL if the client offered none. */
    int64_t stall_ms;           /* how long the peer may take none of our output, or 0 for ever */
    /* Optional, and can't wait: called once, as soon as no more can be sent. */
    void (*on_closing)(void *context);
    void *context;
};

/* After codec_open(). Sends the 101. After a failure nothing has been sent. */
int websocket_accept(const struct websocket_options *options, struct span key,
                     struct websocket **out_websocket, struct err *err);

/*
 * After codec_open(). `fields` are whole lines for the request. After a failure, the reader's head
 * has the status if there was a response, and its body is unread.
 */
int websocket_connect(const struct websocket_options *options, const char *host, const char *path,
                      const char *fields, struct websocket **out_websocket, struct err *err);

/*
 * Waits for the next piece of a message, which holds until the next call. Returns false once either
 * side has closed, or the connection is lost. A message over the limit closes it.
 */
bool websocket_receive(struct websocket *websocket, struct codec_piece *out_piece);

/* The websocket is closed if the time comes. FIBER_FOREVER lifts that. */
void websocket_set_deadline(struct websocket *websocket, int64_t deadline_ms);

/* One message of any size. It waits for room, and returns false if no more can be sent. */
bool websocket_send(struct websocket *websocket, enum codec_frame kind, struct span message);

/* Can't wait. The close frame follows what was sent. Only the first call counts. */
void websocket_close(struct websocket *websocket, enum websocket_code code, const char *reason);

/*
 * No other fiber may be using it. Closes it if need be, and stays until the peer has all that was
 * sent, within the limits above. The channel is of no use afterwards. Accepts a NULL one.
 */
void websocket_free(struct websocket **websocket);
