/* code_run and service_call. Which of several calls got a cell's output is a matter of chance. */
#include <inttypes.h>
#include <stdio.h>

#include "integrations/cli/replay/compare.h"

static const char *const streams[] = {"stdout", "stderr"};

/* All that the calls on one cell returned, in one run. */
struct cell {
    const char *status;
    const json_t *only_end; /* if no more than one of them had output */
    size_t outputs;
    struct buf texts[ARRAY_LENGTH(streams)];
    bool is_cut;
};

static void cell_free(struct cell *cell)
{
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++)
        buf_free(&cell->texts[i]);
}

static void cell_add(struct cell *cell, const struct run *run, int64_t step)
{
    char name[32];
    snprintf(name, sizeof(name), "call-%" PRId64, step);
    const json_t *end = json_object_get(run->exits, name);
    if (!json_member_is(end, "status", "idle"))
        cell->status = json_get_string(end, "status") ?: cell->status;

    bool has_output = false;
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++) {
        const json_t *stream = json_object_get(end, streams[i]);
        struct span text = json_get_span(stream, "text");
        buf_append_span(&cell->texts[i], text);
        cell->is_cut |=
            cell->texts[i].failed || (int64_t)text.length != json_get_integer(stream, "bytes");
        has_output |= text.length > 0;
    }
    if (has_output)
        cell->only_end = cell->outputs++ == 0 ? end : NULL;
}

static bool is_same_member(const struct action *a, const struct action *b, const char *key)
{
    return json_equal(json_object_get(action_arguments(a), key),
                      json_object_get(action_arguments(b), key));
}

static bool is_same_context(const struct action *a, const struct action *b)
{
    return text_is(b->tool, "code_run") && action_result(b) && is_same_member(a, b, "context") &&
           json_member_is(action_arguments(a), "language", "python") ==
               json_member_is(action_arguments(b), "language", "python");
}

static bool only_waits(const struct action *action)
{
    const json_t *arguments = action_arguments(action);
    if (text_is(action->tool, "service_call"))
        return json_has(arguments, "call");
    return json_get_span(arguments, "code").length == 0 && !json_get_bool(arguments, "reset");
}

static void compare_output(struct action *action, const struct cell *before,
                           const struct cell *after)
{
    for (size_t i = 0; i < ARRAY_LENGTH(streams); i++) {
        struct span recorded = buf_span(&before->texts[i]);
        struct span replayed = buf_span(&after->texts[i]);
        if (before->only_end && after->only_end)
            compare_stream(action, streams[i], before->only_end, after->only_end);
        else if (before->is_cut || after->is_cut)
            action_doubt(action, "Its output came in several calls, and the trace has only parts.");
        else if (!span_equal(recorded, replayed))
            action_differs_in_text(action, streams[i], recorded, replayed);
    }
}

void compare_cell(struct action *action, const struct run *recorded, const struct run *replayed)
{
    if (only_waits(action))
        return;
    CLEANUP(cell_free) struct cell before = {0};
    CLEANUP(cell_free) struct cell after = {0};
    const char *call = json_get_string(action_result(action), "call");
    for (const struct action *each = action; each < recorded->actions + recorded->count; each++) {
        bool is_related = text_is(action->tool, "code_run")
                              ? is_same_context(action, each)
                              : call && json_member_is(action_arguments(each), "call", call);
        if (each != action && !is_related)
            continue;
        if (each != action && (!only_waits(each) || each->replay_step == RUN_NO_STEP))
            break;
        cell_add(&before, recorded, each->step);
        cell_add(&after, replayed, each->replay_step);
    }

    if (text_is(before.status, "running"))
        action_doubt(action, "The run never waited for its end.");
    else if (!text_is(before.status ?: "idle", after.status ?: "idle"))
        action_differs(action, json_pack("{s:s, s:s?, s:s?}", "what", "status", "recorded",
                                         before.status, "replayed", after.status));
    /* How far an interrupted one got is chance too. */
    else if (!text_is(before.status, "interrupted") && !text_is(before.status, "timed_out"))
        compare_output(action, &before, &after);
}
