/* exec, process_read, process_write and process_kill. */
#include <inttypes.h>
#include <signal.h>
#include <strings.h>

#include "mcp-server/tools/command.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/sandbox/egress.h"
#include "runtime/trace/trace.h"

/* Long enough for a prompt to answer what was just written to it. */
#define READ_WAIT_MS 500
#define TERM_GRACE_MS 2000
#define TERM_POLL_MS 20
#define SIGNAL_SETTLE_MS 100

/* Returns whether anything had to be replaced. */
static bool render_stream(struct buf *out, const struct init_stream_output *stream)
{
    bool replaced = text_append_valid(out, stream->head);
    if (stream->omitted_bytes > 0)
        buf_printf(out, "\n[... %" PRIu64 " bytes left out ...]\n", stream->omitted_bytes);
    return text_append_valid(out, stream->tail) || replaced;
}

static void end_line(struct buf *text)
{
    if (text->length > 0 && text->data[text->length - 1] != '\n')
        buf_append_byte(text, '\n');
}

static json_t *integer_if(bool present, uint64_t value)
{
    return present ? json_integer((json_int_t)MIN(value, INT64_MAX)) : NULL;
}

static void print_footer(struct call *call, const char *name, const struct init_output *output,
                         bool truncated, const struct buf *note)
{
    struct buf *text = &call->text;
    buf_printf(text, "[%s", command_status(output->state));
    if (output->state != INIT_JOB_RUNNING)
        buf_printf(text, ", exit code %u", output->exit_code);
    buf_printf(text, ", %" PRIu64 " ms, process %s in %s", output->duration_us / 1000, name,
               call->sandbox->name);
    if (truncated || output->state == INIT_JOB_RUNNING)
        buf_printf(text, ", cursor %" PRIu64 " of %" PRIu64 " bytes", output->cursor,
                   output->total_bytes);
    buf_printf(text, "%s%s]", note->length > 0 ? ". " : "", buf_string(note));
}

static int report_output(struct call *call, const struct job *job, const struct init_output *output,
                         const char *remark, struct err *err)
{
    OWNED_BUF out = {0};
    OWNED_BUF errors = {0};
    bool replaced = render_stream(&out, &output->out);
    replaced |= render_stream(&errors, &output->err);
    bool omitted = output->out.omitted_bytes > 0 || output->err.omitted_bytes > 0;
    bool more = output->cursor < output->total_bytes;
    bool truncated = omitted || more || output->dropped_bytes > 0;

    OWNED_BUF note = {0};
    command_explain(&note, call->sandbox, output);
    if (remark)
        buf_append_string(next_sentence(&note), remark);
    if (output->state == INIT_JOB_RUNNING)
        buf_append_string(next_sentence(&note),
                          "It still runs: process_read waits for more, and process_kill ends it.");
    if (omitted)
        buf_append_string(next_sentence(&note),
                          "To page through all the output, call process_read with cursor 0.");
    else if (more)
        buf_append_string(next_sentence(&note),
                          "There is more: call process_read with this cursor.");
    if (output->dropped_bytes > 0)
        buf_append_string(next_sentence(&note), "Some of the output is no longer kept.");
    if (replaced)
        buf_append_string(
            next_sentence(&note),
            "NULs and invalid UTF-8 are shown as U+FFFD: use base64 for exact bytes.");

    /* A denial is reported once, and that must be to the agent. */
    OWNED_JSON *blocked =
        call->is_peek ? json_array() : denials_report(call->sandbox, call->began_ms, &note);

    struct job_name name = job_name(call->sandbox, job->instance, job->number);
    buf_append_span(&call->text, buf_span(&out));
    end_line(&call->text);
    if (errors.length > 0) {
        buf_printf(&call->text, "[stderr]\n%s", buf_string(&errors));
        end_line(&call->text);
    }
    print_footer(call, name.text, output, truncated, &note);
    if (out.failed || errors.failed || note.failed)
        return err_no_memory(err);

    // clang-format off
    return call_set(call, err, "{s:s, s:s, s:o*, s:s, s:s, s:b, s:o, s:o, s:o, s:O, s:o*, s:o*, s:o*}",
        "process", name.text,
        "status", command_status(output->state),
        "exit_code", integer_if(output->state != INIT_JOB_RUNNING, output->exit_code),
        "stdout", buf_string(&out),
        "stderr", buf_string(&errors),
        "truncated", truncated,
        "total_bytes", integer_if(true, output->total_bytes),
        "cursor", integer_if(true, output->cursor),
        "duration_ms", integer_if(true, output->duration_us / 1000),
        "blocked", blocked,
        "dropped_bytes", integer_if(output->dropped_bytes > 0, output->dropped_bytes),
        "replaced", replaced ? json_true() : NULL,
        "note", note.length > 0 ? json_from_bytes(buf_span(&note)) : NULL);
    // clang-format on
}

