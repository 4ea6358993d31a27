/* What a keeper works out for a job: its user, its variables and its CPUs. */
#include "runtime/init/keeper/cpus.h"
#include "runtime/init/keeper/plain_file.h"
#include "runtime/init/keeper/user.h"
#include "runtime/init/keeper/words.h"
#include "tests/unit/unit.h"

#define PASSWD                          \
    "root:x:0:0:root:/root:/bin/bash\n" \
    "# a comment\n\n"                   \
    "application:x:7:7::/srv:/bin/sh\n" \
    "minus:x:4294967295:0::/:/bin/sh\n" \
    "app:x:1000:100:An app:/home/app:/bin/sh"
#define GROUP                  \
    "users:x:100:app\n"        \
    "wheel:x:10:application\n" \
    "video:x:44:other,app\n"

static struct user user;
static struct err err;

static int resolve(const char *wanted)
{
    return user_resolve(wanted, span_of_string(PASSWD), span_of_string(GROUP), &user, &err);
}

static void test_a_name_or_its_uid_brings_home_and_groups(UNUSED void **state)
{
    const char *const forms[] = {"app", "1000"};
    for (size_t i = 0; i < ARRAY_LENGTH(forms); i++) {
        assert_ok(resolve(forms[i]), err);
        assert_int_equal(user.uid, 1000);
        assert_int_equal(user.gid, 100);
        assert_string_equal(user.name, "app");
        assert_string_equal(user.home, "/home/app");
        assert_int_equal(user.group_count, 2);
        assert_int_equal(user.groups[0], 100);
        assert_int_equal(user.groups[1], 44);
    }
}

static void test_a_named_group_is_the_only_one(UNUSED void **state)
{
    assert_ok(resolve("app:wheel"), err);
    assert_int_equal(user.gid, 10);
    assert_int_equal(user.group_count, 0);
}

static void test_numbers_and_root_need_no_entry(UNUSED void **state)
{
    assert_ok(resolve("1234:5678"), err);
    assert_int_equal(user.uid, 1234);
    assert_int_equal(user.gid, 5678);
    assert_string_equal(user.home, "/");

    assert_ok(user_resolve("root:root", span_of("", 0), span_of("", 0), &user, &err), err);
    assert_int_equal(user.uid, 0);
    assert_string_equal(user.home, "/root");
}

/* setresuid() takes -1 as "no change", which would leave the job as root. */
static void test_unknown_names_and_the_id_minus_one_are_errors(UNUSED void **state)
{
    const char *const unknown[] = {"ap", "app:staff", "minus", "4294967295", "-1", "app:-1"};
    for (size_t i = 0; i < ARRAY_LENGTH(unknown); i++) {
        assert_int_equal(resolve(unknown[i]), -1);
        assert_int_equal(err.code, ERR_NOT_FOUND);
    }
}

static void test_only_plain_files_are_read(UNUSED void **state)
{
    OWNED_BUF text = {0};
    assert_ok(plain_file_read("/no/such/file", KIB, &text, &err), err);
    assert_int_equal(text.length, 0);
    assert_int_equal(plain_file_read("/dev/zero", KIB, &text, &err), -1);
    assert_contains(err.message, "not a regular file");
    assert_int_equal(plain_file_read("/proc/self/exe", KIB, &text, &err), -1);
    assert_int_equal(err.code, ERR_LIMIT);
}

static void test_a_later_variable_replaces_one_of_its_name(UNUSED void **state)
{
    CLEANUP(words_free) struct words words = {0};
    words_put(&words, "PATHS=a");
    words_put(&words, "PATH=b");
    words_put(&words, "PATH=c=d");
    words_set_default(&words, "PATH", "e");
    words_set_default(&words, "PAT", "");

    assert_int_equal(words.count, 3);
    assert_string_equal(words_get(&words, "PATHS"), "a");
    assert_string_equal(words_get(&words, "PATH"), "c=d");
    assert_string_equal(words.items[2], "PAT=");
    assert_null(words.items[3]);
}

static void test_cpus_go_round_within_the_allowed(UNUSED void **state)
{
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (unsigned cpu = 2; cpu <= 8; cpu += 2)
        CPU_SET(cpu, &allowed);

    cpu_set_t chosen = cpus_choose(&allowed, 8, 2);
    assert_int_equal(CPU_COUNT(&chosen), 2);
    assert_true(CPU_ISSET(8, &chosen) && CPU_ISSET(2, &chosen));
    chosen = cpus_choose(&allowed, 5, 100);
    assert_true(CPU_EQUAL(&chosen, &allowed));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_name_or_its_uid_brings_home_and_groups),
        cmocka_unit_test(test_a_named_group_is_the_only_one),
        cmocka_unit_test(test_numbers_and_root_need_no_entry),
        cmocka_unit_test(test_unknown_names_and_the_id_minus_one_are_errors),
        cmocka_unit_test(test_only_plain_files_are_read),
        cmocka_unit_test(test_a_later_variable_replaces_one_of_its_name),
        cmocka_unit_test(test_cpus_go_round_within_the_allowed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
