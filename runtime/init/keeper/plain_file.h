/* Reading a file that a job may have replaced with a FIFO, a device or something huge. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

/* Appends the contents, and never waits for them. A file that doesn't exist reads as empty. */
int plain_file_read(const char *path, size_t max_bytes, struct buf *out, struct err *err);
