/*
 * paddock logs. Each command's log is a download of its own, which leaves it unread for the agent
 * that started it. New commands are found by asking again and again.
 */
#include <errno.h>
#include <limits.h>

#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/pump.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/sandboxes/steps.h"
#include "integrations/cli/sandboxes/transcript.h"
#include "runtime/base/clock.h"
#include "runtime/base/list.h"

#define LOOK_MS 300
/* Of the 32 transfers that a sandbox may have. Further commands wait for a place. */
#define FOLLOWED_MAX 16
#define EXIT_READER_LEFT 141

struct log {
    struct list link;
    json_t *process; /* as sandbox_info lists it */
    struct connection connection;
    struct pump pump;
    uint64_t skipped_bytes; /* still to pass over, since --tail has dealt with them */
};

struct logs {
    struct session session;
    const char *wanted; /* one process or service, or NULL for all */
    bool follows;
    uint64_t tail_lines; /* UINT64_MAX for all */
    json_t *info;
    json_t *begun; /* an object, with the names of processes as its keys */
    struct list followed;
    size_t followed_count;
    struct transcript transcript;
};

static void log_close(struct log *log)
{
    pump_free(&log->pump);
    connection_close(&log->connection);
}

static void forget(struct logs *logs, struct log *log)
{
    list_remove(&log->link);
    logs->followed_count--;
    log_close(log);
    free(log);
}

static void logs_free(struct logs *logs)
{
    list_for_each(struct log, log, &logs->followed, link)
        forget(logs, log);
    session_close(&logs->session);
    json_decref(logs->info);
    json_decref(logs->begun);
    transcript_free(&logs->transcript);
}

static int log_open(struct logs *logs, struct log *log, bool follows, struct err *err)
{
    json_t *request =
        json_pack("{sO sO sb}", "sandbox", json_object_get(logs->info, "sandbox"), "process",
                  json_object_get(log->process, "process"), "follow", follows);
    if (session_open_file(&logs->session, request, &log->connection, err) < 0)
        return -1;
    log->pump = (struct pump){.daemon_fd = log->connection.fd, .input_fd = -1};
    return 0;
}

static int show(struct logs *logs, const struct log *log, struct span bytes, struct err *err)
{
    OWNED_BUF title = {0};
    buf_printf(&title, "%s: %s", json_get_string(log->process, "process") ?: "",
               steps_name_command(json_get_string(log->process, "command")));
    if (!logs->wanted &&
        transcript_announce(&logs->transcript, log->process, buf_string(&title), err) < 0)
        return -1;
    return transcript_write(&logs->transcript, bytes, err);
}

static struct span last_lines(struct span text, uint64_t count)
{
    size_t start = text.length;
    for (; count > 0 && start > 0; count--) {
        const uint8_t *newline = memrchr(text.data, '\n', start - 1);
        start = newline ? (size_t)(newline + 1 - text.data) : 0;
    }
    return span_slice(text, start, SIZE_MAX);
}

/* What it has written so far, which is 64 MiB at most. */
static int show_past(struct logs *logs, json_t *process, uint64_t *out_bytes, struct err *err)
{
    CLEANUP(log_close) struct log log = {.process = process, .connection.fd = -1};
    OWNED_BUF kept = {0};
    if (log_open(logs, &log, false, err) < 0)
        return -1;
    while (!log.pump.end) {
        struct span bytes;
        if (pump_next(&log.pump, &bytes, err) < 0)
            return -1;
        if (logs->tail_lines != UINT64_MAX)
            buf_append_span(&kept, bytes);
        else if (show(logs, &log, bytes, err) < 0)
            return -1;
    }
    if (kept.failed)
        return err_no_memory(err);
    *out_bytes = log.pump.done_bytes;
    return logs->tail_lines == 0
               ? 0
               : show(logs, &log, last_lines(buf_span(&kept), logs->tail_lines), err);
}

