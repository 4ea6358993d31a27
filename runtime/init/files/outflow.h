/* What a transfer sends. Small parts are gathered, and large files go without a copy. */
#pragma once

#include "runtime/base/fd.h"

/* Start with `{.fd = ...}`. */
struct outflow {
    int fd; /* borrowed */
    struct buf pending;
    uint64_t file_bytes; /* that outflow_copy() has sent in all */
};

void outflow_free(struct outflow *outflow);
#define OWNED_OUTFLOW CLEANUP(outflow_free) struct outflow

/* Sends `pending`, to which anyone may append: all of it, or only once it is worth a write. */
int outflow_flush(struct outflow *outflow, struct err *err);
int outflow_flush_if_full(struct outflow *outflow, struct err *err);

int outflow_pad(struct outflow *outflow, uint64_t length, struct err *err);

/* Sends `length` bytes from the file's position on, or fewer if it ends. `path` is for errors. */
int outflow_copy(struct outflow *outflow, int fd, const char *path, uint64_t length,
                 uint64_t *out_copied, struct err *err);
