/* Making the recorded calls again, with the replay's own process ids and step numbers. */
#include <errno.h>
#include <inttypes.h>

#include "integrations/cli/replay/pace.h"
#include "runtime/base/clock.h"

/* No command has this id, so a call that named a wrong one fails as it did. */
#define NO_PROCESS "none"

typedef int rerunner(struct pace *pace, struct action *action, struct err *err);

static int find_latest_step(const struct replay *replay, int64_t *out_step, struct err *err)
{
    OWNED_JSON *info = NULL;
    if (replay_call_inside(replay, "sandbox_info", json_object(), &info, err) < 0)
        return -1;
    *out_step = json_get_integer(info, "step");
    return 0;
}

/* Takes `arguments` over. A call that fails has an outcome too, unless the failure is ours. */
static int call_again(struct replay *replay, struct action *action, json_t *arguments,
                      struct err *err)
{
    json_t *result = NULL;
    int64_t step = 0;
    if (replay_call_inside(replay, action->tool, arguments, &result, err) == 0) {
        step = json_get_integer(result, "step");
        action->outcome = json_pack("{s:o}", "result", result);
        /* The trace has the output, and a long run's would add up. */
        json_object_del(json_object_get(action->outcome, "result"), "stdout");
        json_object_del(json_object_get(action->outcome, "result"), "stderr");
    } else {
        if (err->errnum == ECANCELED || err->code == ERR_UNAVAILABLE || err->code == ERR_INTERNAL)
            return -1;
        action->outcome = json_pack("{s:o}", "error", json_from_err(err));
        if (find_latest_step(replay, &step, err) < 0)
            return -1;
    }
    if (!action->outcome)
        return err_no_memory(err);
    action->replay_step = step;
    return 0;
}

static int rerun_plain_call(struct pace *pace, struct action *action, struct err *err)
{
    return call_again(pace->replay, action, json_copy(action_arguments(action)), err);
}

static int rerun_process_call(struct pace *pace, struct action *action, struct err *err)
{
    OWNED_JSON *arguments = json_copy(action_arguments(action));
    json_t *process = pace_process(pace, json_get_string(arguments, "process"));
    if (json_object_set_new(arguments, "process", json_incref(process) ?: json_string(NO_PROCESS)) <
        0)
        return err_no_memory(err);
    return call_again(pace->replay, action, TAKE(arguments), err);
}

/* A command that the next call overlapped may be waiting for that call. */
static double choose_wait(const struct run *run, const struct action *action)
{
    int64_t ended_us = action->ended_us;
    bool has_ended = !json_member_is(action_result(action), "status", "running");
    if (json_get_bool(action->event, "stream")) {
        const json_t *end = json_object_get(run->exits, action_process(action) ?: "");
        has_ended = run_end_of(run, action_process(action)) != NULL;
        ended_us = MAX(event_time_us(end), ended_us);
    }

    const struct action *next = action + 1;
    if (next < run->actions + run->count && next->began_us + RUN_SLACK_US < ended_us) {
        ended_us = next->began_us;
        has_ended = false;
    }
    if (has_ended)
        return pace_patience_seconds(ended_us - action->began_us);
    if (json_get_bool(action_arguments(action), "background") &&
        json_get_number(action_arguments(action), "wait_seconds") <= 0)
        return 0;
    return MIN((double)MAX(ended_us - action->began_us, 0) / 1e6, pace_patience_seconds(INT64_MAX));
}

static int rerun_exec(struct pace *pace, struct action *action, struct err *err)
{
    const struct run *run = &pace->replay->recorded;
    const json_t *end = json_object_get(run->exits, action_process(action) ?: "");
    if (json_get_integer(end, "input_bytes") > 0)
        return err_set(err, ERR_NOT_FOUND, "Its input was a stream, which the trace doesn't keep.");

    OWNED_JSON *arguments = json_copy(action_arguments(action));
    if (json_object_set_new(arguments, "wait_seconds", json_real(choose_wait(run, action))) < 0)
        return err_no_memory(err);
    if (call_again(pace->replay, action, TAKE(arguments), err) < 0 ||
        pace_add_command(pace, action, err) < 0)
        return -1;
    return pace_read(pace, action, err);
}

