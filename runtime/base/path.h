/* Paths as text. Nothing here looks at a file, so links are the caller's concern. */
#pragma once

#include "runtime/base/buf.h"

/* Whether `path` is `folder`, or lies below it. Neither ends in a slash, so the root is "". */
bool path_is_within(const char *path, const char *folder);

/* Appends `path` as it is, after `folder` and a slash unless it is absolute. */
void path_join(struct buf *out, const char *folder, const char *path);

/*
 * Appends "/PART" for each part of `parts`, but for empty ones and ".". For "..", it takes the last
 * part off `path`, if that has one.
 */
void path_append(struct buf *path, struct span parts);
/* The same into an empty `out`. A relative `path` starts at `folder`, which is clean already. */
void path_clean(struct buf *out, const char *folder, const char *path);
