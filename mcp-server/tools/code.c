/* code_run. */
#include "mcp-server/tools/code.h"

#include <inttypes.h>
#include <signal.h>

#include "mcp-server/tools/command.h"
#include "mcp-server/tools/picture.h"
#include "runtime/code/kernel.h"
#include "runtime/sandbox/egress.h"

/* A cell that hasn't stopped by then is not about to. */
#define INTERRUPT_WAIT_MS 10000
#define NAME_MAX_BYTES 200
#define DEFAULT_LANGUAGE "python"
#define DEFAULT_CONTEXT "default"
/* The arguments that name a context, in a message. */
#define TARGET "\"language\":\"%s\",\"context\":\"%s\""

/* A reply on its way into the result. */
struct report {
    struct call *call;
    const json_t *given;
    const char *status;
    size_t max_bytes;
    bool is_truncated;
    struct buf note;
};

static bool is(const char *status, const char *wanted)
{
    return strcmp(status, wanted) == 0;
}

/* The kernel has cut it already, if it is ours, but counts characters, which take up to 3 bytes. */
static json_t *take_text(struct report *report, struct span text)
{
    OWNED_BUF shown = {0};
    report->is_truncated |= text_append_bounded(&shown, text, 3 * report->max_bytes + 100);
    return json_from_bytes(buf_span(&shown));
}

static void print_part(struct call *call, const char *heading, struct span text)
{
    if (text.length == 0)
        return;
    buf_append_string(&call->text, heading);
    buf_append_span(&call->text, text);
    buf_append_string(&call->text, text.data[text.length - 1] == '\n' ? "" : "\n");
}

static int check_status(struct report *report, const struct kernel_request *request,
                        struct err *err)
{
    static const char *const known[] = {"finished",  "error", "running", "interrupted",
                                        "timed_out", "died",  "idle"};
    const char *status = json_get_string(report->given, "status") ?: "";
    for (size_t i = 0; i < ARRAY_LENGTH(known); i++) {
        if (is(status, known[i])) {
            report->status = known[i];
            return 0;
        }
    }
    if (is(status, "unsupported"))
        return err_set(err, ERR_UNSUPPORTED, "%.500s",
                       json_get_string(report->given, "unsupported") ?: "");
    if (is(status, "busy"))
        return err_set(err, ERR_CONFLICT,
                       "Context \"%s\" is still running cell %" PRId64 ", so this code was not "
                       "run. Wait for it with {" TARGET
                       "}, add \"interrupt\":true to stop it, or use another context.",
                       request->context, json_get_integer(report->given, "cell"), request->language,
                       request->context);
    return err_set(err, ERR_UNAVAILABLE, "Context \"%s\" makes no sense any more. Pass reset.",
                   request->context);
}

static void explain_end(struct report *report, const struct kernel_reply *reply)
{
    bool is_now = is(report->status, "died");
    buf_printf(next_sentence(&report->note), "The context %s",
               is_now ? "has ended" : "had ended before this call");
    if (reply->end.state != INIT_JOB_RUNNING)
        buf_printf(&report->note, " with exit code %u", reply->end.exit_code);
    buf_append_string(&report->note, ", and its variables are lost.");
    OWNED_BUF cause = {0};
    if (reply->end.signal == SIGTERM)
        buf_append_string(&cause, "Killed by SIGTERM, which a stop of the sandbox sends.");
    else
        command_explain(&cause, report->call->sandbox, &reply->end);
    if (cause.length > 0)
        buf_append_span(next_sentence(&report->note), buf_span(&cause));
    buf_append_span(&report->note, buf_span(&reply->last_words));
}

static void explain_status(struct report *report, const struct kernel_request *request,
                           const struct kernel_reply *reply)
{
    if (reply->has_ended)
        explain_end(report, reply);
    else if (request->resets)
        buf_append_string(next_sentence(&report->note), "The context was reset.");
    else if (json_get_bool(report->given, "fresh"))
        buf_printf(next_sentence(&report->note), "This is a new context%s.",
                   report->call->sandbox->instance > 1
                       ? ": a stop or a rollback has ended any earlier one, with its variables"
                       : "");

    if (is(report->status, "running") && json_get_bool(report->given, "stopping"))
        buf_printf(next_sentence(&report->note),
                   "The cell was interrupted, but goes on. Wait for it with {" TARGET "}, or add "
                   "\"reset\":true, which ends it and loses the variables.",
                   request->language, request->context);
    else if (is(report->status, "running"))
        buf_printf(next_sentence(&report->note),
                   "It still runs. Wait for it with {" TARGET
                   "}, or add \"interrupt\":true to stop it.",
                   request->language, request->context);
    else if (is(report->status, "interrupted") || is(report->status, "timed_out"))
        buf_append_string(next_sentence(&report->note), "The variables are kept.");
}

