#include "runtime/init/protocol.h"
#include "tests/unit/unit.h"

#define PACKED(literal) ((struct init_strings){span_of(literal, sizeof(literal))})

/* Whether the parser takes what the writer makes of `value`. */
#define ACCEPTS(name, value)                        \
    ({                                              \
        OWNED_BUF bytes = {0};                      \
        struct name parsed;                         \
        name##_put(&bytes, &(value));               \
        name##_get(buf_span(&bytes), &parsed) == 0; \
    })

/* The same, with one field changed. */
#define assert_refused(name, valid, field, value) \
    do {                                          \
        struct name changed = valid;              \
        changed.field = value;                    \
        assert_true(ACCEPTS(name, valid));        \
        assert_false(ACCEPTS(name, changed));     \
    } while (0)

static void test_a_frame_is_taken_only_when_whole(UNUSED void **state)
{
    OWNED_BUF bytes = {0};
    init_frame_put(&bytes, &(struct init_frame){7, INIT_READ, span_of_string("abc")});
    size_t length = bytes.length;
    buf_append_string(&bytes, "next");

    struct init_frame frame;
    for (size_t i = 0; i < length; i++)
        assert_int_equal(init_frame_get(span_of(bytes.data, i), &frame), 0);
    assert_int_equal(init_frame_get(buf_span(&bytes), &frame), INIT_HEADER_BYTES + 3);
    assert_int_equal(frame.tag, 7);
    assert_int_equal(frame.type, INIT_READ);
    assert_true(span_equal(frame.payload, span_of_string("abc")));
}

static void test_a_long_frame_is_refused_by_its_header(UNUSED void **state)
{
    OWNED_BUF bytes = {0};
    wire_put_u32(&bytes, INIT_PAYLOAD_MAX + 1);
    struct init_frame frame;
    assert_int_equal(init_frame_get(buf_span(&bytes), &frame), -1);
}

static void test_a_start_comes_back_as_it_was_sent(UNUSED void **state)
{
    const struct init_start sent = {
        .request = request_id_new(),
        .kind = INIT_JOB_COMMAND,
        .flags = INIT_START_TTY | INIT_START_LOSSLESS,
        .timeout_ms = (uint64_t)1 << 40,
        .limits = {1, 2, 3, 4},
        .user = "app",
        .workdir = "/workspace",
        .shell = "main",
        .argv = PACKED("echo\0\0last"),
        .env = PACKED("A=1\0B="),
        .rows = 50,
        .columns = 120,
        .input = span_of("\0in", 3),
    };
    OWNED_BUF bytes = {0};
    init_start_put(&bytes, &sent);

    struct init_start got;
    for (size_t i = 0; i < bytes.length; i++)
        assert_int_equal(init_start_get(span_of(bytes.data, i), &got), -1);
    buf_append_string(&bytes, "a field of a later version");
    assert_int_equal(init_start_get(buf_span(&bytes), &got), 0);

    assert_true(request_id_equal(&got.request, &sent.request));
    assert_int_equal(got.flags, sent.flags);
    assert_int_equal(got.timeout_ms, sent.timeout_ms);
    assert_memory_equal(&got.limits, &sent.limits, sizeof(got.limits));
    assert_string_equal(got.user, "app");
    assert_string_equal(got.workdir, "/workspace");
    assert_string_equal(got.cwd, "");
    assert_string_equal(got.shell, "main");
    assert_string_equal(init_strings_next(&got.argv), "echo");
    assert_string_equal(init_strings_next(&got.argv), "");
    assert_string_equal(init_strings_next(&got.argv), "last");
    assert_null(init_strings_next(&got.argv));
    assert_true(span_equal(got.env.packed, sent.env.packed));
    assert_null(init_strings_next(&got.overrides));
    assert_int_equal(got.rows, 50);
    assert_int_equal(got.columns, 120);
    assert_true(span_equal(got.input, sent.input));
}

static void test_requests_out_of_range_are_refused(UNUSED void **state)
{
    const struct init_start start = {.kind = INIT_JOB_FILES};
    assert_refused(init_start, start, kind, 0);
    assert_refused(init_start, start, flags, 1U << 20);
    assert_refused(init_start, start, rows, UINT16_MAX + 1);
    assert_refused(init_start, start, argv.packed, span_of_string("no NUL"));
    assert_refused(init_start, start, env, PACKED("A=1\0NAME"));
    assert_refused(init_start, start, overrides, PACKED("=value"));

    static const char text[INIT_WAIT_FOR_MAX + 1];
    const struct init_read read = {.max_bytes = INIT_CHUNK_MAX, .cursor = INIT_CURSOR_UNREAD};
    assert_refused(init_read, read, max_bytes, INIT_CHUNK_MAX + 1);
    assert_refused(init_read, read, wait_for, span_of(text, sizeof(text)));

    const struct init_write write = {.close = true};
    assert_refused(init_write, write, offset, UINT64_MAX);
    const struct init_kill kill = {.signal = 64};
    assert_refused(init_kill, kill, signal, 1000);
    const struct init_end_all end_all = {.state = INIT_JOB_DISK_FULL};
    assert_refused(init_end_all, end_all, state, INIT_JOB_RUNNING);
}

static void test_output_that_cannot_be_true_is_refused(UNUSED void **state)
{
    const struct init_output output = {.total_bytes = 10, .cursor = 10, .exit_code = 255};
    assert_refused(init_output, output, state, INIT_JOB_STATE_COUNT);
    assert_refused(init_output, output, exit_code, 256);
    assert_refused(init_output, output, cursor, 11);
    assert_refused(init_output, output, dropped_bytes, 11);
    assert_refused(init_output, output, total_bytes, UINT64_MAX);
    assert_refused(init_output, output, err.tail, span_of_string("with nothing omitted"));
}

static void test_a_status_that_cannot_be_true_is_refused(UNUSED void **state)
{
    char command[INIT_SUMMARY_MAX + 2] = "";
    memset(command, 'x', INIT_SUMMARY_MAX + 1);
    const struct init_status status = {
        .job_count = 1, .jobs = {{.command = command + 1}}, .port_count = 2, .ports = {22, 80}};
    assert_refused(init_status, status, jobs[0].command, command);
    assert_refused(init_status, status, jobs[0].state, INIT_JOB_STATE_COUNT);
    assert_refused(init_status, status, ports[1], 22);

    /* Zeros make valid summaries but for their strings, so each gets an empty one. */
    OWNED_BUF bytes = {0};
    buf_append(&bytes, (uint8_t[24]){0}, 24);
    wire_put_u32(&bytes, INIT_STATUS_JOBS_MAX + 1);
    for (int i = 0; i <= INIT_STATUS_JOBS_MAX; i++) {
        buf_append(&bytes, (uint8_t[17]){0}, 17);
        wire_put_string(&bytes, "");
    }
    wire_put_u32(&bytes, 0);
    struct init_status got;
    assert_int_equal(init_status_get(buf_span(&bytes), &got), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_frame_is_taken_only_when_whole),
        cmocka_unit_test(test_a_long_frame_is_refused_by_its_header),
        cmocka_unit_test(test_a_start_comes_back_as_it_was_sent),
        cmocka_unit_test(test_requests_out_of_range_are_refused),
        cmocka_unit_test(test_output_that_cannot_be_true_is_refused),
        cmocka_unit_test(test_a_status_that_cannot_be_true_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
