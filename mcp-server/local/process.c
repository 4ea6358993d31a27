/*
 * The binary stream to one command. The connection's fiber carries the output, and a second one the
 * input, since either direction may have to wait while the other goes on.
 */

#include "mcp-server/local/frames.h"
#include "mcp-server/tools/command.h"
#include "runtime/base/clock.h"
#include "runtime/sandbox/checks.h"
#include "runtime/sandbox/egress.h"
#include "runtime/trace/trace.h"

#define POLL_WAIT_MS 3600000
#define HANG_UP_MS 5000

struct relay {
    struct local_client *client;
    struct call call;
    struct job job;
    struct local_frames frames;
    struct fiber *output_fiber;
    struct fiber *input_fiber; /* NULL once it has returned */
    uint64_t input_bytes;
    struct mask masks[2]; /* for stdout and stderr */
    struct trace_output *traced;
    struct fiber_queue input_ended;

    bool is_tunnel;  /* stdout is ciphertext, and the command ends with its input */
    uint64_t cursor; /* of the output that is sent */
    json_t *end;     /* the last frame's content */
};

/* Errors are dropped: they mean that the command has ended or closed its input, which is its right.
 */
static void handle_frame(struct relay *relay, uint8_t type, struct span content)
{
    struct wire wire = wire_of(content);
    struct init_write write = {.request = relay->call.id, .wait_ms = POLL_WAIT_MS};
    struct err ignored;
    size_t taken = 0;

    if (type == FRAME_SIGNAL) {
        job_kill(&relay->job, (int)wire_get_u32(&wire), NULL, &ignored);
    } else if (type == FRAME_RESIZE) {
        write.offset = relay->input_bytes;
        write.rows = wire_get_u32(&wire);
        write.columns = wire_get_u32(&wire);
        job_write(&relay->job, write, &taken, &ignored);
    } else if (type == FRAME_INPUT) {
        write.close = content.length == 0;
        write.data = content;
        do {
            write.offset = relay->input_bytes;
            if (job_write(&relay->job, write, &taken, &ignored) < 0)
                return;
            relay->input_bytes += taken;
            write.data = span_slice(write.data, taken, SIZE_MAX);
        } while (write.data.length > 0);
    }
}

static void input_main(void *context)
{
    struct relay *relay = context;
    struct err ignored;
    uint8_t type;
    struct span content;
    while (local_frames_await_frame(&relay->frames, FIBER_FOREVER, &ignored) == 0 &&
           local_frames_take(&relay->frames, &type, &content)) {
        /* A copy, since more may be received while it is handled. */
        OWNED_BUF copy = {0};
        buf_append_span(&copy, content);
        if (copy.failed)
            fiber_cancel(relay->output_fiber);
        else
            handle_frame(relay, type, buf_span(&copy));
    }
    relay->input_fiber = NULL;
    fiber_wake_all(&relay->input_ended);
}

static json_t *describe_end(const struct relay *relay, const struct init_output *output)
{
    OWNED_BUF note = {0};
    command_explain(&note, relay->call.sandbox, output);
    json_t *blocked = denials_report(relay->call.sandbox, relay->call.began_ms, &note);
    return json_pack("{s:s, s:I, s:o, s:o*}", "status", command_status(output->state), "exit_code",
                     (json_int_t)output->exit_code, "blocked", blocked, "note",
                     note.length > 0 ? json_from_bytes(buf_span(&note)) : NULL);
}

static void send_output(struct relay *relay, enum frame_type type, struct span bytes, bool is_last)
{
    struct mask *mask = &relay->masks[type == FRAME_STDERR];
    OWNED_BUF shown = {0};
    if (mask->values.length > 0) {
        mask_feed(mask, bytes, is_last, &shown);
        bytes = buf_span(&shown);
    }
    if (shown.failed || mask->values.failed)
        fiber_cancel(relay->output_fiber);
    else
        local_frames_send(&relay->frames, type, bytes);
}