/* Where the call has seen all of it, that needs no further word with init. */
static void trace_end(struct call *call, const struct job *job, const struct init_output *output)
{
    if (!output || output->state == INIT_JOB_RUNNING ||
        output->out.head.length + output->err.head.length != output->total_bytes ||
        trace_is_following(call->sandbox, job)) {
        trace_follow(call->sandbox, call->step, job);
        return;
    }
    struct trace_output *gathered = trace_output_new(call->sandbox);
    trace_output_feed(gathered, output->out.head, output->err.head);
    call->exit =
        trace_output_finish(gathered, job_name(call->sandbox, job->instance, job->number).text,
                            command_status(output->state), output->exit_code, true);
}

int tool_exec(struct call *call, struct err *err)
{
    const json_t *arguments = call->arguments;
    bool background = json_get_bool(arguments, "background");
    bool keeps_input = background || json_get_bool(arguments, "tty");
    struct init_start start = {.flags = keeps_input ? 0 : INIT_START_CLOSE_INPUT,
                               .input = json_get_span(arguments, "stdin")};
    OWNED_JOB job = {0};
    if (command_start(call, start, &job, err) < 0)
        return -1;
    call->has_run = true;

    OWNED_BUF reply = {0};
    struct init_output output;
    struct init_read read = {.flags = INIT_READ_ENDS | INIT_READ_TEXT,
                             .max_bytes = (uint32_t)json_get_integer(arguments, "max_bytes"),
                             .wait_ms = call_wait_ms(call, background ? 0 : RUNTIME_CALL_WAIT_MS)};
    /* If it took whatever output had come by now, a later wait_for would miss that by chance. */
    bool only_starts = background && read.wait_ms == 0;
    int result = 0;
    if (only_starts) {
        result = job_read(&job, (struct init_read){.flags = INIT_READ_PEEK}, &reply, &output, err);
        /* That it lacks its program is no matter of chance. */
        only_starts = result < 0 || output.duration_us > 0;
    }
    if (!only_starts)
        result = job_read(&job, read, &reply, &output, err);
    if (fiber_is_cancelled()) {
        job_kill(&job, SIGKILL, NULL, err);
        result = err_set(err, ERR_UNAVAILABLE, "The call was cancelled, and its command killed.");
    }
    if (result == 0 && only_starts)
        output = (struct init_output){.state = INIT_JOB_RUNNING, .duration_us = output.duration_us};
    if (result == 0)
        result = report_output(call, &job, &output, NULL, err);
    trace_end(call, &job, result == 0 ? &output : NULL);
    return result;
}

static int find_job(const struct call *call, struct job *out_job, struct err *err)
{
    return job_find(call->sandbox, json_get_string(call->arguments, "process"), out_job, err);
}

int tool_process_read(struct call *call, struct err *err)
{
    const json_t *arguments = call->arguments;
    OWNED_JOB job = {0};
    if (find_job(call, &job, err) < 0)
        return -1;

    bool paging = json_has(arguments, "cursor");
    struct span wait_for = json_get_span(arguments, "wait_for");
    struct init_read read = {
        .flags =
            INIT_READ_TEXT | (paging ? 0 : INIT_READ_ENDS) | (call->is_peek ? INIT_READ_PEEK : 0),
        .cursor = paging ? (uint64_t)json_get_integer(arguments, "cursor") : INIT_CURSOR_UNREAD,
        .max_bytes = (uint32_t)json_get_integer(arguments, "max_bytes"),
        .wait_ms = call_wait_ms(call, wait_for.length > 0 ? RUNTIME_CALL_WAIT_MS : READ_WAIT_MS),
        .wait_for = wait_for,
    };
    OWNED_BUF reply = {0};
    struct init_output output;
    if (job_read(&job, read, &reply, &output, err) < 0)
        return -1;

    const char *remark = NULL;
    if (wait_for.length > 0 && !output.matched)
        remark =
            output.total_bytes == 0 && output.state == INIT_JOB_RUNNING
                ? "It has written nothing yet. Many programs hold their output back without a tty."
                : "wait_for did not appear in the new output. With cursor 0, it searches all.";
    if (report_output(call, &job, &output, remark, err) < 0)
        return -1;
    return wait_for.length > 0 ? call_set(call, err, "{s:b}", "matched", output.matched) : 0;
}

