/* The outcomes of calls, and the ends of commands. */
#include "integrations/cli/replay/compare.h"

#include "runtime/base/text.h"

#define EXCERPT_BEFORE_BYTES 40
#define EXCERPT_BYTES 160
#define DIFFERENCES_MAX 8
#define STOP_WINDOW_US 3000000

void action_differs(struct action *action, json_t *difference)
{
    action->differences = action->differences ?: json_array();
    if (json_array_size(action->differences) >= DIFFERENCES_MAX)
        json_decref(difference);
    else if (json_array_append_new(action->differences, difference) < 0)
        action_doubt(action, "Memory ran out.");
}

static json_t *excerpt(struct span text, size_t start)
{
    struct span part = span_slice(text, start, EXCERPT_BYTES);
    part = span_slice(part, text_cut_head(part), SIZE_MAX);
    part.length -= text_cut_tail(part);
    OWNED_BUF shown = {0};
    buf_append_string(&shown, start > 0 ? "..." : "");
    buf_append_span(&shown, part);
    buf_append_string(&shown, start + EXCERPT_BYTES < text.length ? "..." : "");
    return json_from_bytes(buf_span(&shown));
}

void action_differs_in_text(struct action *action, const char *what, struct span recorded,
                            struct span replayed)
{
    size_t same = 0;
    while (same < MIN(recorded.length, replayed.length) &&
           recorded.data[same] == replayed.data[same])
        same++;
    size_t start = same - MIN(same, EXCERPT_BEFORE_BYTES);
    const char *note = span_equal(recorded, replayed)
                           ? "They differ only in bytes that the trace doesn't show."
                           : NULL;
    action_differs(action, json_pack("{s:s, s:o, s:o, s:s*}", "what", what, "recorded",
                                     excerpt(recorded, start), "replayed", excerpt(replayed, start),
                                     "note", note));
}

static void compare_member(struct action *action, const char *key, const json_t *recorded,
                           const json_t *replayed)
{
    json_t *before = json_object_get(recorded, key) ?: json_null();
    json_t *after = json_object_get(replayed, key) ?: json_null();
    if (!json_equal(before, after))
        action_differs(action, json_pack("{s:s, s:O, s:O}", "what", key, "recorded", before,
                                         "replayed", after));
}

void compare_stream(struct action *action, const char *name, const json_t *recorded_end,
                    const json_t *replayed_end)
{
    const json_t *before = json_object_get(recorded_end, name);
    const json_t *after = json_object_get(replayed_end, name);
    const char *hash = json_get_string(before, "sha256");
    if (!hash || !json_get_string(after, "sha256"))
        action_doubt(action, "Its output has no digest: there was too much, or some was lost.");
    else if (!json_member_is(after, "sha256", hash))
        action_differs_in_text(action, name, json_get_span(before, "text"),
                               json_get_span(after, "text"));
}

const json_t *run_end_of(const struct run *run, const char *process)
{
    const json_t *end = process ? json_object_get(run->exits, process) : NULL;
    return json_member_is(end, "status", "lost") ? NULL : end;
}

/* A command that a stop ends is lost or killed by chance, and its output may be fetched or not. */
static bool ended_with_sandbox(const struct run *run, const char *process)
{
    const json_t *end = json_object_get(run->exits, process ?: "");
    if (!json_member_is(end, "status", "killed"))
        return json_member_is(end, "status", "lost");
    int64_t ended_us = event_time_us(end);
    for (size_t i = 0; i < run->count; i++)
        if (json_member_is(run->actions[i].event, "state", "stopped") &&
            llabs(event_time_us(run->actions[i].event) - ended_us) < STOP_WINDOW_US)
            return true;
    return false;
}

bool end_has_digests(const json_t *end)
{
    return json_has(json_object_get(end, "stdout"), "sha256") &&
           json_has(json_object_get(end, "stderr"), "sha256");
}

static void compare_command(struct action *action, const struct run *recorded,
                            const struct run *replayed)
{
    const char *process = action_process(action);
    const char *again = json_get_string(json_object_get(action->outcome, "result"), "process");
    const json_t *before = run_end_of(recorded, process);
    const json_t *after = run_end_of(replayed, again);

    /* A stream has no reads that could stand in for its digests. */
    if (json_get_bool(action->event, "stream") && !end_has_digests(before))
        action_doubt(action, "Its output was a stream, and the trace has no digest of it.");

    /* What the run read of it has been compared already. */
    if (!(end_has_digests(before) && end_has_digests(after)) &&
        ended_with_sandbox(recorded, process) && ended_with_sandbox(replayed, again))
        return;

    if (before && after) {
        compare_member(action, "status", before, after);
        compare_member(action, "exit_code", before, after);
        compare_stream(action, "stdout", before, after);
        compare_stream(action, "stderr", before, after);
    } else if (before && replayed->gap) {
        action_doubt(action, "The replay's own trace lacks its end.");
    } else if (before) {
        action_differs(action, json_pack("{s:s, s:O?, s:s}", "what", "status", "recorded",
                                         json_object_get(before, "status"), "replayed", "running"));
    } else if (!json_has(recorded->exits, process) &&
               (after || recorded->gap || recorded->is_deleted ||
                !json_member_is(action_result(action), "status", "running"))) {
        action_doubt(action, "The trace lacks the command's end.");
    } else if (after) {
        action_differs(action, json_pack("{s:s, s:s, s:O?}", "what", "status", "recorded",
                                         "running", "replayed", json_object_get(after, "status")));
    }
}

static void compare_call(struct action *action, const struct run *recorded,
                         const struct run *replayed)
{
    static const char *const members[] = {"size", "created", "replacements", "written_bytes"};
    const json_t *error = json_object_get(action->event, "error");
    const json_t *error_again = json_object_get(action->outcome, "error");
    if (error || error_again) {
        /* Their messages name sandboxes and processes, so only the codes can be the same. */
        if (!json_equal(json_object_get(error, "code"), json_object_get(error_again, "code")))
            action_differs(action, json_pack("{s:s, s:O?, s:O?}", "what", "error", "recorded",
                                             json_object_get(error, "message"), "replayed",
                                             json_object_get(error_again, "message")));
    } else if (action_process(action)) {
        compare_command(action, recorded, replayed);
    } else if (text_is(action->tool, "code_run") || text_is(action->tool, "service_call")) {
        compare_cell(action, recorded, replayed);
    } else if (text_is(action->tool, "exec") || !action_result(action)) {
        action_doubt(action, "The trace lacks the call's result.");
    } else {
        for (size_t i = 0; i < ARRAY_LENGTH(members); i++)
            compare_member(action, members[i], action_result(action),
                           json_object_get(action->outcome, "result"));
    }
}

int compare_runs(struct run *recorded, const struct run *replayed, struct err *err)
{
    for (size_t i = 0; i < recorded->count; i++) {
        struct action *action = &recorded->actions[i];
        if (action->kind == ACTION_STEP && action->replay_step != RUN_NO_STEP)
            compare_call(action, recorded, replayed);
    }
    return compare_files(recorded, replayed, err);
}
