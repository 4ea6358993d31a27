/* The pipes or the terminal between init and a job. */
#pragma once

#include "runtime/init/protocol.h"
#include "runtime/init/tape.h"

/* It owns each descriptor. Those of init don't block, and are -1 where the job has no such pipe. */
struct channels {
    int input_fd;
    int output_fds[STREAM_COUNT];
    int job_fds[3];
};

/* The caller closes `out_channels`, also if this fails. */
int channels_open(const struct init_start *start, struct channels *out_channels, struct err *err);
void channels_close(struct channels *channels);

/* On either end of a terminal. 0 keeps that measure. Returns -1 with errno set. */
int channels_resize(int terminal_fd, uint32_t rows, uint32_t columns);