static int rerun_cell(struct pace *pace, struct action *action, struct err *err)
{
    OWNED_JSON *arguments = json_copy(action_arguments(action));
    double wait_seconds = choose_wait(&pace->replay->recorded, action);
    /* It was refused for a wait that ran out. */
    if (json_member_is(json_object_get(action->event, "error"), "code", "conflict"))
        wait_seconds = 0;
    if (json_object_set_new(arguments, "wait_seconds", json_real(wait_seconds)) < 0)
        return err_no_memory(err);

    const char *call = json_get_string(arguments, "call");
    for (const struct action *other = pace->replay->recorded.actions; call && other < action;
         other++) {
        json_t *own = json_object_get(json_object_get(other->outcome, "result"), "call");
        if (!json_member_is(action_result(other), "call", call))
            continue;
        /* This time the first call has had the answer, so any call that is a step will do. */
        if (!own)
            return call_again(pace->replay, action, json_object(), err);
        if (json_object_set(arguments, "call", own) < 0)
            return err_no_memory(err);
        break;
    }
    return call_again(pace->replay, action, TAKE(arguments), err);
}

/* The step of the replay that has the files of a recorded one, or RUN_NO_STEP. */
static int64_t map_step(const struct replay *replay, int64_t step)
{
    if (step == 0)
        return replay->first_step;
    for (size_t i = 0; i < replay->recorded.count; i++) {
        const struct action *action = &replay->recorded.actions[i];
        if (action->kind == ACTION_OTHER || action->step < step)
            continue;
        /* A step that no call made is in the trace only if it has a list of changes of its own. */
        if (action->replay_step == RUN_NO_STEP)
            break;
        return action->replay_step - (action->step > step);
    }
    return RUN_NO_STEP;
}

/* The latest snapshot of that name that the run itself had made by then. The replay made none. */
static const struct action *find_own_snapshot(const struct run *run, const struct action *action,
                                              const char *name)
{
    while (action-- > run->actions)
        if (text_is(action->tool, "snapshot_create") &&
            (json_member_is(action_result(action), "snapshot", name) ||
             json_member_is(action_result(action), "name", name)))
            return action;
    return NULL;
}

static int rerun_rollback(struct pace *pace, struct action *action, struct err *err)
{
    struct replay *replay = pace->replay;
    const char *name = json_get_string(action_arguments(action), "snapshot");
    const struct action *maker = name ? find_own_snapshot(&replay->recorded, action, name) : NULL;
    json_t *arguments;
    if (name && !maker) {
        json_t *label;
        if (replay_find_snapshot(replay, name, action->event, &label, err) < 0)
            return -1;
        arguments = json_pack("{s:o}", "snapshot", label);
    } else {
        int64_t step = map_step(replay, maker ? maker->step
                                              : json_get_integer(action_arguments(action), "step"));
        if (step == RUN_NO_STEP && find_latest_step(replay, &step, err) < 0)
            return -1;
        arguments = json_pack("{s:I}", "step", (json_int_t)step);
    }

    json_t *result;
    if (replay_call_inside(replay, "sandbox_rollback", arguments, &result, err) < 0)
        return -1;
    action->replay_step = json_get_integer(result, "step");
    action->outcome = json_pack("{s:o}", "result", result);
    return action->outcome ? 0 : err_no_memory(err);
}

/* A diff takes a checkpoint of what processes have changed, which then is a step. */
static int rerun_checkpoint(struct pace *pace, struct action *action, struct err *err)
{
    int64_t step;
    if (find_latest_step(pace->replay, &step, err) < 0)
        return -1;
    json_t *arguments =
        json_pack("{s:o, s:i}", "since", json_sprintf("%" PRId64, step), "max_bytes", 1);
    if (replay_call_inside(pace->replay, "sandbox_diff", arguments, NULL, err) < 0 &&
        err->code != ERR_NOT_FOUND)
        return -1;
    return find_latest_step(pace->replay, &action->replay_step, err);
}