static int report_value(struct report *report, struct err *err)
{
    struct call *call = report->call;
    OWNED_JSON *table = table_check(json_object_get(report->given, "table"), report->max_bytes);
    OWNED_BUF printed = {0};
    struct span text = json_get_span(report->given, "result");
    if (table && text.length == 0) {
        table_print(&printed, table);
        text = buf_span(&printed);
        report->is_truncated |= (int64_t)json_array_size(json_object_get(table, "rows")) <
                                json_get_integer(table, "total_rows");
    }
    OWNED_JSON *value = text.length > 0 ? take_text(report, text) : NULL;
    print_part(call, call->text.length > 0 ? "[result]\n" : "", json_span(value));
    return call_set(call, err, "{s:O*, s:O*}", "result", value, "table", table);
}

static int report_error(struct report *report, struct err *err)
{
    const json_t *error = json_object_get(report->given, "error");
    if (!json_is_object(error))
        return 0;
    OWNED_JSON *traceback = take_text(report, json_get_span(error, "traceback"));
    print_part(report->call, "", json_span(traceback));
    // clang-format off
    return call_set(report->call, err, "{s:{s:o, s:o, s:O}}", "error",
        "name", json_from_bytes(span_slice(json_get_span(error, "name"), 0, NAME_MAX_BYTES)),
        "message", take_text(report, json_get_span(error, "message")),
        "traceback", traceback);
    // clang-format on
}

static int report_pictures(struct report *report, struct err *err)
{
    uint64_t left_out = (uint64_t)MAX(json_get_integer(report->given, "images_left_out"), 0);
    size_t index;
    const json_t *data;
    json_array_foreach(json_object_get(report->given, "images"), index, data) {
        left_out += !call_add_picture(report->call, json_span(data));
    }
    return call_report_pictures(report->call, left_out, &report->note, err);
}

static int report_all(struct report *report, const struct kernel_request *request,
                      const struct kernel_reply *reply, struct err *err)
{
    struct call *call = report->call;
    if (check_status(report, request, err) < 0)
        return -1;
    OWNED_JSON *out = take_text(report, json_get_span(report->given, "stdout"));
    OWNED_JSON *errors = take_text(report, json_get_span(report->given, "stderr"));
    print_part(call, "", json_span(out));
    print_part(call, "[stderr]\n", json_span(errors));
    if (report_value(report, err) < 0 || report_error(report, err) < 0 ||
        report_pictures(report, err) < 0)
        return -1;
    OWNED_JSON *blocked = denials_report(call->sandbox, call->began_ms, &report->note);
    explain_status(report, request, reply);

    const struct buf *note = &report->note;
    int64_t cell = MAX(json_get_integer(report->given, "cell"), 0);
    int64_t duration_ms = MAX(json_get_integer(report->given, "duration_ms"), 0);
    buf_printf(&call->text, "[%s, ", report->status);
    if (cell > 0)
        buf_printf(&call->text, "%" PRId64 " ms, cell %" PRId64 " of ", duration_ms, cell);
    buf_printf(&call->text, "%s context %s in %s%s%s]", request->language, request->context,
               call->sandbox->name, note->length > 0 ? ". " : "", buf_string(note));
    // clang-format off
    return call_set(call, err, "{s:s, s:s, s:s, s:I, s:o*, s:O, s:O, s:b, s:I, s:O, s:o*}",
        "context", request->context,
        "language", request->language,
        "status", report->status,
        "cell", (json_int_t)cell,
        "fresh", json_get_bool(report->given, "fresh") ? json_true() : NULL,
        "stdout", out,
        "stderr", errors,
        "truncated", report->is_truncated,
        "duration_ms", (json_int_t)duration_ms,
        "blocked", blocked,
        "note", note->length > 0 ? json_from_bytes(buf_span(note)) : NULL);
    // clang-format on
}

