/*
 * A run, as a trace tells it: what was done, in the order in which it began, and what came of it.
 * The recorded run and its replay are both read into one. Any event may be a stranger's work.
 */
#pragma once

#include "runtime/json/json.h"

/* Calls are timed in whole milliseconds, so moments that are nearer than this have no order. */
#define RUN_SLACK_US 2000
#define RUN_NO_STEP (-1)

enum action_kind {
    ACTION_STEP,       /* a call that has a number */
    ACTION_CHECKPOINT, /* a step that no call made: what processes changed between two */
    ACTION_OTHER,      /* a call without a number, or a change of state */
};

struct action {
    enum action_kind kind;
    int64_t step; /* its own, or else the latest */
    size_t position;
    const char *tool; /* "" unless it is a call */
    json_t *event;
    int64_t began_us;
    int64_t ended_us;

    /* What its replay found. */
    int64_t replay_step; /* RUN_NO_STEP unless it is a step that was rerun */
    json_t *outcome;     /* the rerun call's {result} or {error} */
    json_t *differences; /* objects with `what`; or NULL */
    const char *doubt;   /* why some of it could not be compared; or NULL */
};

/* Start with a zeroed one. */
struct run {
    json_t *created;
    json_t *cloned;
    json_t *exits;    /* `exit` events, by process */
    json_t *listings; /* `changes` events and the `dropped` ones in their place, by rising step */
    struct action *actions;
    size_t count;
    size_t capacity;
    size_t values;
    bool is_deleted;
    const char *gap; /* why it ends early. Nothing after that is taken. */
};

void run_free(struct run *run);
#define OWNED_RUN CLEANUP(run_free) struct run

/* Takes one line of an export. One that is no event is a gap. */
int run_add_line(struct run *run, struct span line, struct err *err);
int run_add_event(struct run *run, json_t *event, struct err *err);
/* After the last event: checks that the run has a beginning, and puts its actions in order. */
int run_finish(struct run *run, struct err *err);

/* Microseconds since the epoch; 0 if it has no valid time. */
int64_t event_time_us(const json_t *event);
/* The first of the steps that a listing covers. */
int64_t listing_first_step(const json_t *listing);

static inline bool text_is(const char *text, const char *wanted)
{
    return text && strcmp(text, wanted) == 0;
}

static inline json_t *action_arguments(const struct action *action)
{
    return json_object_get(action->event, "arguments");
}

static inline json_t *action_result(const struct action *action)
{
    return json_object_get(action->event, "result");
}

/* The command that it started, by its id in the recorded run; or NULL. */
static inline const char *action_process(const struct action *action)
{
    return text_is(action->tool, "exec") ? json_get_string(action_result(action), "process") : NULL;
}

/* Whether the member at `path`, such as "result.stdout", was cut, or anything inside it. */
bool event_is_cut(const json_t *event, const char *path);
/* Whether that member is not as it was: cut, or with a secret hidden in it. */
bool event_has_lost(const json_t *event, const char *key);
