/*
 * A file in memory that the launcher keeps open, in which a program finds its settings, and leaves
 * newer ones for its successor. A crash leaves the old or the new ones whole.
 */
#pragma once

#include "runtime/base/buf.h"

/* These return -1 with errno set. */

/* Returns a descriptor that stays open across exec. `name` only shows in /proc. */
int handover_make(const char *name, struct span text);
int handover_replace(int fd, struct span text);
/* Appends the present text. */
int handover_read(int fd, struct buf *out);