/* The value counts as the end of stdout, and the traceback as that of stderr. */
static void trace_output(struct call *call)
{
    OWNED_BUF out = {0};
    OWNED_BUF errors = {0};
    buf_append_span(&out, json_get_span(call->result, "stdout"));
    buf_append_span(&out, json_get_span(call->result, "result"));
    buf_append_span(&errors, json_get_span(call->result, "stderr"));
    buf_append_span(&errors, json_get_span(json_object_get(call->result, "error"), "traceback"));
    call_trace_output(call, buf_span(&out), buf_span(&errors));
}

static int refuse_to_guess(const struct kernel_choice *choice, const char *why, struct err *err)
{
    OWNED_BUF names = {0};
    for (size_t i = 0; i < choice->count; i++)
        buf_printf(&names, "%s{" TARGET "}", i > 0 ? " or " : "", choice->names[i].language,
                   choice->names[i].context);
    return err_set(err, ERR_INVALID_ARGUMENT, "%s Say which one you mean, such as %s.", why,
                   buf_string(&names));
}

/* Fills in "language" and "context", so that the trace too says where the call went. */
static int choose_context(struct call *call, struct err *err)
{
    json_t *arguments = call->arguments;
    const char *given = json_get_string(arguments, "context");
    const char *language = json_get_string(arguments, "language");
    const char *context = given ?: DEFAULT_CONTEXT;
    struct kernel_choice choice = {0};
    int claim = KERNEL_IDLE;
    if (!language && json_get_span(arguments, "code").length == 0)
        claim = kernel_choose(call->sandbox, &call->id, given, &choice, err);
    if (claim < 0)
        return -1;
    if (choice.count > 1 && claim == KERNEL_RUNNING)
        return refuse_to_guess(&choice, "Several contexts are running a cell.", err);

    if (choice.count == 1 || claim > KERNEL_IDLE) {
        const struct kernel_name *found = &choice.names[0];
        bool is_default = is(found->language, DEFAULT_LANGUAGE) && is(found->context, context);
        if (!is_default && json_get_bool(arguments, "reset"))
            return refuse_to_guess(&choice, "A reset loses a context's variables.", err);
        language = found->language;
        context = found->context;
    }
    return json_object_update_new(arguments,
                                  json_pack("{s:s, s:s}", "language", language ?: DEFAULT_LANGUAGE,
                                            "context", context)) < 0
               ? err_no_memory(err)
               : 0;
}

int tool_code_run(struct call *call, struct err *err)
{
    if (choose_context(call, err) < 0)
        return -1;
    const json_t *arguments = call->arguments;
    double timeout_seconds = json_get_number(arguments, "timeout_seconds");
    struct kernel_request request = {
        .id = call->id,
        .language = json_get_string(arguments, "language"),
        .context = json_get_string(arguments, "context"),
        .code = json_object_get(arguments, "code"),
        .interrupts = json_get_bool(arguments, "interrupt"),
        .resets = json_get_bool(arguments, "reset"),
        .wait_ms = call_wait_ms(call, UINT32_MAX),
        .timeout_ms = timeout_seconds > 0 ? MAX((uint64_t)(timeout_seconds * 1000), 1) : 0,
        .max_bytes = (uint32_t)json_get_integer(arguments, "max_bytes"),
    };
    /* Models fill in what they were told to leave out. */
    if (json_string_length(request.code) == 0)
        request.code = NULL;
    if (request.interrupts && !request.code && !json_has(arguments, "wait_seconds"))
        request.wait_ms = MIN(request.wait_ms, INTERRUPT_WAIT_MS);

    CLEANUP(kernel_reply_free) struct kernel_reply reply = {0};
    int result = kernel_run(call->sandbox, &request, &reply, err);
    call->has_run = result == 0 || err->code == ERR_UNAVAILABLE;
    if (result < 0)
        return -1;

    struct report report = {call, reply.result, .max_bytes = request.max_bytes,
                            .is_truncated = json_get_bool(reply.result, "truncated")};
    result = report_all(&report, &request, &reply, err);
    call->has_run = report.status != NULL;
    buf_free(&report.note);
    if (result == 0)
        trace_output(call);
    return result;
}
