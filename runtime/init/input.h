/* A job's input: the queue in front of its pipe or terminal, and how much each writer has given. */
#pragma once

#include "runtime/init/protocol.h"
#include "runtime/init/tape.h"
#include "runtime/pid1/events.h"

struct input {
    struct watch watch;
    bool terminal;
    bool mid_line;
    const char *refusal; /* NULL while it is open; then why it takes no more */
    struct tape queue;
    uint64_t queue_max;           /* INIT_INPUT_MAX at first. With 0, writers wait for the pipe. */
    uint64_t fed;                 /* the queue's cursor */
    struct input_writer *writers; /* the latest, or NULL */
};

/* Takes `fd`. With -1, it is closed from the start. */
void input_open(struct input *input, struct spool *spool, int fd, bool terminal);
void input_free(struct input *input);

/*
 * Takes as much as there is room for, skipping what `write->request` has given before.
 * `out_taken_bytes` is how much of its data is now taken, by this call or an earlier one.
 */
int input_write(struct input *input, const struct init_write *write, size_t *out_taken_bytes,
                struct err *err);

/* The job has ended: drops the queue. Repeats of earlier writes still succeed. */
void input_end(struct input *input);
