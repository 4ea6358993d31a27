#include "integrations/cli/replay/pace.h"

#include <poll.h>

#include "runtime/base/clock.h"

#define PATIENCE_FACTOR 3
#define PATIENCE_MIN_SECONDS 20
#define WAIT_MAX_SECONDS 86400
#define PAUSE_MAX_MS 5000
/* A shorter pause is taken without asking whether anything runs. */
#define PAUSE_SHORT_MS 20
#define POLL_FIRST_MS 10
#define POLL_MAX_MS 1000
#define READ_MIN_BYTES 16
#define READ_MAX_BYTES 1000000

void pace_free(struct pace *pace)
{
    json_decref(pace->commands);
    json_decref(pace->running);
}

double pace_patience_seconds(int64_t recorded_us)
{
    return MIN(PATIENCE_MIN_SECONDS + PATIENCE_FACTOR * (double)MAX(recorded_us, 0) / 1e6,
               WAIT_MAX_SECONDS);
}

json_t *pace_process(const struct pace *pace, const char *recorded)
{
    return json_object_get(json_object_get(pace->commands, recorded ?: ""), "process");
}

static struct action *starter_of(const struct pace *pace, const char *recorded)
{
    const json_t *command = json_object_get(pace->commands, recorded);
    return &pace->replay->recorded.actions[json_get_integer(command, "action")];
}

int pace_add_command(struct pace *pace, struct action *action, struct err *err)
{
    const char *recorded = action_process(action);
    const json_t *result = json_object_get(action->outcome, "result");
    if (!recorded || !result)
        return 0;
    json_t *command = json_pack("{s:O, s:I}", "process", json_object_get(result, "process"),
                                "action", (json_int_t)(action - pace->replay->recorded.actions));
    if (json_object_set_new(pace->commands, recorded, command) < 0 ||
        (json_member_is(result, "status", "running") &&
         json_object_set(pace->running, recorded, json_true()) < 0))
        return err_no_memory(err);
    return 0;
}

