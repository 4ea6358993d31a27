/*
 * The daemon against an init that says anything: its frames, its answers, and the lines of the
 * kernels and MCP servers that come in those. Every call must return.
 */
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/code/talk.h"
#include "runtime/loop/stream.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"
#include "tests/fuzz/support/shapes.h"

#define CALLS_MAX 16
#define AWAITED_ID "a"

struct init {
    struct wire input;
    struct stream *stream;
    struct buf requests;
};

/* A sound answer to a read, which carries any output. */
static void put_output(struct buf *payload, struct wire *input)
{
    struct init_output output = {.state = wire_get_u8(input) % INIT_JOB_STATE_COUNT};
    output.cursor = wire_get_u8(input);
    output.total_bytes = wire_get_u8(input);
    output.out.head = shape_bytes(input);
    output.err.head = shape_bytes(input);
    init_output_put(payload, &output);
}

/* Bytes that are no frame would leave the call waiting, so they are the last. */
static bool answer(struct init *init, uint32_t tag)
{
    OWNED_BUF payload = {0};
    OWNED_BUF frame = {0};
    static const uint8_t types[] = {INIT_OK, INIT_OK, INIT_ERROR, INIT_DESCRIPTOR};
    uint8_t how = wire_get_u8(&init->input) % (ARRAY_LENGTH(types) + 1);
    if (how == ARRAY_LENGTH(types) || !wire_ok(&init->input)) {
        stream_write(init->stream, span_slice(init->input.rest, 0, KIB));
        return false;
    }
    if (how == 0)
        put_output(&payload, &init->input);
    else
        buf_append_span(&payload, shape_bytes(&init->input));
    init_frame_put(&frame, &(struct init_frame){tag, types[how], buf_span(&payload)});
    stream_write(init->stream, buf_span(&frame));
    return true;
}

static void on_requests(void *context, struct span data)
{
    struct init *init = context;
    struct init_frame request;
    buf_append_span(&init->requests, data);
    for (long length; (length = init_frame_get(buf_span(&init->requests), &request)) > 0;) {
        buf_consume(&init->requests, (size_t)length);
        if (!answer(init, request.tag))
            stream_finish(init->stream);
    }
}

static void on_end(void *context UNUSED, bool broken UNUSED)
{
}

static void call(struct talk *talk, uint8_t which)
{
    const struct job *job = &talk->job;
    OWNED_BUF text = {0};
    OWNED_JSON *message = NULL;
    OWNED_FD fd = -1;
    struct init_output output;
    struct init_status status;
    struct err err = {0};
    size_t taken;
    bool is_known;

    switch (which % 8) {
    case 0:
        if (job_write(job, (struct init_write){.data = span_of("abc", 3)}, &taken, &err) == 0)
            FUZZ_REQUIRE(taken <= 3);
        break;
    case 1:
        if (job_read(job, (struct init_read){0}, &text, &output, &err) == 0)
            FUZZ_REQUIRE(command_status(output.state));
        break;
    case 2:
        job_status(job->init, true, &text, &status, &err);
        break;
    case 3:
        FUZZ_REQUIRE(init_link_fetch(job->init, INIT_DIAL, &text, &fd, &err) < 0);
        break;
    case 4:
        job_describe_end(&text, job, "make");
        break;
    case 5:
        talk_seek(talk, AWAITED_ID, TALK_RECENT_BYTES, &is_known, &err);
        break;
    case 6:
        if (talk_await(talk, AWAITED_ID, 0, NULL, NULL, &message, &err) == TALK_ANSWERED)
            FUZZ_REQUIRE(strcmp(json_get_string(message, "id"), AWAITED_ID) == 0);
        break;
    default:
        talk_describe_noise(talk, &text);
        FUZZ_REQUIRE(text_is_utf8(buf_span(&text)));
    }
    FUZZ_REQUIRE(err.code < ERR_CODE_COUNT && memchr(err.message, '\0', sizeof(err.message)));
}

static void run(void *context)
{
    static const struct stream_events events = {.data = on_requests, .end = on_end};
    struct init *init = context;
    OWNED_TALK talk = {.lines.max_bytes = KIB};
    struct err err;
    int fds[2];
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0 &&
                 init_link_new(fds[0], &talk.job.init, &err) == 0 &&
                 stream_new(fds[1], &events, init, &init->stream, &err) == 0);
    for (int i = 0; i < CALLS_MAX && init->input.rest.length > 0; i++)
        call(&talk, wire_get_u8(&init->input));
    stream_free(init->stream);
    buf_free(&init->requests);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    peer_run(run, &(struct init){.input = wire_of(span_of(data, size))});
    return 0;
}