/* `out_output` points into `reply`. */
static int read_output(struct relay *relay, uint32_t wait_ms, struct buf *reply,
                       struct init_output *out_output, struct err *err)
{
    struct init_read read = {.flags = INIT_READ_ANY,
                             .cursor = relay->cursor,
                             .max_bytes = FRAME_MAX_BYTES / 4,
                             .wait_ms = wait_ms};
    if (job_read(&relay->job, read, reply, out_output, err) < 0)
        return -1;
    if (out_output->dropped_bytes > 0)
        return err_set(err, ERR_LIMIT, "Output was lost, since the host's disk is full.");
    relay->cursor = out_output->cursor;
    trace_output_feed(relay->traced, relay->is_tunnel ? span_of("", 0) : out_output->out.head,
                      out_output->err.head);
    return 0;
}

/* Returns the last frame's content. */
static json_t *carry_output(struct relay *relay)
{
    /* What the command left behind may go on writing for good, so we stop where it ended. */
    for (uint64_t end = UINT64_MAX;;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        struct err err;
        if (local_frames_await_room(&relay->frames, FIBER_FOREVER, &err) < 0 ||
            read_output(relay, POLL_WAIT_MS, &reply, &output, &err) < 0)
            return local_error(&err);
        if (output.state != INIT_JOB_RUNNING)
            end = MIN(end, output.total_bytes);
        send_output(relay, FRAME_STDOUT, output.out.head, relay->cursor >= end);
        send_output(relay, FRAME_STDERR, output.err.head, relay->cursor >= end);
        if (relay->cursor >= end)
            return describe_end(relay, &output);
    }
}

/*
 * Lets a tunnel whose client has left end by itself, since a kill would take along what it has left
 * in the background. It takes the input fiber's place: the connection's own is cancelled by now.
 */
static void hang_up_main(void *context)
{
    struct relay *relay = context;
    int64_t deadline_ms = clock_monotonic_ms() + HANG_UP_MS;
    handle_frame(relay, FRAME_INPUT, span_of("", 0));
    for (int64_t left_ms; (left_ms = deadline_ms - clock_monotonic_ms()) > 0;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        struct err ignored;
        if (read_output(relay, (uint32_t)left_ms, &reply, &output, &ignored) < 0)
            break;
        if (output.state != INIT_JOB_RUNNING && relay->cursor >= output.total_bytes) {
            json_decref(relay->end);
            relay->end = describe_end(relay, &output);
            break;
        }
    }
    relay->input_fiber = NULL;
    fiber_wake_all(&relay->input_ended);
}

static void await_input_fiber(struct relay *relay)
{
    while (relay->input_fiber)
        fiber_wait(&relay->input_ended, FIBER_FOREVER);
}

static void end_command(struct relay *relay)
{
    struct err ignored;
    fiber_cancel(relay->input_fiber);
    await_input_fiber(relay);
    if (relay->is_tunnel && !json_has(relay->end, "status") &&
        fiber_start(hang_up_main, relay, &relay->input_fiber, &ignored) == 0)
        await_input_fiber(relay);
    if (!json_has(relay->end, "status"))
        job_forget(&relay->job);
}

static int check_member(const json_t *hello, const char *key, const char *tool, json_t **out,
                        struct err *err)
{
    return tool_check_arguments(tool_find(tool, false, err), json_object_get(hello, key), out, err);
}

static int find_sandbox(struct relay *relay, struct err *err)
{
    static const char *const not_here[] = {"stdin", "background", "wait_seconds", "max_bytes"};
    const json_t *hello = relay->client->hello;
    for (size_t i = 0; i < ARRAY_LENGTH(not_here); i++)
        if (json_has(json_object_get(hello, "exec"), not_here[i]))
            return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" has no meaning on a stream.",
                           not_here[i]);
    if (check_member(hello, "exec", "exec", &relay->call.arguments, err) < 0)
        return -1;
    if (!json_has(hello, "create"))
        return call_find_sandbox(&relay->call, err);

    if (relay->client->caller.is_limited)
        return err_set(err, ERR_DENIED, "This token works only in sandbox %s, and can create none.",
                       relay->client->caller.default_sandbox);
    OWNED_JSON *arguments = NULL;
    if (check_member(hello, "create", "sandbox_create", &arguments, err) < 0)
        return -1;
    /* Unlike a call, a stream can outwait a pull or a clone. */
    if (call_create_sandbox(&relay->call, arguments, true, err) < 0)
        return -1;
    return sandbox_await_creation(relay->call.sandbox, FIBER_FOREVER, err);
}

