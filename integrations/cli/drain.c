/* paddock drain */
#include <inttypes.h>

#include "integrations/cli/amount.h"
#include "integrations/cli/command.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/print.h"

#define TIMEOUT_MAX_SECONDS 86400

static int make_hello(const struct arguments *arguments, json_t **out_hello, struct err *err)
{
    const char *timeout = arguments_value(arguments, "timeout");
    const char *runner = arguments_value(arguments, "forget");
    bool undoes = arguments_has(arguments, "undo");
    uint64_t seconds = 0;
    if ((timeout != NULL) + (runner != NULL) + undoes > 1)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Give only one of --timeout, --undo and --forget.");
    if (timeout && amount_parse_seconds(timeout, TIMEOUT_MAX_SECONDS, &seconds) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--timeout takes a number and a unit, such as 90s, 15m or 2h, up to 1d.");
    if (daemon_hello("drain", NULL, out_hello, err) < 0)
        return -1;
    json_t *members = json_pack(
        "{s:o*, s:o*, s:b}", "timeout_seconds", timeout ? json_integer((json_int_t)seconds) : NULL,
        "forget", runner ? json_from_bytes(span_of_string(runner)) : NULL, "undo", undoes);
    return json_object_update_new(*out_hello, members) < 0 ? err_no_memory(err) : 0;
}

static void show_report(const json_t *report)
{
    OWNED_BUF text = {0};
    int64_t moved = json_get_integer(report, "moved");
    buf_printf(&text, "Handed over %" PRId64 " sandbox%s.", moved, moved == 1 ? "" : "es");
    if (json_get_integer(report, "waiting") > 0)
        buf_printf(&text, " Waiting in the shared place for a runner: %" PRId64 ".",
                   json_get_integer(report, "waiting"));
    buf_append_string(&text,
                      " This runner takes no more until `paddock drain --undo`, or a restart.");
    print_wrapped(0, buf_string(&text));

    size_t index;
    const json_t *kept;
    json_array_foreach(json_object_get(report, "kept"), index, kept) {
        print_error("%s (\"%s\" of %s) stays here, with its files. %s",
                    json_get_string(kept, "sandbox") ?: "", json_get_string(kept, "name") ?: "",
                    json_get_string(kept, "owner") ?: "", json_get_string(kept, "reason") ?: "");
    }
}

static int run(const struct arguments *arguments, struct err *err)
{
    struct daemon daemon;
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (make_hello(arguments, &hello, err) < 0 || daemon_choose(&daemon, err) < 0 ||
        daemon_open(&daemon, hello, DAEMON_SLOW_ANSWER, &connection, err) < 0)
        return -1;

    json_t *report = connection.answer;
    json_object_del(report, "ok");
    if (arguments_has(arguments, "json")) {
        if (print_json(report, err) < 0)
            return -1;
    } else if (arguments_has(arguments, "forget")) {
        print_wrapped(0, "The names of that runner's sandboxes and volumes are free.");
    } else if (arguments_has(arguments, "undo")) {
        print_wrapped(0, "This runner takes sandboxes again.");
    } else {
        show_report(report);
    }
    return json_array_size(json_object_get(report, "kept")) > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct flag flags[] = {
    {"timeout", 0, "T", "Stop whatever has not moved by then, such as 90s. Default: 10m"},
    {"undo", 0, NULL, "Take sandboxes again, also those that nobody has taken"},
    {"forget", 0, "RUNNER", "Free the names of another runner, which is gone for good"},
    {"json", 0, NULL, "Print the outcome as JSON"},
    {0},
};

const struct command drain_command = {
    .name = "drain",
    .summary = "Hand this runner's sandboxes over to the other runners",
    .details = "Their files move, and their processes end. One that can't move is stopped with its "
               "files, and the exit code is then 1. For the operator only, on the runner's host.",
    .syntax = {.flags = flags},
    .run = run,
};