static int begin(struct logs *logs, json_t *process, struct err *err)
{
    const char *name = json_get_string(process, "process") ?: "";
    bool goes_on = logs->follows && (logs->wanted || json_member_is(process, "status", "running"));
    if (json_has(logs->begun, name) || (goes_on && logs->followed_count == FOLLOWED_MAX))
        return 0;
    if (json_object_set(logs->begun, name, process) < 0)
        return err_no_memory(err);

    uint64_t shown_bytes = 0;
    if ((!goes_on || logs->tail_lines != UINT64_MAX) &&
        show_past(logs, process, &shown_bytes, err) < 0)
        return -1;
    if (!goes_on)
        return 0;

    struct log *log = malloc(sizeof(*log));
    if (!log)
        return err_no_memory(err);
    *log = (struct log){.process = process, .connection.fd = -1, .skipped_bytes = shown_bytes};
    list_append(&logs->followed, &log->link);
    logs->followed_count++;
    if (log_open(logs, log, true, err) == 0)
        return logs->tail_lines == 0 ? 0 : show(logs, log, span_of("", 0), err);
    forget(logs, log);
    return -1;
}

static int compare_starts(const void *a, const void *b)
{
    return strverscmp(json_get_string(*(json_t *const *)a, "process") ?: "",
                      json_get_string(*(json_t *const *)b, "process") ?: "");
}

/* A command may be lost at any time, as when its sandbox is stopped. The others go on. */
static bool is_fatal(const struct logs *logs, const struct err *err)
{
    return logs->wanted || (err->code != ERR_NOT_FOUND && err->code != ERR_CONFLICT &&
                            err->code != ERR_UNAVAILABLE);
}

static int begin_all(struct logs *logs, struct err *err)
{
    const json_t *processes = json_object_get(logs->info, "processes");
    size_t count = json_array_size(processes);
    OWNED json_t **sorted = calloc(count + 1, sizeof(json_t *));
    if (!sorted)
        return err_no_memory(err);
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(processes, i);
    qsort(sorted, count, sizeof(json_t *), compare_starts);
    for (size_t i = 0; i < count; i++) {
        if (begin(logs, sorted[i], err) == 0)
            continue;
        if (is_fatal(logs, err))
            return -1;
        print_error("%s", err->message);
    }
    return 0;
}

static int begin_wanted(struct logs *logs, struct err *err)
{
    const char *name = logs->wanted;
    size_t index;
    const json_t *service;
    json_array_foreach(json_object_get(logs->info, "services"), index, service)
        if (json_member_is(service, "name", logs->wanted))
            name = json_get_string(service, "process");
    if (!name)
        return err_set(err, ERR_NOT_FOUND, "The service %s has not started yet.", logs->wanted);
    OWNED_JSON *process = json_pack("{so}", "process", json_from_bytes(span_of_string(name)));
    return process ? begin(logs, process, err) : err_no_memory(err);
}

/* Returns whether any bytes had come. It takes one frame, so that no log holds up the others. */
static int advance(struct logs *logs, struct log *log, struct err *err)
{
    struct span bytes;
    if (pump_next_ready(&log->pump, &bytes, err) < 0) {
        forget(logs, log);
        return is_fatal(logs, err) ? -1 : 0;
    }
    size_t skipped = MIN(log->skipped_bytes, bytes.length);
    log->skipped_bytes -= skipped;
    if (bytes.length > skipped && show(logs, log, span_slice(bytes, skipped, SIZE_MAX), err) < 0)
        return -1;
    if (log->pump.end)
        forget(logs, log);
    return bytes.length > 0;
}

/* Shows what comes until `deadline_ms`, or until the one wanted log has ended. */
static int carry(struct logs *logs, int64_t deadline_ms, struct err *err)
{
    while (clock_monotonic_ms() < deadline_ms) {
        bool is_busy = false;
        list_for_each(struct log, log, &logs->followed, link) {
            int moved = advance(logs, log, err);
            if (moved < 0)
                return -1;
            is_busy |= moved;
        }
        if (logs->wanted && logs->followed_count == 0)
            return 0;

        struct pollfd fds[FOLLOWED_MAX];
        nfds_t count = 0;
        list_for_each(struct log, log, &logs->followed, link)
            fds[count++] = (struct pollfd){.fd = log->connection.fd, .events = POLLIN};
        if (!is_busy)
            poll(fds, count, (int)MIN(MAX(deadline_ms - clock_monotonic_ms(), 0), INT_MAX));
    }
    return 0;
}