static int rerun_update(struct pace *pace, struct action *action, struct err *err)
{
    static const char *const keys[] = {"cpus", "memory_mb", "disk_mb", "pids",
                                       "undo", "allow",     "secrets", NULL};
    OWNED_JSON *arguments = replay_pick(action_arguments(action), keys);
    if (arguments && json_object_size(arguments) == 0)
        return 0;
    return replay_call_inside(pace->replay, "sandbox_update", TAKE(arguments), NULL, err);
}

/* For a call to sandbox_control, and for a new state, which a timer or a restart may have caused.
 */
static int rerun_control(struct pace *pace, struct action *action, struct err *err)
{
    const char *state = json_get_string(action_result(action) ?: action->event, "state");
    const char *verb = text_is(state, "started")                                 ? "start"
                       : text_is(state, "paused")                                ? "pause"
                       : text_is(state, "stopped") || text_is(state, "archived") ? "stop"
                                                                                 : NULL;
    if (!verb)
        return 0;
    return replay_call_inside(pace->replay, "sandbox_control", json_pack("{s:s}", "action", verb),
                              NULL, err);
}

static int rerun_read(struct pace *pace, struct action *action, struct err *err)
{
    return pace_read(pace, action, err);
}

/* This is all that a trace can make a replay do. */
static const struct {
    enum action_kind kind;
    const char *tool;
    rerunner *rerun;
} rerunners[] = {
    {ACTION_STEP, "exec", rerun_exec},
    {ACTION_STEP, "process_write", rerun_process_call},
    {ACTION_STEP, "process_kill", rerun_process_call},
    {ACTION_STEP, "code_run", rerun_cell},
    {ACTION_STEP, "service_call", rerun_cell},
    {ACTION_STEP, "desktop", rerun_plain_call},
    {ACTION_STEP, "file_write", rerun_plain_call},
    {ACTION_STEP, "file_edit", rerun_plain_call},
    {ACTION_STEP, "sandbox_rollback", rerun_rollback},
    {ACTION_CHECKPOINT, "", rerun_checkpoint},
    {ACTION_OTHER, "process_read", rerun_read},
    {ACTION_OTHER, "sandbox_update", rerun_update},
    {ACTION_OTHER, "sandbox_control", rerun_control},
    {ACTION_OTHER, "", rerun_control},
    {ACTION_OTHER, "snapshot_create", NULL},
};

static int check_whole(const struct action *action, struct err *err)
{
    const json_t *error = json_object_get(action->event, "error");
    if (text_is(action->tool, "upload"))
        return err_set(err, ERR_NOT_FOUND, "The trace doesn't keep an upload's bytes.");
    if (!json_get_bool(action->event, "changing") && action->kind != ACTION_STEP)
        return 0;
    if (!json_is_object(action_arguments(action)) || event_has_lost(action->event, "arguments"))
        return err_set(err, ERR_NOT_FOUND,
                       "Its arguments are not whole in the trace: they were too long, or held a "
                       "secret.");
    if (json_member_is(error, "code", "unavailable") || json_member_is(error, "code", "internal"))
        return err_set(err, ERR_UNAVAILABLE, "It broke off in the recorded run: %.500s",
                       json_get_string(error, "message") ?: "");
    return 0;
}

