/* A connection that goes on in frames: a file's bytes one way, bytes or progress the other. */
#pragma once

#include "integrations/cli/frames.h"
#include "integrations/cli/meter.h"
#include "runtime/json/json.h"

/* In place of a descriptor: what comes is untrusted text, and is shown on stderr by lines. */
#define PUMP_SHOW (-1)
/* The same, but each line takes the place of the last, and only a terminal gets them. */
#define PUMP_STATUS (-2)

/* Start with `{.daemon_fd = ..., .input_fd = ...}`. */
struct pump {
    int daemon_fd;
    int input_fd;         /* all of it is sent; -1 if there is none, and once it has ended */
    const char *label;    /* for a progress bar of the input, or else of what comes; or NULL */
    uint64_t total_bytes; /* of that. For an input that is a plain file, it is found out. */

    json_t *end; /* the last frame, once it has come */

    bool has_sent;
    uint64_t done_bytes;
    struct meter meter;
    struct buf sending;
    struct frames frames;
};

void pump_free(struct pump *pump);
#define OWNED_PUMP CLEANUP(pump_free) struct pump

/*
 * Waits for the next bytes, which hold until the next call. They are none only once the last frame
 * has come. If that has an "error", so do we.
 */
int pump_next(struct pump *pump, struct span *out_bytes, struct err *err);
/* The same without waiting, for an owner that polls `daemon_fd`: they are none until more come. */
int pump_next_ready(struct pump *pump, struct span *out_bytes, struct err *err);

/* Writes all that comes to `output_fd`. */
int pump_finish(struct pump *pump, int output_fd, struct err *err);

/* All in one, without a bar of bytes. Gives the last frame. */
int pump_run(int daemon_fd, int input_fd, int output_fd, json_t **out_end, struct err *err);
