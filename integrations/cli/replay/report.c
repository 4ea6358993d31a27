/* What a replay found, as JSON, and that JSON as text. */
#include <stdio.h>

#include "integrations/cli/print.h"
#include "integrations/cli/replay/replay.h"
#include "integrations/cli/sandboxes/steps.h"
#include "runtime/base/text.h"

#define REPORT_VERSION 1
#define SUMMARY_BYTES 70
#define DOUBTS_SHOWN 5

static const char unrepeatable[] =
    "Clocks, randomness, the host name, pids, races between processes and the live network can't "
    "repeat. A step that depends on one of them may differ.";

static json_t *summarize(const struct action *action)
{
    const json_t *arguments = action_arguments(action);
    OWNED_BUF text = {0};
    steps_append_command_line(&text, arguments);
    static const char *const keys[] = {"path", "code", "tool"};
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        buf_append_span(&text, json_get_span(arguments, keys[i]));
    if (text.length > SUMMARY_BYTES) {
        buf_truncate(&text, SUMMARY_BYTES - text_cut_tail(span_of(text.data, SUMMARY_BYTES)));
        buf_append_string(&text, "...");
    }
    return text.length > 0 ? json_from_bytes(buf_span(&text)) : NULL;
}

static const char *verdict_of(const struct action *action)
{
    if (action->replay_step == RUN_NO_STEP)
        return "not_run";
    if (json_array_size(action->differences) > 0)
        return "differs";
    return action->doubt ? "not_compared" : "matched";
}

static json_t *describe_step(const struct action *action)
{
    bool was_run = action->replay_step != RUN_NO_STEP;
    // clang-format off
    return json_pack("{s:I, s:s*, s:o*, s:s, s:o*, s:O*, s:s*}",
        "step", (json_int_t)action->step,
        "tool", action->tool[0] ? action->tool : NULL,
        "summary", summarize(action),
        "result", verdict_of(action),
        "replay_step", was_run ? json_integer(action->replay_step) : NULL,
        "differences", action->differences,
        "reason", was_run ? action->doubt : NULL);
    // clang-format on
}

json_t *replay_report(const struct replay *replay)
{
    const struct run *run = &replay->recorded;
    OWNED_JSON *steps = json_array();
    const struct action *first = NULL;
    size_t matched = 0;
    for (const struct action *action = run->actions; action < run->actions + run->count; action++) {
        if (action->kind == ACTION_OTHER)
            continue;
        if (json_array_append_new(steps, describe_step(action)) < 0)
            return NULL;
        matched += text_is(verdict_of(action), "matched");
        if (!first && text_is(verdict_of(action), "differs"))
            first = action;
    }

    bool is_whole = matched == json_array_size(steps) && !replay->stopped;
    // clang-format off
    return json_pack("{s:i, s:s, s:o*, s:O*, s:s*, s:s*, s:b, s:s*, s:I, s:O, s:O, s:s}",
        "version", REPORT_VERSION,
        "result", first ? "differs" : is_whole ? "matched" : "incomplete",
        "first_difference", first ? json_integer(first->step) : NULL,
        "stopped", replay->stopped,
        "trace", json_get_string(run->created, "sandbox"),
        "sandbox", replay->sandbox.text[0] ? replay->sandbox.text : NULL,
        "kept", replay->options.keeps && replay->sandbox.text[0],
        "network", replay->network,
        "matched", (json_int_t)matched,
        "steps", steps,
        "warnings", replay->warnings,
        "unrepeatable", unrepeatable);
    // clang-format on
}

/* On one line, whatever it holds. */
static void print_line(const char *label, struct span text)
{
    OWNED_BUF shown = {0};
    text_append_printable(&shown, text);
    printf("%s%s\n", label, buf_string(&shown));
}

static void print_value(const char *label, const json_t *value)
{
    OWNED_BUF text = {0};
    json_append(&text, value);
    print_line(label, json_is_null(value) ? span_of_string("none") : buf_span(&text));
}

static void print_step(const char *heading, const json_t *step)
{
    OWNED_BUF line = {0};
    buf_printf(&line, "%s %lld (%s)", heading, (long long)json_get_integer(step, "step"),
               json_get_string(step, "tool") ?: "changes between calls");
    if (json_has(step, "summary"))
        buf_printf(&line, ": %s", json_get_string(step, "summary"));
    print_line("", buf_span(&line));
}

static void print_difference(const json_t *difference)
{
    printf("  %s:\n", json_get_string(difference, "what"));
    if (json_has(difference, "recorded")) {
        print_value("    recorded: ", json_object_get(difference, "recorded"));
        print_value("    replayed: ", json_object_get(difference, "replayed"));
    }
    size_t index;
    const json_t *path;
    json_array_foreach(json_object_get(difference, "paths"), index, path) {
        print_line("    ", span_of_string(json_string_value(path)));
    }
    if (json_get_integer(difference, "total") > (int64_t)index)
        printf("    and %lld more\n",
               (long long)json_get_integer(difference, "total") - (long long)index);
    if (json_has(difference, "note"))
        print_line("    ", json_get_span(difference, "note"));
}

static void print_steps(const json_t *report)
{
    size_t differing = 0;
    size_t doubtful = 0;
    size_t index;
    const json_t *step;
    json_array_foreach(json_object_get(report, "steps"), index, step) {
        if (json_member_is(step, "result", "differs") && differing++ == 0) {
            print_step("The first difference is at step", step);
            const json_t *differences = json_object_get(step, "differences");
            for (size_t i = 0; i < json_array_size(differences); i++)
                print_difference(json_array_get(differences, i));
        } else if (json_member_is(step, "result", "not_compared") && doubtful++ < DOUBTS_SHOWN) {
            print_step("Not fully compared: step", step);
            print_line("  ", json_get_span(step, "reason"));
        }
    }
    if (json_has(report, "stopped"))
        print_line("", json_get_span(report, "stopped"));

    size_t matched = (size_t)json_get_integer(report, "matched");
    if (json_member_is(report, "result", "matched"))
        printf("Every step matched (%zu).\n", matched);
    else
        printf("Steps: %zu matched, %zu differed, %zu not fully compared, %zu not rerun.\n",
               matched, differing, doubtful, index - matched - differing - doubtful);
}

void replay_print(const json_t *report)
{
    if (json_has(report, "network"))
        printf("Replayed in %s, %s.\n", json_get_string(report, "sandbox"),
               json_member_is(report, "network", "playback")
                   ? "from the recording, with the network off"
               : json_member_is(report, "network", "none") ? "which had no network"
                                                           : "with the live network");
    size_t index;
    const json_t *warning;
    json_array_foreach(json_object_get(report, "warnings"), index, warning) {
        print_line("Warning: ", span_of_string(json_string_value(warning)));
    }
    print_steps(report);
    if (json_get_bool(report, "kept"))
        printf("Sandbox %s is kept.\n", json_get_string(report, "sandbox"));
    if (json_member_is(report, "result", "differs"))
        print_wrapped(0, json_get_string(report, "unrepeatable"));
}
