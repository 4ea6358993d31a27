/*
 * Writes to stdout or stderr without waiting for their reader. We share their flags with other
 * processes, so O_NONBLOCK is not ours to set.
 */
#pragma once

#include <sys/types.h>

#include "runtime/base/buf.h"

struct outlet {
    int fd; /* to poll */
    enum {
        OUTLET_DIRECT,  /* a file, or a pipe that we have opened afresh */
        OUTLET_SOCKET,  /* which takes a flag for each write */
        OUTLET_POLLING, /* anything else: small writes, each after a poll */
    } kind;
};

/* It lasts as long as the process. */
struct outlet outlet_open(int fd);

/* How much was written, which may be nothing; or -1 with errno set. */
ssize_t outlet_write(const struct outlet *outlet, struct span data);
