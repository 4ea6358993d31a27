/*
 * The count of a holder is the cost of all the inodes in its frozen trees, each once, whether or
 * not other holders have them too. It is kept in a file, which is removed while the trees change.
 * But for folders_count_read(), the caller holds the holder's lock.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* False if it is missing or damaged. */
bool folders_count_read(int holder_fd, uint64_t *out_bytes);
void folders_count_forget(int holder_fd);
/* A failure leaves it missing. */
void folders_count_write(int holder_fd, uint64_t bytes);

/* These walk trees. `serials` are all the holder's, as uint32_t. */

int folders_count_all(int holder_fd, struct span serials, uint64_t *out_bytes, struct err *err);
/* What the count would lose with one tree. */
int folders_count_own(int holder_fd, struct span serials, uint32_t serial, uint64_t *out_bytes,
                      struct err *err);