static int rerun_action(struct pace *pace, struct action *action, struct err *err)
{
    if (check_whole(action, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(rerunners); i++) {
        if (rerunners[i].kind != action->kind || strcmp(rerunners[i].tool, action->tool) != 0)
            continue;
        if (!rerunners[i].rerun)
            return 0;
        if (pace_before(pace, action, err) < 0 || rerunners[i].rerun(pace, action, err) < 0)
            return -1;
        pace_after(pace, action);
        /* After each step, so that the replay's own listings are never merged or dropped. */
        return action->kind == ACTION_OTHER ? 0 : replay_read_own_trace(pace->replay, err);
    }
    return err_set(err, ERR_UNSUPPORTED, "A replay doesn't call \"%.100s\".", action->tool);
}

/*
 * Where the trace has one listing for several steps, the replay needs one too. Going back to
 * before them and then to after them gives that, as the second rollback's changes.
 */
static int merge_listings(struct replay *replay, int64_t before, int64_t after, struct err *err)
{
    OWNED_JSON *result = NULL;
    json_t *listings = replay->replayed.listings;
    bool is_kept =
        replay_call_inside(replay, "sandbox_rollback",
                           json_pack("{s:I}", "step", (json_int_t)before), NULL, err) == 0 &&
        replay_call_inside(replay, "sandbox_rollback",
                           json_pack("{s:I}", "step", (json_int_t)after), &result, err) == 0;
    if ((!is_kept && err->code != ERR_NOT_FOUND) || replay_read_own_trace(replay, err) < 0)
        return -1;

    json_t *last = json_array_get(listings, json_array_size(listings) - 1);
    OWNED_JSON *merged = NULL;
    if (!is_kept)
        merged = json_pack("{s:s}", "kind", "dropped");
    else if (last && json_get_integer(last, "step") == json_get_integer(result, "step"))
        merged = json_copy(last);
    else
        merged = json_pack("{s:s, s:[], s:o}", "kind", "changes", "changes", "digest",
                           json_sprintf("%064d", 0));
    if (json_object_set_new(merged, "step", json_integer(after)) < 0)
        return err_no_memory(err);

    size_t index = 0;
    for (const json_t *listing;
         (listing = json_array_get(listings, index)) && json_get_integer(listing, "step") <= after;)
        if (json_get_integer(listing, "step") > before)
            json_array_remove(listings, index);
        else
            index++;
    return json_array_insert(listings, index, merged) < 0 ? err_no_memory(err) : 0;
}

/* This ends the commands that still run, so it comes last, and their ends then don't count. */
static int merge_all_listings(struct replay *replay, struct err *err)
{
    OWNED_JSON *exits = json_copy(replay->replayed.exits);
    int64_t last_step = RUN_NO_STEP;
    size_t index;
    const json_t *listing;
    json_array_foreach(replay->recorded.listings, index, listing) {
        int64_t step = json_get_integer(listing, "step");
        int64_t after = listing_first_step(listing) < step ? map_step(replay, step) : RUN_NO_STEP;
        if (after == RUN_NO_STEP)
            continue;
        if ((last_step == RUN_NO_STEP && find_latest_step(replay, &last_step, err) < 0) ||
            merge_listings(replay, map_step(replay, listing_first_step(listing) - 1), after, err) <
                0)
            return -1;
    }
    if (!exits)
        return err_no_memory(err);
    json_decref(replay->replayed.exits);
    replay->replayed.exits = TAKE(exits);
    if (last_step == RUN_NO_STEP || !replay->options.keeps)
        return 0;
    return replay_call_inside(replay, "sandbox_rollback",
                              json_pack("{s:I}", "step", (json_int_t)last_step), NULL, err);
}

int replay_rerun(struct replay *replay, struct err *err)
{
    CLEANUP(pace_free)
    struct pace pace = {.replay = replay,
                        .commands = json_object(),
                        .running = json_object(),
                        .recorded_us = event_time_us(replay->recorded.created),
                        .reached_ms = clock_monotonic_ms()};
    struct action *action = replay->recorded.actions;
    struct action *end = action + replay->recorded.count;
    while (action < end && rerun_action(&pace, action, err) == 0)
        action++;
    if (action == end)
        return pace_finish(&pace, err) ?: replay_read_own_trace(replay, err) ?: merge_all_listings(replay, err);

    /* The commands that still run may have ended only through what is now left out. */
    const char *process;
    const json_t *value;
    json_object_foreach(pace.running, process, value) {
        json_object_del(replay->recorded.exits, process);
    }
    struct err ignored;
    replay->recorded.is_deleted = true;
    if (replay_read_own_trace(replay, &ignored) < 0 || merge_all_listings(replay, &ignored) < 0)
        replay->replayed.gap = "";
    return err_wrap(err, "%s %" PRId64 " can't be rerun",
                    action->kind == ACTION_OTHER ? "What follows step" : "Step", action->step);
}
