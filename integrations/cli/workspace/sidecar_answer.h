/* What the sidecar does for each of the daemon's asks: see docs/local-socket.md. */
#pragma once

#include "integrations/cli/workspace/sidecar.h"

/* Answers each line from `fd` with one, until the end of its input. */
int answer_asks(const struct sidecar_options *options, int fd, struct err *err);
