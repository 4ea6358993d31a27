#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/id.h"
#include "runtime/base/list.h"
#include "runtime/base/path.h"
#include "runtime/base/retry.h"
#include "runtime/base/wire.h"
#include "tests/unit/unit.h"

static void errors_gather_context(void **state UNUSED)
{
    struct err err;
    errno = ENOSPC;
    assert_int_equal(err_from_errno(&err, "write %s", "a"), -1);
    err_wrap(&err, "layer %d", 7);
    assert_string_equal(err.message, "layer 7: write a: No space left on device");
    assert_int_equal(err.code, ERR_LIMIT);
    assert_int_equal(err.errnum, ENOSPC);

    err_set(&err, ERR_DENIED, "(%.7s)", err.message);
    assert_string_equal(err.message, "(layer 7)");
    assert_int_equal(err_code_from_name(err_code_name(err.code)), ERR_DENIED);

    err_set_retry(&err, ERR_UNAVAILABLE, 3, "Busy.");
    assert_int_equal(err_reword(&err, "%s Try again.", err.message), -1);
    assert_string_equal(err.message, "Busy. Try again.");
    assert_true(err.code == ERR_UNAVAILABLE && err.retry_after_seconds == 3);
}

static void a_failed_buffer_stays_failed(void **state UNUSED)
{
    OWNED_BUF buf = {0};
    buf_printf(&buf, "%s-%d", "abc", 12);
    buf_consume(&buf, 2);
    assert_string_equal(buf_string(&buf), "c-12");

    assert_null(buf_reserve(&buf, SIZE_MAX));
    buf_append_string(&buf, "more");
    assert_true(buf.failed);
    assert_string_equal(buf_string(&buf), "c-12");
}

static void every_cut_of_a_message_is_refused(void **state UNUSED)
{
    OWNED_BUF message = {0};
    wire_put_u8(&message, 1);
    wire_put_u64(&message, UINT64_MAX - 1);
    wire_put_string(&message, "name");
    wire_put_bytes(&message, span_of("a\0b", 3));

    for (size_t length = 0; length <= message.length; length++) {
        struct wire wire = wire_of(span_of(message.data, length));
        bool same = wire_get_u8(&wire) == 1;
        same &= wire_get_u64(&wire) == UINT64_MAX - 1;
        same &= strcmp(wire_get_string(&wire), "name") == 0;
        same &= span_equal(wire_get_bytes(&wire), span_of("a\0b", 3));
        assert_int_equal(wire_ok(&wire), length == message.length);
        assert_int_equal(same, length == message.length);
    }
}

static void a_string_has_exactly_one_nul(void **state UNUSED)
{
    const struct span wrong[] = {span_of("", 0), span_of("ab", 2), span_of("a\0b\0", 4)};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++) {
        OWNED_BUF message = {0};
        wire_put_bytes(&message, wrong[i]);
        struct wire wire = wire_of(buf_span(&message));
        assert_string_equal(wire_get_string(&wire), "");
        assert_false(wire_ok(&wire));
    }
}

static void descriptors_that_were_not_asked_for_are_closed(void **state UNUSED)
{
    int pair[2], ends[2];
    char byte;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    assert_int_equal(pipe2(ends, O_NONBLOCK | O_CLOEXEC), 0);
    assert_int_equal(fd_send(pair[0], span_of("x", 1), &ends[1], 1), 0);
    close(ends[1]);

    assert_int_equal(fd_receive(pair[1], &byte, 1, NULL, 0), -1);
    assert_int_equal(errno, EMSGSIZE);
    assert_int_equal(read(ends[0], &byte, 1), 0);
}

static void sandbox_ids_have_one_form(void **state UNUSED)
{
    struct sandbox_id id = sandbox_id_new();
    struct sandbox_id parsed;
    assert_int_equal(sandbox_id_parse(id.text, &parsed), 0);
    assert_string_equal(parsed.text, id.text);

    const char *wrong[] = {
        "", "sb-", "sb-../../../a", "sb-ABCDEFGHJK", "sb-0123456789a", "xx-0123456789"};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_int_equal(sandbox_id_parse(wrong[i], &parsed), -1);
}

static void a_walk_may_remove_its_item(void **state UNUSED)
{
    struct item {
        int value;
        struct list link;
    } items[] = {{.value = 1}, {.value = 2}, {.value = 3}};
    struct list head;
    list_init(&head);
    for (size_t i = 0; i < ARRAY_LENGTH(items); i++)
        list_append(&head, &items[i].link);

    int digits = 0;
    list_for_each(struct item, item, &head, link) {
        digits = 10 * digits + item->value;
        list_remove(&item->link);
    }
    assert_int_equal(digits, 123);
    assert_true(list_is_empty(&head));
}

static void paths_are_cleaned_as_text(void **state UNUSED)
{
    const char *rows[][3] = {{"/w", "a//./b/", "/w/a/b"},
                             {"/w", "/a/../b", "/b"},
                             {"/w", "../../..", ""},
                             {"/w", "", "/w"},
                             {"", "/", ""},
                             {"", "..a/...", "/..a/..."}};
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED_BUF clean = {0};
        path_clean(&clean, rows[i][0], rows[i][1]);
        assert_string_equal(buf_string(&clean), rows[i][2]);
    }
    assert_true(path_is_within("/a", "/a") && path_is_within("/a/b", "/a"));
    assert_true(path_is_within("/a", ""));
    assert_false(path_is_within("/ab", "/a") || path_is_within("/a", "/a/b"));
}

static void retries_slow_down_until_one_succeeds(void **state UNUSED)
{
    struct retry retry = {"test", 100, 300, 0};
    struct err err = {0};
    const int64_t waits_ms[] = {100, 200, 300, 300};
    for (size_t i = 0; i < ARRAY_LENGTH(waits_ms); i++) {
        assert_true(retry_is_needed(&retry, -1, &err));
        assert_int_equal(retry.wait_ms, waits_ms[i]);
    }
    assert_false(retry_is_needed(&retry, 0, &err));
    assert_int_equal(retry.wait_ms, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_gather_context),
        cmocka_unit_test(a_failed_buffer_stays_failed),
        cmocka_unit_test(every_cut_of_a_message_is_refused),
        cmocka_unit_test(a_string_has_exactly_one_nul),
        cmocka_unit_test(descriptors_that_were_not_asked_for_are_closed),
        cmocka_unit_test(sandbox_ids_have_one_form),
        cmocka_unit_test(a_walk_may_remove_its_item),
        cmocka_unit_test(paths_are_cleaned_as_text),
        cmocka_unit_test(retries_slow_down_until_one_succeeds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
