/* Carries bytes between a client and a runner, unread. These run on fibers, until the runner ends.
 */
#pragma once

#include "mcp-server/front/line.h"
#include "runtime/loop/stream.h"

/* It takes what is in `early`, and sets the stream's events. The last bytes may still be queued. */
void pump_stream(struct line *line, struct stream *stream, struct buf *early, bool has_ended);
/* Takes `fd`, and closes it when all is delivered. */
void pump_socket(struct line *line, int fd);
