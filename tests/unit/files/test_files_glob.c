#include "runtime/init/files/glob.h"
#include "tests/unit/files/support.h"

struct row {
    const char *glob;
    const char *path;
    bool expected;
};

static void check(const struct row *rows, size_t count,
                  bool (*ask)(const struct glob *glob, const char *path))
{
    for (size_t i = 0; i < count; i++) {
        struct err err;
        CLEANUP(glob_free) struct glob glob = {0};
        assert_ok(glob_parse(&glob, rows[i].glob, &err), err);
        if (ask(&glob, rows[i].path) != rows[i].expected)
            fail_msg("%s against %s", rows[i].glob, rows[i].path);
    }
}

static void test_matching(UNUSED void **state)
{
    static const struct row rows[] = {
        {"", "a/b", true},
        {"*.c", "a.c", true},
        {"*.c", "src/deep/.a.c", true},
        {"*.c", "a.cc", false},
        {"*.c", "a.c/b", false},
        {"./*.c", "a.c", true},
        {"./*.c", "src/a.c", false},
        {"src/*.c", "src/a.c", true},
        {"src/*.c", "src/x/a.c", false},
        {"src/*.c", "x/src/a.c", false},
        {"src/**/*.c", "src/a.c", true},
        {"src/**/*.c", "src/x/y/a.c", true},
        {"src/**", "src/x/a", true},
        {"src/**", "src", false},
        {"**", "a", true},
        {"**/**/a", "a", true},
        {"**.c", "x/a.c", true},
        {"*.{c,h}", "a.h", true},
        {"*.{c,h}", "a.o", false},
        {"{a,b/{c,d}}.x", "b/d.x", true},
        {"a{,b}", "a", true},
        {"{a}", "{a}", true},
        {"{a,b", "{a,b", true},
        {"\\{a,b}", "{a,b}", true},
        {"?.c", "é.c", true},
        {"?.c", "\xFF.c", true},
        {"?.c", "ab.c", false},
        {"[a-cé]x", "éx", true},
        {"[!a-c]x", "bx", false},
        {"[]a]", "]", true},
        {"[a-]", "-", true},
        {"[a*", "[ab", true},
        {"\\*", "a", false},
        {"\\*", "*", true},
        {"app/[id]/*.tsx", "app/[id]/page.tsx", true},
        {"!*.c", "x/a.c", false},
        {"!*.c", "x/a.h", true},
    };
    check(rows, ARRAY_LENGTH(rows), glob_matches);
}

static void test_which_folders_are_worth_entering(UNUSED void **state)
{
    static const struct row rows[] = {
        {"", "a", true},
        {"*.c", "a/b", true},
        {"src/*.c", "src", true},
        {"src/*.c", "lib", false},
        {"src/*.c", "src/x", false},
        {"{src,lib}/**", "lib/x", true},
        {"!build", "x/build", false},
        {"!build", "src", true},
    };
    check(rows, ARRAY_LENGTH(rows), glob_may_match_below);
}

static void test_costly_globs_are_quick_or_refused(UNUSED void **state)
{
    OWNED_BUF stars = {0};
    OWNED_BUF folders = {0};
    OWNED_BUF name = {0};
    OWNED_BUF path = {0};
    for (int i = 0; i < 30; i++) {
        buf_append_string(&stars, "*a");
        buf_append_string(&folders, "**/a/");
        buf_append_string(&name, "aaaaaaaa");
        buf_append_string(&path, "a/a/");
    }
    buf_append_byte(&stars, 'b');
    buf_append_byte(&folders, 'b');
    const struct row rows[] = {{buf_string(&stars), buf_string(&name), false},
                               {buf_string(&folders), buf_string(&path), false}};
    check(rows, ARRAY_LENGTH(rows), glob_matches);

    struct err err;
    CLEANUP(glob_free) struct glob glob = {0};
    assert_int_equal(glob_parse(&glob, "{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}{a,b}", &err), -1);
    assert_contains(err.message, "too many");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_matching),
        cmocka_unit_test(test_which_folders_are_worth_entering),
        cmocka_unit_test(test_costly_globs_are_quick_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
