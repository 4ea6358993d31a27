/* Carries a link's messages, in the frames of the stream "workspace". */
#pragma once

#include "integrations/cli/daemon.h"
#include "integrations/cli/frames.h"
#include "runtime/sync/protocol.h"

/* Start with `{.connection.fd = -1}`. After a failure, every call fails in the same way. */
struct link_stream {
    struct connection connection;
    struct buf queued; /* messages, which anyone may append to */

    struct frames frames;
    struct buf messages; /* what has come of the job's output */
    size_t taken_bytes;  /* of that */
    json_t *end;
    struct err *failure;
};

void link_stream_free(struct link_stream *stream);

/* Sends `queued`, if that is enough to be worth it. */
int link_stream_send_some(struct link_stream *stream, struct err *err);
/* Sends all, and waits for a message. That holds until the next call. */
int link_stream_receive(struct link_stream *stream, struct wire *out_message, struct err *err);
/* Sends all and then the last frame, and waits for the daemon's. */
int link_stream_finish(struct link_stream *stream, const json_t *last, struct err *err);

/* These always fail. The first is for an error that leaves the stream in the middle of something.
 */
int link_stream_break(struct link_stream *stream, const struct err *err);
int link_stream_garbled(struct link_stream *stream, struct err *err);