static void trace_end(struct relay *relay, const char *process, const json_t *end)
{
    const char *status = json_get_string(end, "status");
    json_t *members = trace_output_finish(TAKE(relay->traced), process, status ?: "lost",
                                          status ? json_get_integer(end, "exit_code") : -1, status);
    if (relay->input_bytes > 0)
        json_object_set_new(members, "input_bytes", json_integer((json_int_t)relay->input_bytes));
    /* Any command can ask for this, so the trace must not say that it printed nothing. */
    if (relay->is_tunnel) {
        json_object_del(members, "stdout");
        json_object_set_new(members, "tunnel", json_true());
    }
    trace_add(relay->call.sandbox, relay->call.step, "exit", members);
}

static int run(struct relay *relay, struct err *err)
{
    struct local_client *client = relay->client;
    struct call *call = &relay->call;
    struct init_start start = {
        .flags = INIT_START_LOSSLESS,
        .rows = (uint16_t)json_get_integer(client->hello, "rows"),
        .columns = (uint16_t)json_get_integer(client->hello, "cols"),
    };
    if (call_wake_sandbox(call, err) < 0 || call_begin_step(call, err) < 0 ||
        command_start(call, start, &relay->job, err) < 0)
        return -1;
    if (fiber_start(input_main, relay, &relay->input_fiber, err) < 0) {
        job_forget(&relay->job);
        return -1;
    }

    struct job_name name = job_name(call->sandbox, relay->job.instance, relay->job.number);
    call_trace_stream(call, name.text, NULL);
    relay->traced = trace_output_new(call->sandbox);
    json_t *warnings = checks_warnings(call->sandbox, true);
    json_array_extend(warnings, call->warnings);
    local_accept(client, json_pack("{s:s, s:s, s:o}", "sandbox", call->sandbox->id.text, "process",
                                   name.text, "warnings", warnings));
    local_frames_open(&relay->frames, client);

    /* A mask holds back what may start a value, for which the peer in a tunnel would wait. */
    if (!relay->is_tunnel)
        call_fill_mask(call, &relay->masks[0]);
    call_fill_mask(call, &relay->masks[1]);
    relay->end = carry_output(relay);
    for (size_t i = 0; i < ARRAY_LENGTH(relay->masks); i++)
        mask_free(&relay->masks[i]);
    end_command(relay);
    trace_end(relay, name.text, relay->end);
    return 0;
}

int local_serve_process(struct local_client *client, struct err *err)
{
    struct relay relay = {
        .client = client,
        .call = {.runtime = &client->server->runtime,
                 .caller = &client->caller,
                 .id = request_id_new(),
                 .began_ms = clock_monotonic_ms()},
        .output_fiber = fiber_self(),
        .is_tunnel = json_get_bool(client->hello, "tunnel"),
    };
    fiber_queue_init(&relay.input_ended);

    int result = find_sandbox(&relay, err);
    if (result == 0) {
        watch_call_begin(relay.call.sandbox);
        result = run(&relay, err);
        call_end_step(&relay.call);
        watch_call_end(relay.call.sandbox);
    }
    if (result < 0)
        call_trace_stream(&relay.call, NULL, err);

    /* Before the last frame, so that it is gone when the client exits. */
    struct err ignored;
    if (json_has(client->hello, "create") && relay.call.sandbox)
        sandbox_delete(relay.call.sandbox, &ignored);

    if (result == 0)
        local_frames_send_end(&relay.frames, relay.end);
    json_decref(relay.end);
    job_release(&relay.job);
    call_free(&relay.call);
    return result;
}
