#include "integrations/cli/replay/run.h"

#include <time.h>

#include "runtime/base/mask.h"
#include "runtime/json/scan.h"
#include "runtime/trace/format.h"

/* These keep a hostile file from taking all memory, and sums of times from overflowing. */
#define RUN_VALUES_MAX 10000000
#define BYTES_PER_VALUE 64
#define STEP_MAX INT32_MAX
#define DURATION_MAX_MS ((int64_t)1 << 40)

void run_free(struct run *run)
{
    for (size_t i = 0; i < run->count; i++) {
        json_decref(run->actions[i].event);
        json_decref(run->actions[i].outcome);
        json_decref(run->actions[i].differences);
    }
    free(run->actions);
    json_decref(run->created);
    json_decref(run->cloned);
    json_decref(run->exits);
    json_decref(run->listings);
    *run = (struct run){0};
}

int64_t event_time_us(const json_t *event)
{
    struct tm parts = {0};
    const char *rest = strptime(json_get_string(event, "time") ?: "", "%Y-%m-%dT%H:%M:%S.", &parts);
    if (!rest || strspn(rest, "0123456789") != 6)
        return 0;
    return (int64_t)timegm(&parts) * 1000000 + strtol(rest, NULL, 10);
}

int64_t listing_first_step(const json_t *listing)
{
    int64_t step = json_get_integer(listing, "step");
    int64_t first = json_get_integer(listing, "first_step");
    return first > 0 ? MIN(first, step) : step;
}

bool event_is_cut(const json_t *event, const char *path)
{
    const char *key;
    const json_t *length;
    json_object_foreach(json_object_get(event, "cut"), key, length) {
        if (span_starts_with(span_of_string(key), path))
            return true;
    }
    return false;
}

bool event_has_lost(const json_t *event, const char *key)
{
    if (event_is_cut(event, key))
        return true;
    if (!json_get_bool(event, "masked") || !json_has(event, key))
        return false;
    static const char hidden[] = {MASK_BYTE, MASK_BYTE, MASK_BYTE, MASK_BYTE, '\0'};
    OWNED_BUF text = {0};
    json_append(&text, json_object_get(event, key));
    return text.failed || strstr(buf_string(&text), hidden);
}

static int add_action(struct run *run, enum action_kind kind, json_t *event, struct err *err)
{
    if (run->count == run->capacity) {
        size_t capacity = MAX(2 * run->capacity, 64);
        struct action *grown = reallocarray(run->actions, capacity, sizeof(*grown));
        if (!grown)
            return err_no_memory(err);
        run->actions = grown;
        run->capacity = capacity;
    }
    int64_t ended_us = event_time_us(event);
    int64_t duration_ms = MIN(MAX(json_get_integer(event, "duration_ms"), 0), DURATION_MAX_MS);
    run->actions[run->count] = (struct action){
        .kind = kind,
        .step = json_get_integer(event, "step"),
        .position = run->count,
        .tool = kind == ACTION_CHECKPOINT ? "" : json_get_string(event, "tool") ?: "",
        .event = json_incref(event),
        .began_us = ended_us - duration_ms * 1000,
        .ended_us = ended_us,
        .replay_step = RUN_NO_STEP,
    };
    run->count++;
    return 0;
}

static int add_call(struct run *run, json_t *event, struct err *err)
{
    static const char *const wanted[] = {"process_read", "sandbox_control", "sandbox_update",
                                         "snapshot_create"};
    if (json_get_bool(event, "is_step"))
        return add_action(run, ACTION_STEP, event, err);
    for (size_t i = 0; i < ARRAY_LENGTH(wanted); i++)
        if (json_member_is(event, "tool", wanted[i]) && json_has(event, "result"))
            return add_action(run, ACTION_OTHER, event, err);
    return 0;
}

/* Each stands for a step that no call made, until run_finish() finds a call with its number. */
static int add_listing(struct run *run, json_t *event, struct err *err)
{
    int64_t step = json_get_integer(event, "step");
    size_t index = json_array_size(run->listings);
    while (index > 0 && json_get_integer(json_array_get(run->listings, index - 1), "step") > step)
        index--;
    if (json_array_insert(run->listings, index, event) < 0)
        return err_no_memory(err);
    return add_action(run, ACTION_CHECKPOINT, event, err);
}