/* Leaves `out_result` alone if the process is gone. */
static int read_output(struct pace *pace, const char *recorded, int64_t cursor, double wait_seconds,
                       json_t **out_result, struct err *err)
{
    json_t *arguments =
        json_pack("{s:O, s:I, s:i, s:f}", "process", pace_process(pace, recorded), "cursor",
                  (json_int_t)cursor, "max_bytes", READ_MAX_BYTES, "wait_seconds", wait_seconds);
    if (replay_call_inside(pace->replay, "process_read", arguments, out_result, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    return 0;
}

static int await_end(struct pace *pace, const char *recorded, int64_t ended_us, struct err *err)
{
    double seconds = pace_patience_seconds(ended_us - starter_of(pace, recorded)->began_us);
    json_t *arguments = json_pack("{s:O, s:i, s:f}", "process", pace_process(pace, recorded),
                                  "max_bytes", READ_MIN_BYTES, "wait_seconds", seconds);
    json_object_del(pace->running, recorded);
    if (replay_call_inside(pace->replay, "process_read", arguments, NULL, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    return 0;
}

static int await_ends_before(struct pace *pace, int64_t moment_us, struct err *err)
{
    const char *recorded;
    const json_t *value;
    void *next;
    json_object_foreach_safe(pace->running, next, recorded, value) {
        const json_t *end = run_end_of(&pace->replay->recorded, recorded);
        if (end && event_time_us(end) < moment_us &&
            await_end(pace, recorded, event_time_us(end), err) < 0)
            return -1;
    }
    return 0;
}

/* The time that an agent took to think may be what a server needed to start. */
static int keep_pause(struct pace *pace, int64_t moment_us, struct err *err)
{
    int64_t until_ms = pace->reached_ms + MIN((moment_us - pace->recorded_us) / 1000, PAUSE_MAX_MS);
    int64_t left_ms = until_ms - clock_monotonic_ms();
    if (left_ms > PAUSE_SHORT_MS) {
        OWNED_JSON *info = NULL;
        if (replay_call_inside(pace->replay, "sandbox_info", json_object(), &info, err) < 0)
            return -1;
        if (json_get_integer(json_object_get(info, "usage"), "processes") == 0)
            return 0;
        left_ms = until_ms - clock_monotonic_ms();
    }
    if (left_ms > 0)
        poll(&(struct pollfd){.fd = pace->replay->cancel_fd, .events = POLLIN}, 1, (int)left_ms);
    return 0;
}

int pace_before(struct pace *pace, const struct action *action, struct err *err)
{
    if (await_ends_before(pace, action->began_us - RUN_SLACK_US, err) < 0)
        return -1;
    /* A read sets its own pace, and what it waited in vain is a part of the next pause. */
    return text_is(action->tool, "process_read") ? 0 : keep_pause(pace, action->began_us, err);
}

void pace_after(struct pace *pace, const struct action *action)
{
    if (text_is(action->tool, "process_read"))
        return;
    pace->recorded_us = MAX(pace->recorded_us, action->ended_us);
    pace->reached_ms = clock_monotonic_ms();
}

int pace_finish(struct pace *pace, struct err *err)
{
    return await_ends_before(pace, INT64_MAX, err);
}

/* Of a command that never ended by itself, the trace may have no output but what was read. */
static void compare_read(struct action *starter, const struct action *action, const json_t *again,
                         bool has_digests)
{
    static const char *const streams[] = {"stdout", "stderr"};
    const json_t *result = action_result(action);
    bool has_hole =
        json_has(result, "dropped_bytes") ||
        (json_get_bool(result, "truncated") && !json_has(action_arguments(action), "cursor"));
    if (!again || has_hole || event_is_cut(action->event, "result.std") ||
        event_has_lost(action->event, "result")) {
        if (!has_digests)
            action_doubt(starter,
                         "It never ended, and the trace has only a part of what was read.");
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(streams) && !starter->differences; i++) {
        struct span before = json_get_span(result, streams[i]);
        struct span after = json_get_span(again, streams[i]);
        if (!span_equal(before, span_slice(after, 0, before.length)))
            action_differs_in_text(starter, streams[i], before, after);
    }
}

int pace_read(struct pace *pace, const struct action *action, struct err *err)
{
    const json_t *result = action_result(action);
    const char *recorded = json_get_string(result, "process");
    json_t *command = json_object_get(pace->commands, recorded ?: "");
    if (!command)
        return 0;
    if (!json_member_is(result, "status", "running"))
        return action->kind == ACTION_OTHER && json_has(pace->running, recorded)
                   ? await_end(pace, recorded, action->ended_us, err)
                   : 0;

    const json_t *arguments = action_arguments(action);
    int64_t start =
        MAX(json_get_integer(json_has(arguments, "cursor") ? arguments : command, "cursor"), 0);
    int64_t stop = json_get_integer(result, "cursor");
    if (stop <= start)
        return 0;
    if (stop > json_get_integer(command, "cursor") &&
        json_object_set_new(command, "cursor", json_integer(stop)) < 0)
        return err_no_memory(err);

    struct action *starter = starter_of(pace, recorded);
    int64_t deadline_ms =
        clock_monotonic_ms() +
        (int64_t)(1000 * pace_patience_seconds(action->ended_us - starter->began_us));
    struct span wanted = json_get_span(arguments, "wait_for");
    OWNED_JSON *again = NULL;
    for (int wait_ms = 0;; wait_ms = MIN(MAX(2 * wait_ms, POLL_FIRST_MS), POLL_MAX_MS)) {
        json_decref(TAKE(again));
        if (read_output(pace, recorded, start, wait_ms / 1000.0, &again, err) < 0)
            return -1;
        if (!json_member_is(again, "status", "running") || clock_monotonic_ms() > deadline_ms ||
            json_get_integer(again, "total_bytes") >= stop)
            break;
        /* Output that is shorter this time would otherwise take all the patience. */
        struct span out = json_get_span(again, "stdout");
        if (wanted.length > 0 && wait_ms == POLL_MAX_MS &&
            memmem(out.data, out.length, wanted.data, wanted.length))
            break;
    }
    const json_t *end = run_end_of(&pace->replay->recorded, recorded);
    if (!end || json_member_is(end, "status", "killed"))
        compare_read(starter, action, again, end_has_digests(end));
    pace->recorded_us = MAX(pace->recorded_us, action->ended_us);
    pace->reached_ms = clock_monotonic_ms();
    return 0;
}
