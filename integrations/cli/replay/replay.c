/* A replay from its beginning to its report, and its calls to the daemon. */
#include "integrations/cli/replay/replay.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/print.h"
#include "integrations/cli/tool.h"
#include "runtime/base/fd.h"
#include "runtime/json/lines.h"
#include "runtime/trace/format.h"

/* trace_read waits 20 s each time for changes that are still being listed. */
#define SETTLE_TRIES 15
#define WARNINGS_MAX 32

int replay_call(const struct replay *replay, const char *tool, json_t *arguments,
                json_t **out_result, struct err *err)
{
    OWNED_JSON *owned = arguments;
    OWNED_JSON *unwanted = NULL;
    if (!arguments)
        return err_no_memory(err);
    return tool_call(replay->options.daemon, replay->options.policy, tool, arguments,
                     replay->cancel_fd, out_result ?: &unwanted, err);
}

int replay_call_inside(const struct replay *replay, const char *tool, json_t *arguments,
                       json_t **out_result, struct err *err)
{
    if (json_object_set_new(arguments, "sandbox", json_string(replay->sandbox.text)) < 0)
        json_decref(TAKE(arguments));
    return replay_call(replay, tool, arguments, out_result, err);
}

void replay_warn(struct replay *replay, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (json_array_size(replay->warnings) < WARNINGS_MAX)
        json_array_append_new(replay->warnings, json_from_bytes(span_of_string(text)));
}

/* From `*cursor` on, which it moves. */
static int read_trace(const struct replay *replay, const char *sandbox, json_t **cursor,
                      struct run *run, struct err *err)
{
    OWNED_JSON *subject = json_from_bytes(span_of_string(sandbox));
    for (int tries = 1;;) {
        OWNED_JSON *page = NULL;
        json_t *query = json_pack("{s:O, s:O*, s:i}", "sandbox", subject, "cursor", *cursor,
                                  "max_bytes", (int)TRACE_LINE_MAX);
        if (replay_call(replay, "trace_read", query, &page, err) < 0)
            return -1;
        size_t index;
        json_t *event;
        json_array_foreach(json_object_get(page, "events"), index, event) {
            if (run_add_event(run, event, err) < 0)
                return err_wrap(err, "The trace of %s", sandbox);
        }

        /* By its id from now on, since another sandbox may take the name. */
        json_decref(subject);
        subject = json_incref(json_object_get(page, "sandbox"));
        json_decref(*cursor);
        *cursor = json_incref(json_object_get(page, "cursor"));
        if (json_get_bool(page, "more") || (json_has(page, "warning") && tries++ < SETTLE_TRIES))
            continue;
        if (json_has(page, "warning") && !run->gap)
            run->gap = "The trace lacks its latest events.";
        return 0;
    }
}

int replay_read_own_trace(struct replay *replay, struct err *err)
{
    return read_trace(replay, replay->sandbox.text, &replay->cursor, &replay->replayed, err);
}

static int read_lines(int fd, struct run *run, struct err *err)
{
    CLEANUP(json_lines_free) struct json_lines lines = {.max_bytes = 2 * TRACE_LINE_MAX};
    for (bool is_last = false; !is_last && !run->gap;) {
        char block[64 * KIB];
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, block, sizeof(block)));
        if (count < 0)
            return err_from_errno(err, "read");
        is_last = count == 0;
        struct span input = is_last ? span_of_string("\n") : span_of(block, (size_t)count);
        for (enum json_line found; (found = json_lines_feed(&lines, &input)) != JSON_LINE_NONE;)
            if (run_add_line(run, found == JSON_LINE_READY ? buf_span(&lines.line) : span_of("", 0),
                             err) < 0)
                return -1;
    }
    return 0;
}

static bool names_file(const char *subject)
{
    struct stat status;
    const char *ending = strrchr(subject, '.');
    return strchr(subject, '/') || text_is(subject, "-") || text_is(ending, ".jsonl") ||
           (stat(subject, &status) == 0 && S_ISREG(status.st_mode));
}

static int load(struct replay *replay, const char *subject, struct err *err)
{
    if (names_file(subject)) {
        OWNED_FD fd = text_is(subject, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                            : open(subject, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (fd < 0)
            return err_from_errno(err, "open %s", subject);
        if (read_lines(fd, &replay->recorded, err) < 0)
            return err_wrap(err, "Can't replay %s", subject);
    } else {
        OWNED_JSON *cursor = NULL;
        if (read_trace(replay, subject, &cursor, &replay->recorded, err) < 0)
            return -1;
    }
    return run_finish(&replay->recorded, err) < 0 ? err_wrap(err, "Can't replay %s", subject) : 0;
}

static bool has_steps(const struct run *run)
{
    for (size_t i = 0; i < run->count; i++)
        if (run->actions[i].kind != ACTION_OTHER)
            return true;
    return false;
}

/* What keeps it from going on is a finding, and no failure of the command. */
static void play(struct replay *replay)
{
    struct err err;
    if (replay_start(replay, &err) < 0) {
        err_prepend(&err, "The run can't be started");
    } else if (replay_rerun(replay, &err) < 0) {
        /* Without its own trace to the end, nothing can be said of the last steps' files. */
        if (replay_read_own_trace(replay, &(struct err){0}) < 0)
            replay->replayed.gap = "";
    } else if (replay->recorded.gap) {
        err_record(&err, ERR_NOT_FOUND, "The replay ends at the last whole event. %s",
                   replay->recorded.gap);
    } else if (!has_steps(&replay->recorded)) {
        err_record(&err, ERR_NOT_FOUND, "The trace has no step to compare.");
    } else {
        return;
    }
    replay->stopped = json_from_bytes(span_of_string(err.message)) ?: json_null();
}

static void replay_free(struct replay *replay)
{
    run_free(&replay->recorded);
    run_free(&replay->replayed);
    json_decref(replay->cursor);
    json_decref(replay->scratch_volumes);
    json_decref(replay->warnings);
    json_decref(replay->stopped);
}

int replay_main(const struct replay_options *options, const char *subject, struct err *err)
{
    CLEANUP(replay_free)
    struct replay replay = {.options = *options,
                            .cancel_fd = -1,
                            .scratch_volumes = json_array(),
                            .warnings = json_array()};
    if (load(&replay, subject, err) < 0 || tool_catch_cancel(&replay.cancel_fd, err) < 0)
        return -1;
    play(&replay);

    if (options->keeps && replay.sandbox.text[0]) {
        for (size_t i = 0; i < json_array_size(replay.scratch_volumes); i++)
            replay_warn(&replay, "Volume %s is kept with the sandbox.",
                        json_string_value(json_array_get(replay.scratch_volumes, i)));
    } else if (replay_clean_up(&replay, err) < 0) {
        replay_warn(&replay, "%s", err->message);
    }
    tool_die_if_cancelled();

    if (compare_runs(&replay.recorded, &replay.replayed, err) < 0)
        return -1;
    OWNED_JSON *report = replay_report(&replay);
    if (!report)
        return err_no_memory(err);
    if (!options->as_json)
        replay_print(report);
    else if (print_json(report, err) < 0)
        return -1;
    return json_member_is(report, "result", "matched") ? EXIT_SUCCESS : EXIT_FAILURE;
}
