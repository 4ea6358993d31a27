/*
 * `paddock trace replay`. It is a client like any other: it makes a sandbox, makes the recorded
 * calls again, and then compares that sandbox's trace with the recorded one.
 *
 * The recorded run is untrusted. Only the tools that rerun.c names are called for it, always in
 * the new sandbox, and nothing in it is ever a path on this machine.
 */
#pragma once

#include "integrations/cli/daemon.h"
#include "integrations/cli/replay/compare.h"
#include "runtime/base/id.h"

struct replay_options {
    const struct daemon *daemon;
    const char *policy;
    bool keeps;
    bool is_live; /* use the network even if there is a recording */
    bool as_json;
};

struct replay {
    struct replay_options options;
    int cancel_fd;
    struct run recorded;
    struct run replayed;
    json_t *cursor; /* in the new sandbox's trace */

    struct sandbox_id sandbox; /* "" until it exists */
    json_t *scratch_volumes;   /* names */
    int64_t first_step;        /* of the new sandbox, which stands for the recorded step 0 */
    const char *network;       /* playback, live or none; NULL if it never began */
    json_t *warnings;
    json_t *stopped; /* why the rest was not rerun; or NULL */
};

/* replay.c. `subject` is a sandbox or a file. Returns the exit code, or -1. */
int replay_main(const struct replay_options *options, const char *subject, struct err *err);

/* Takes `arguments` over. `out_result` may be NULL. The second names the new sandbox in them. */
int replay_call(const struct replay *replay, const char *tool, json_t *arguments,
                json_t **out_result, struct err *err);
int replay_call_inside(const struct replay *replay, const char *tool, json_t *arguments,
                       json_t **out_result, struct err *err);
void replay_warn(struct replay *replay, const char *format, ...) PRINTF_LIKE(2, 3);
/* Brings `replayed` up to date, which waits until the last step's changes are listed. */
int replay_read_own_trace(struct replay *replay, struct err *err);

/* start.c */

int replay_start(struct replay *replay, struct err *err);
/* Deletes what that made, however far it got. */
int replay_clean_up(struct replay *replay, struct err *err);
/* NAME:VERSION of the snapshot that `name` meant at the time of `event`, as a new string. */
int replay_find_snapshot(struct replay *replay, const char *name, const json_t *event,
                         json_t **out_label, struct err *err);
/* A new object with those of `keys`, which end with NULL, that `object` has. */
json_t *replay_pick(const json_t *object, const char *const *keys);

/* rerun.c. A failure says why the rest can't be rerun. */
int replay_rerun(struct replay *replay, struct err *err);

/* report.c. docs/trace.md describes the report. */
json_t *replay_report(const struct replay *replay);
void replay_print(const json_t *report);
