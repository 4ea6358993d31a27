/*
 * Keeps a replay in step with its commands. No call is made before what had happened by then in the
 * recorded run has happened again: a command's end, or the output that was read. A wait that runs
 * out is no failure, since the comparison will show what it was for.
 */
#pragma once

#include "integrations/cli/replay/replay.h"

struct pace {
    struct replay *replay;
    json_t *commands;    /* by recorded id: {process, action, cursor}, with the replay's id */
    json_t *running;     /* the set of recorded ids whose end hasn't been waited for */
    int64_t recorded_us; /* the latest moment of the recorded run that the replay has reached */
    int64_t reached_ms;  /* when it did */
};

void pace_free(struct pace *pace);

/* How long to wait for what took this long in the recorded run. */
double pace_patience_seconds(int64_t recorded_us);

/* Around each action. */
int pace_before(struct pace *pace, const struct action *action, struct err *err);
void pace_after(struct pace *pace, const struct action *action);
/* Waits for the commands that ended after the last action. */
int pace_finish(struct pace *pace, struct err *err);

/* After an exec was rerun. */
int pace_add_command(struct pace *pace, struct action *action, struct err *err);
/* The replay's id for a recorded process, or NULL. */
json_t *pace_process(const struct pace *pace, const char *recorded);
/* For a process_read, or an exec that returned early: waits for the output that it gave. */
int pace_read(struct pace *pace, const struct action *action, struct err *err);
