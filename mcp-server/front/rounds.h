/* Does one thing on each runner that is up, on all at once. */
#pragma once

#include "mcp-server/front/runners.h"

struct round_part {
    struct round *round;
    struct runner *runner;
    json_t *answer; /* NULL if it failed */
    json_t *note;
    struct err failure;
};

/* Sets the part's answer, and perhaps its note. */
typedef int round_task(struct round_part *part, struct err *err);

/* Start with `{.task = ..., .context = ...}`. */
struct round {
    round_task *task;
    void *context;
    struct round_part *parts;
    size_t count;
    struct buf absent; /* the names of those that are down or have failed, with commas between */

    size_t open_count;
    struct fiber_queue done;
};

/* On a fiber. It fails if no part has an answer. */
int round_run(struct round *round, struct err *err);
void round_free(struct round *round);
#define OWNED_ROUND CLEANUP(round_free) struct round