int tool_process_write(struct call *call, struct err *err)
{
    const json_t *arguments = call->arguments;
    struct init_write write = {
        .request = call->id,
        .wait_ms = RUNTIME_CALL_WAIT_MS,
        .close = json_get_bool(arguments, "close"),
        .rows = (uint32_t)json_get_integer(arguments, "rows"),
        .columns = (uint32_t)json_get_integer(arguments, "cols"),
        .data = json_get_span(arguments, "input"),
    };
    if ((write.rows == 0) != (write.columns == 0))
        return err_set(err, ERR_INVALID_ARGUMENT, "Give \"rows\" and \"cols\" together.");
    if (!json_has(arguments, "input") && !write.close && write.rows == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Give \"input\", \"close\", or \"rows\" and \"cols\".");

    OWNED_JOB job = {0};
    size_t taken;
    if (find_job(call, &job, err) < 0 || job_write(&job, write, &taken, err) < 0)
        return -1;

    struct job_name name = job_name(call->sandbox, job.instance, job.number);
    bool closed = write.close && taken == write.data.length;
    buf_printf(&call->text,
               "Wrote %zu byte%s to process %s in %s%s. process_read shows its output.", taken,
               taken == 1 ? "" : "s", name.text, call->sandbox->name,
               closed ? ", and ended its input" : "");
    if (taken < write.data.length)
        buf_append_string(&call->text, " It isn't reading, so the rest was not written.");
    return call_set(call, err, "{s:s, s:I, s:b}", "process", name.text, "written_bytes",
                    (json_int_t)taken, "closed", closed);
}

static int parse_signal(const char *text, int *out_signal, struct err *err)
{
    uint64_t number = 0;
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text + (text[0] == '-');
    text_parse_u64(name, &number);
    for (int signal = 1; signal < NSIG; signal++) {
        const char *known = sigabbrev_np(signal);
        if (number == (uint64_t)signal || (known && strcasecmp(name, known) == 0)) {
            *out_signal = signal;
            return 0;
        }
    }
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "There is no signal \"%s\". Use a name such as TERM, INT or KILL, or a number.",
                   text);
}

/* Leaves its output unread. */
static int await_end(const struct job *job, uint32_t wait_ms, struct init_output *out_output,
                     struct err *err)
{
    OWNED_BUF reply = {0};
    struct init_read read = {.flags = INIT_READ_PEEK, .wait_ms = wait_ms};
    return job_read(job, read, &reply, out_output, err);
}

/* What a command started may outlive it, and gets the same time to end. */
static int finish_off(const struct job *job, int64_t deadline_ms, struct err *err)
{
    for (uint32_t left; clock_monotonic_ms() < deadline_ms; fiber_sleep(TERM_POLL_MS)) {
        if (job_kill(job, 0, &left, err) < 0)
            return -1;
        if (left == 0)
            return 0;
    }
    return job_kill(job, SIGKILL, NULL, err);
}

int tool_process_kill(struct call *call, struct err *err)
{
    const char *given = json_get_string(call->arguments, "signal");
    int signal = SIGTERM;
    OWNED_JOB job = {0};
    if ((given && parse_signal(given, &signal, err) < 0) || find_job(call, &job, err) < 0)
        return -1;

    uint32_t count;
    struct init_output output;
    int64_t deadline_ms = clock_monotonic_ms() + TERM_GRACE_MS;
    uint32_t wait_ms = !given || signal == SIGKILL ? TERM_GRACE_MS : SIGNAL_SETTLE_MS;
    if (job_kill(&job, signal, &count, err) < 0 || await_end(&job, wait_ms, &output, err) < 0)
        return -1;
    if (!given && count > 0 &&
        (finish_off(&job, deadline_ms, err) < 0 || await_end(&job, wait_ms, &output, err) < 0))
        return -1;

    struct job_name name = job_name(call->sandbox, job.instance, job.number);
    bool ended = output.state != INIT_JOB_RUNNING;
    buf_printf(&call->text, "Signalled %u process%s of %s in %s. Its status: %s", count,
               count == 1 ? "" : "es", name.text, call->sandbox->name,
               command_status(output.state));
    if (ended)
        buf_printf(&call->text, ", exit code %u", output.exit_code);
    buf_append_byte(&call->text, '.');
    return call_set(call, err, "{s:s, s:s, s:o*, s:I}", "process", name.text, "status",
                    command_status(output.state), "exit_code", integer_if(ended, output.exit_code),
                    "signalled", (json_int_t)count);
}
