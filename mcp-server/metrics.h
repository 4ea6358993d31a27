/* What the daemon counts, in Prometheus's text format. */
#pragma once

#include "runtime/base/buf.h"

struct runtime;

/* `tool` lives as long as the program. */
void metrics_count_call(const char *tool, bool failed, int64_t duration_us);

/* With an `owner`, only what is that owner's. */
void metrics_put(struct buf *out, const struct runtime *runtime, const char *owner);
