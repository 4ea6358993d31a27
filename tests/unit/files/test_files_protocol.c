#include "tests/unit/files/support.h"

static void test_a_request_may_grow_but_not_shrink(UNUSED void **state)
{
    OWNED_BUF bytes = {0};
    files_request_put(&bytes, &(struct files_request){FILES_LIST, "src", 5, .list = {"*.c", 2, 9}});
    buf_consume(&bytes, sizeof(uint32_t));

    struct err err;
    struct files_request request;
    for (size_t length = 0; length < bytes.length; length++)
        assert_int_equal(files_request_get(span_of(bytes.data, length), &request, &err), -1);

    wire_put_string(&bytes, "a later field");
    assert_ok(files_request_get(buf_span(&bytes), &request, &err), err);
    assert_string_equal(request.path, "src");
    assert_string_equal(request.list.glob, "*.c");
    assert_int_equal(request.list.max_results, 9);
}

static void test_a_later_operation_is_unsupported(UNUSED void **state)
{
    struct files_request request = {.operation = 200, .path = "x"};
    assert_job_fails(run_job(request, BYTES("")), ERR_UNSUPPORTED, "sandbox_control");
}

static int pass(struct files_read_reply read)
{
    struct err err;
    struct files_reply reply = {.read = read};
    OWNED_BUF bytes = {0};
    files_reply_put(&bytes, FILES_READ, &reply);
    wire_put_u8(&bytes, 7);
    return files_reply_get(buf_span(&bytes), FILES_READ, &reply, &err);
}

static void test_a_reply_is_checked(UNUSED void **state)
{
    assert_int_equal(pass((struct files_read_reply){.size = 1}), 0);
    assert_int_equal(pass((struct files_read_reply){.size = UINT64_MAX}), -1);
    assert_int_equal(pass((struct files_read_reply){.charset = CHARSET_COUNT}), -1);
    assert_int_equal(pass((struct files_read_reply){.kind = FILES_CONTENT_COUNT}), -1);
    assert_int_equal(
        pass((struct files_read_reply){FILES_CONTENT_PICTURE, .content = BYTES("<svg>")}), -1);
}

static void test_an_error_is_made_valid(UNUSED void **state)
{
    struct err err = {.code = ERR_DENIED, .retry_after_seconds = 2};
    memset(err.message, 0xFF, sizeof(err.message) - 1);
    OWNED_BUF bytes = {0};
    files_error_put(&bytes, &err);

    struct files_reply reply;
    assert_int_equal(files_reply_get(buf_span(&bytes), FILES_READ, &reply, &err), -1);
    assert_int_equal(err.code, ERR_DENIED);
    assert_int_equal(err.retry_after_seconds, 2);
    assert_true(err.message[0] != '\0' && text_is_utf8(span_of_string(err.message)));
}

static void test_a_cut_row_is_noticed(UNUSED void **state)
{
    OWNED_BUF bytes = {0};
    files_line_put(&bytes, &(struct files_line){"a", 1, true, BYTES("x")});
    files_line_put(&bytes, &(struct files_line){"b", 2, true, BYTES("y")});

    struct files_line line;
    struct wire rows = wire_of(span_of(bytes.data, bytes.length - 1));
    assert_true(files_line_next(&rows, &line));
    assert_false(files_line_next(&rows, &line));
    assert_false(wire_ok(&rows));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(test_a_request_may_grow_but_not_shrink),
        scratch_test(test_a_later_operation_is_unsupported),
        scratch_test(test_a_reply_is_checked),
        scratch_test(test_an_error_is_made_valid),
        scratch_test(test_a_cut_row_is_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
