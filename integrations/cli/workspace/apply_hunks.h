/* The hunks of a unified diff between two texts, which may be hostile. */
#pragma once

#include "runtime/base/buf.h"

/* Appends them, with three lines of context. If memory runs out, `out` has failed. */
void hunks_append(struct buf *out, struct span old, struct span new);
