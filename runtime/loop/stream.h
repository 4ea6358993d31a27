/* A socket on the loop: it reports what comes in, and queues what can't go out at once. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/loop/fiber.h"

struct stream;

/* These are called from the loop, never from inside a stream_*() function. They can't wait. */
struct stream_events {
    void (*data)(void *context, struct span data);
    /* Once: the peer sends no more. With `broken`, it can't be written to either. */
    void (*end)(void *context, bool broken);
    void (*drained)(void *context); /* optional: all that was queued is out, or lost */
};

/* Takes `fd`, also on failure. */
int stream_new(int fd, const struct stream_events *events, void *context,
               struct stream **out_stream, struct err *err);
/* Closes the socket and drops what is queued. No event follows. Accepts NULL. */
void stream_free(struct stream *stream);

void stream_set_events(struct stream *stream, const struct stream_events *events, void *context);
/* As an event: takes a descriptor, before the data that it came with. -1 if we had no room for it.
 */
void stream_on_descriptor(struct stream *stream, void (*take)(void *context, int fd));

/* A write that fails breaks the stream, and later ones are dropped. */
void stream_write(struct stream *stream, struct span data);
/* Sends a few bytes and a descriptor, only if they can go at once. Returns -1 with errno set. */
int stream_pass(struct stream *stream, struct span data, int fd);
size_t stream_queued_bytes(const struct stream *stream);
bool stream_is_broken(const struct stream *stream);

/* With nothing queued: says that no more will be written. Safe to repeat. */
void stream_finish(struct stream *stream);
/* Breaks it, as a peer would by going away. */
void stream_break(struct stream *stream);

/* While it is paused no data is read, but a peer that closes its socket is still noticed. */
void stream_pause(struct stream *stream, bool paused);
