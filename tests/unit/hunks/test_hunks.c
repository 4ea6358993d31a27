/* What we assume of libgit2. */
#include <sys/resource.h>

#include "runtime/layers/hunks.h"
#include "tests/unit/unit.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* In place of the one that sends to the daemon. */
int reply_add_data(struct reply *reply, struct span data, UNUSED struct err *err)
{
    buf_append_span(&reply->packet, data);
    return 0;
}

static void assert_hunks(const char *old, const char *new, const char *expected)
{
    struct err err;
    struct reply reply = {0};
    assert_ok(hunks_load(&err), err);
    assert_ok(hunks_write(&reply, span_of_string(old), span_of_string(new), &err), err);
    assert_string_equal(buf_string(&reply.packet), expected);
    buf_free(&reply.packet);
}

static void test_hunks_are_as_those_of_git(UNUSED void **state)
{
    assert_hunks("a\n", "a\n", "");
    assert_hunks("", "a\n", "@@ -0,0 +1 @@\n+a\n");
    assert_hunks("a\r\n", "a", "@@ -1 +1 @@\n-a\r\n+a\n\\ No newline at end of file\n");
}

static void test_a_lack_of_memory_is_not_taken_for_no_difference(UNUSED void **state)
{
    OWNED_BUF lines = {0};
    for (size_t i = 0; i < 4 * MIB; i++)
        buf_append_string(&lines, "\n");
    assert_hunks("a\n", "", "@@ -1 +0,0 @@\n-a\n"); /* which starts the library */

    struct err err;
    struct reply reply = {0};
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){0, before.rlim_max}), 0);
    int result = hunks_write(&reply, buf_span(&lines), span_of_string("a\n"), &err);
    assert_int_equal(setrlimit(RLIMIT_AS, &before), 0);
    assert_int_equal(result, -1);
    assert_contains(err.message, "memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_hunks_are_as_those_of_git),
        cmocka_unit_test(test_a_lack_of_memory_is_not_taken_for_no_difference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