/* Through stops and rollbacks, until the sandbox is deleted. */
static int follow_all(struct logs *logs, struct err *err)
{
    logs->tail_lines = UINT64_MAX;
    for (;;) {
        OWNED_JSON *info = NULL;
        if (carry(logs, clock_monotonic_ms() + LOOK_MS, err) < 0 ||
            session_check(&logs->session, err) < 0)
            return -1;
        if (session_info(&logs->session, json_get_string(logs->info, "sandbox"), &info, err) < 0)
            return err->code == ERR_NOT_FOUND ? 0 : -1;
        json_decref(logs->info);
        logs->info = TAKE(info);
        if (json_member_is(logs->info, "state", "started") && begin_all(logs, err) < 0)
            return -1;
    }
}

static int show_logs(struct logs *logs, const char *name, struct err *err)
{
    if (session_info(&logs->session, name, &logs->info, err) < 0) {
        if (!logs->wanted || err->code != ERR_DENIED)
            return -1;
        /* A token for one sandbox may read a log, and yet not look at the sandbox. */
        logs->info = json_pack("{ss ss}", "sandbox", name, "state", "started");
    }
    /* Reading a log would wake it. */
    bool is_started = json_member_is(logs->info, "state", "started");
    if (!is_started && (logs->wanted || !logs->follows)) {
        if (json_member_is(logs->info, "state", "paused"))
            return err_set(err, ERR_CONFLICT, "%s is paused. Let it go on with: paddock unpause %s",
                           name, name);
        return err_set(err, ERR_CONFLICT,
                       "%s is %s, and logs last only while a sandbox runs. The start and end of "
                       "each are in: paddock trace export %s",
                       name, json_get_string(logs->info, "state") ?: "", name);
    }
    if (logs->wanted)
        return begin_wanted(logs, err) ?: carry(logs, INT64_MAX, err);
    if (is_started && begin_all(logs, err) < 0)
        return -1;
    if (!logs->follows && json_object_size(logs->begun) == 0)
        print_error("No command has run in %s since it started.", name);
    return logs->follows ? follow_all(logs, err) : 0;
}

static int run(const struct arguments *arguments, struct err *err)
{
    const char *tail = arguments_value(arguments, "tail") ?: "all";
    CLEANUP(logs_free)
    struct logs logs = {SESSION_OF(arguments), .wanted = arguments->operands[1],
                        .follows = arguments_has(arguments, "follow"), .tail_lines = UINT64_MAX,
                        .begun = json_object()};
    list_init(&logs.followed);
    if (strcmp(tail, "all") != 0 && text_parse_u64(tail, &logs.tail_lines) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "--tail takes a number of lines, not \"%s\".",
                       tail);
    if (show_logs(&logs, arguments->operands[0], err) < 0 ||
        transcript_finish(&logs.transcript, err) < 0)
        return err->errnum == EPIPE ? EXIT_READER_LEFT : -1;
    return 0;
}

static const struct flag flags[] = {
    {"follow", 'f', NULL, "Go on until PROCESS ends. Without one, show new commands too"},
    {"tail", 'n', "N", "Of what each has written so far, only the last N lines"},
    SESSION_FLAGS,
    {0},
};

const struct command logs_command = {
    .name = "logs",
    .operands = "SANDBOX [PROCESS|SERVICE]",
    .summary = "Print what the commands in a sandbox have written",
    .details =
        "By default it shows all running and recent commands, whoever started them, each under "
        "a line that names it. Their stdout and stderr both go to stdout, in order. On a terminal, "
        "escapes are shown and not obeyed.",
    .syntax = {.flags = flags, .operands_min = 1, .operands_max = 2},
    .sandboxes = SANDBOX_FIRST,
    .run = run,
};
