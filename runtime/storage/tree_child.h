/*
 * Runs work on a hostile folder in a confined child. The work must be safe by itself; confinement
 * is a second fence, so each part of it is used where it can be had and none is required.
 */
#pragma once

#include <stdbool.h>

#include "runtime/base/err.h"

#define TREE_JOB_FDS_MAX 4

struct tree_result {
    uint64_t bytes;
    bool made;
};

struct tree_job {
    /* In the child, `fds[i]` is descriptor number `i`, and there is no other. */
    int (*run)(const void *context, struct tree_result *result, struct err *err);
    const void *context;
    /* The first becomes the child's root. The others may be -1. */
    int fds[TREE_JOB_FDS_MAX];
    size_t fd_count;
    /* Keeps the rights to give a file any owner and any attribute. */
    bool copies;
    /* A sandbox that keeps ahead of the work must not hold it for ever. 0 is no limit. */
    unsigned cpu_seconds;
};

int tree_child_run(const struct tree_job *job, struct tree_result *out_result, struct err *err);
