/* Files in memory that can't change: how settings and keys reach a program that can open no file.
 */
#pragma once

#include "runtime/base/buf.h"

/* These return -1 with errno set. */

/* Returns a descriptor that is at the file's start. `name` only shows in /proc. */
int sealed_make(const char *name, struct span data);
/*
 * Appends the whole file. It reads by offset, so processes can share the descriptor. More than
 * `max_bytes` is EFBIG.
 */
int sealed_read(int fd, size_t max_bytes, struct buf *out);
