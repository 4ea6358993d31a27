/*
 * The binary stream to one command. The connection's fiber carries the output, and a second one the
 * input, since either direction may have to wait while the other goes on.
 */

#include "mcp-server/command.h"
#include "mcp-server/local.h"
#include "runtime/base/clock.h"
#include "runtime/sandbox/checks.h"
#include "runtime/sandbox/egress.h"

#define FRAME_HEADER_BYTES 5
#define FRAME_MAX_BYTES MIB
#define QUEUED_BYTES_MAX MIB
#define POLL_WAIT_MS 3600000

enum frame_type {
    FRAME_INPUT = 0,
    FRAME_STDOUT = 1,
    FRAME_STDERR = 2,
    FRAME_RESIZE = 3,
    FRAME_SIGNAL = 4,
    FRAME_END = 5,
};

struct relay {
    struct local_client *client;
    struct call call;
    struct job job;
    struct fiber *output_fiber;
    struct fiber *input_fiber; /* NULL once it has returned */
    uint64_t input_bytes;
    struct mask masks[2]; /* for stdout and stderr */
    struct fiber_queue changed;
};

static void on_drained(void *context)
{
    struct relay *relay = context;
    fiber_wake_all(&relay->changed);
    if (stream_is_broken(relay->client->stream))
        fiber_cancel(relay->output_fiber);
}

static void on_data(void *context, struct span data)
{
    struct relay *relay = context;
    struct local_client *client = relay->client;
    buf_append_span(&client->early, data);
    stream_pause(client->stream, client->early.length > FRAME_HEADER_BYTES + FRAME_MAX_BYTES);
    fiber_wake_all(&relay->changed);
}

/* The protocol has a frame for the end of input, so the stream's end means that the client is gone.
 */
static void on_end(void *context, bool broken UNUSED)
{
    struct relay *relay = context;
    relay->client->has_ended = true;
    fiber_cancel(relay->output_fiber);
}

static void send_frame(struct relay *relay, enum frame_type type, struct span content)
{
    OWNED_BUF frame = {0};
    wire_put_u8(&frame, (uint8_t)type);
    wire_put_bytes(&frame, content);
    if (frame.failed)
        fiber_cancel(relay->output_fiber);
    else if (content.length > 0)
        stream_write(relay->client->stream, buf_span(&frame));
}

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
    struct buf *received = &relay->client->early;
    while (!fiber_is_cancelled()) {
        struct wire wire = wire_of(buf_span(received));
        uint8_t type = wire_get_u8(&wire);
        struct span content = wire_get_bytes(&wire);
        if (!wire_ok(&wire)) {
            if (received->failed || received->length > FRAME_HEADER_BYTES + FRAME_MAX_BYTES)
                fiber_cancel(relay->output_fiber);
            stream_pause(relay->client->stream, false);
            fiber_wait_cancellable(&relay->changed, FIBER_FOREVER);
            continue;
        }

        /* A copy, since more may be received while it is handled. */
        OWNED_BUF copy = {0};
        buf_append_span(&copy, content);
        buf_consume(received, FRAME_HEADER_BYTES + content.length);
        if (copy.failed)
            fiber_cancel(relay->output_fiber);
        else
            handle_frame(relay, type, buf_span(&copy));
    }
    relay->input_fiber = NULL;
    fiber_wake_all(&relay->changed);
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
        send_frame(relay, type, bytes);
}

/* Returns the last frame's content. */
static json_t *carry_output(struct relay *relay)
{
    struct init_read read = {
        .flags = INIT_READ_ANY, .max_bytes = FRAME_MAX_BYTES / 4, .wait_ms = POLL_WAIT_MS};
    /* What the command left behind may go on writing for good, so we stop where it ended. */
    for (uint64_t end = UINT64_MAX;;) {
        while (stream_queued_bytes(relay->client->stream) > QUEUED_BYTES_MAX &&
               !fiber_is_cancelled())
            fiber_wait_cancellable(&relay->changed, FIBER_FOREVER);

        OWNED_BUF reply = {0};
        struct init_output output;
        struct err err;
        if (job_read(&relay->job, read, &reply, &output, &err) < 0)
            return local_error(&err);
        if (output.dropped_bytes > 0) {
            err_set(&err, ERR_LIMIT, "Output was lost, since the host's disk is full.");
            return local_error(&err);
        }
        read.cursor = output.cursor;
        if (output.state != INIT_JOB_RUNNING)
            end = MIN(end, output.total_bytes);
        send_output(relay, FRAME_STDOUT, output.out.head, read.cursor >= end);
        send_output(relay, FRAME_STDERR, output.err.head, read.cursor >= end);
        if (read.cursor >= end)
            return describe_end(relay, &output);
    }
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

    OWNED_JSON *arguments = NULL;
    if (check_member(hello, "create", "sandbox_create", &arguments, err) < 0)
        return -1;
    return call_create_sandbox(&relay->call, arguments, true, err);
}

static int run(struct relay *relay, json_t **out_end, struct err *err)
{
    static const struct stream_events events = {on_data, on_end, on_drained};
    struct local_client *client = relay->client;
    struct call *call = &relay->call;
    struct init_start start = {
        .flags = INIT_START_LOSSLESS,
        .rows = (uint16_t)json_get_integer(client->hello, "rows"),
        .columns = (uint16_t)json_get_integer(client->hello, "cols"),
    };
    if (call_claim_sandbox(call, err) < 0 ||
        sandbox_wake(call->sandbox, &client->caller.policy, &call->restarted, err) < 0 ||
        command_start(call, start, &relay->job, err) < 0)
        return -1;
    if (fiber_start(input_main, relay, &relay->input_fiber, err) < 0) {
        job_forget(&relay->job);
        return -1;
    }

    local_accept(client,
                 json_pack("{s:s, s:s, s:o}", "sandbox", call->sandbox->id.text, "process",
                           job_name(call->sandbox, relay->job.instance, relay->job.number).text,
                           "warnings", checks_warnings(call->sandbox, true)));
    stream_set_events(client->stream, &events, relay);
    if (client->has_ended)
        fiber_cancel(relay->output_fiber);

    for (size_t i = 0; i < ARRAY_LENGTH(relay->masks); i++)
        call_fill_mask(call, &relay->masks[i]);
    *out_end = carry_output(relay);
    for (size_t i = 0; i < ARRAY_LENGTH(relay->masks); i++)
        mask_free(&relay->masks[i]);
    if (!json_has(*out_end, "status"))
        job_forget(&relay->job);
    fiber_cancel(relay->input_fiber);
    while (relay->input_fiber)
        fiber_wait(&relay->changed, FIBER_FOREVER);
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
    };
    fiber_queue_init(&relay.changed);

    OWNED_JSON *end = NULL;
    int result = find_sandbox(&relay, err);
    if (result == 0) {
        watch_call_begin(relay.call.sandbox);
        result = run(&relay, &end, err);
        watch_call_end(relay.call.sandbox);
    }

    /* Before the last frame, so that it is gone when the client exits. */
    struct err ignored;
    if (json_has(client->hello, "create") && relay.call.sandbox)
        sandbox_delete(relay.call.sandbox, &ignored);

    OWNED_BUF text = {0};
    json_append(&text, end);
    if (result == 0)
        send_frame(&relay, FRAME_END, buf_span(&text));
    job_release(&relay.job);
    call_free(&relay.call);
    return result;
}