static int add_creation(struct run *run, json_t *event, struct err *err)
{
    if (run->created)
        return err_set(err, ERR_INVALID_ARGUMENT, "It has the traces of more than one sandbox.");
    if (json_get_integer(event, "version") < 1)
        return err_set(err, ERR_INVALID_ARGUMENT, "Its \"created\" event has no version.");
    run->created = json_incref(event);
    return 0;
}

static int sort_event(struct run *run, json_t *event, struct err *err)
{
    const char *kind = json_get_string(event, "kind");
    const char *dropped = text_is(kind, "dropped") ? json_get_string(event, "of") : NULL;
    if (text_is(kind, "created"))
        return add_creation(run, event, err);
    if (text_is(kind, "call"))
        return add_call(run, event, err);
    if (text_is(kind, "changes") || text_is(dropped, "changes"))
        return add_listing(run, event, err);

    if (text_is(kind, "cloned") && !run->cloned)
        run->cloned = json_incref(event);
    if (text_is(dropped, "calls"))
        run->gap = json_member_is(event, "reason", "retention")
                       ? "Events were dropped here, to keep the trace within its size."
                       : "Events are missing here: they were damaged, or could not be written.";
    if (text_is(kind, "state") && json_member_is(event, "state", "deleted"))
        run->is_deleted = true;
    else if (text_is(kind, "state"))
        return add_action(run, ACTION_OTHER, event, err);

    const char *process = text_is(kind, "exit") ? json_get_string(event, "process") : NULL;
    return process && json_object_set(run->exits, process, event) < 0 ? err_no_memory(err) : 0;
}

int run_add_event(struct run *run, json_t *event, struct err *err)
{
    bool has_version =
        json_member_is(event, "kind", "created") || json_member_is(event, "kind", TRACE_HEADER);
    if (has_version && json_get_integer(event, "version") > TRACE_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "It is of version %lld, from a newer Paddock. This one reads up to %d. "
                       "Upgrade it.",
                       (long long)json_get_integer(event, "version"), TRACE_VERSION);

    int64_t step = json_get_integer(event, "step");
    if (!run->gap && (!json_get_string(event, "kind") || step < 0 || step > STEP_MAX ||
                      !json_is_integer(json_object_get(event, "step"))))
        run->gap = "The trace is cut or damaged here.";
    if (run->gap)
        return 0;

    run->exits = run->exits ?: json_object();
    run->listings = run->listings ?: json_array();
    return run->exits && run->listings ? sort_event(run, event, err) : err_no_memory(err);
}

int run_add_line(struct run *run, struct span line, struct err *err)
{
    struct json_scan scan = {0};
    json_scan_feed(&scan, line);
    run->values += scan.values + 1 + line.length / BYTES_PER_VALUE;
    if (run->values > RUN_VALUES_MAX)
        return err_set(err, ERR_LIMIT, "It is too large. Replay only its first lines.");

    OWNED_JSON *event = NULL;
    struct err ignored;
    json_parse(line, &event, &ignored);
    return run_add_event(run, event, err);
}

/* A call is traced when it ends, but numbered when it begins. */
static int compare_actions(const void *first, const void *second)
{
    const struct action *a = first;
    const struct action *b = second;
    if (a->step != b->step)
        return a->step < b->step ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return a->position < b->position ? -1 : a->position > b->position;
}

int run_finish(struct run *run, struct err *err)
{
    if (!run->created)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "It doesn't begin with a \"created\" event, so its starting state is "
                       "unknown. `paddock trace export` writes a whole trace.");
    if (run->count > 0)
        qsort(run->actions, run->count, sizeof(*run->actions), compare_actions);

    size_t kept = 0;
    int64_t last_step = 0;
    for (size_t i = 0; i < run->count; i++) {
        struct action action = run->actions[i];
        if (action.kind != ACTION_OTHER && action.step == last_step) {
            if (action.kind == ACTION_STEP)
                run->gap = "Two calls in the trace have one number.";
            json_decref(action.event);
            continue;
        }
        if (action.kind != ACTION_OTHER)
            last_step = action.step;
        run->actions[kept++] = action;
    }
    run->count = kept;

    /*
     * A checkpoint is listed some time after it was taken, which was before what follows it. A new
     * state is traced before the call that asked for it, and began with that.
     */
    for (size_t i = kept; i-- > 1;) {
        struct action *before = &run->actions[i - 1];
        if (before->kind == ACTION_CHECKPOINT ||
            (!before->tool[0] && text_is(run->actions[i].tool, "sandbox_control")))
            before->began_us = before->ended_us = MIN(before->began_us, run->actions[i].began_us);
    }
    return 0;
}
