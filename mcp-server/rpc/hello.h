/* How a connection begins and ends, for a daemon and a front alike: see docs/local-socket.md. */
#pragma once

#include "mcp-server/rpc/budget.h"
#include "runtime/json/json.h"
#include "runtime/loop/stream.h"

/* Start with the first two. It must not move. */
struct hello_reader {
    struct buf *early; /* gets what follows the hello */
    bool *has_ended;   /* is set once the client sends no more */

    struct stream *stream;
    struct claim claim; /* for the hello's bytes. Give it an account once the client is known. */
    bool lacks_room;
    struct fiber_queue changed;
};

/* Takes `fd`, and makes the stream. */
int hello_listen(struct hello_reader *reader, int fd, struct err *err);
/* On a fiber. It leaves the stream paused. */
int hello_read(struct hello_reader *reader, json_t **out_hello, struct err *err);
/* Sends a line. Takes `object`. */
void hello_send(struct stream *stream, json_t *object);

/* After a service has set the stream's events: pauses it, and has it report to the reader again. */
void hello_take_back(struct hello_reader *reader);
/* On a fiber: delivers what is queued, and frees all. Also after hello_listen() has failed. */
void hello_part(struct hello_reader *reader);
