#include "integrations/cli/context_ignore.h"
#include "tests/unit/unit.h"

static bool excludes(const char *text, const char *path)
{
    OWNED_BUF rules = {0};
    context_rules_parse(span_of_string(text), &rules);
    return context_rules_exclude(&rules, path);
}

static void test_dots_take_off_a_whole_part(void **state UNUSED)
{
    assert_true(excludes("./a//b/../c", "a/c"));
    assert_true(excludes("a/**.o", "a/b/c.o"));
    assert_true(excludes("a/**.o/../key", "a/key"));
    assert_false(excludes("a/**.o/../key", "a/b/key"));
}

static void test_a_rule_that_leaves_the_context_matches_nothing(void **state UNUSED)
{
    assert_false(excludes("../a", "a"));
    assert_true(excludes("secret\n!b/../../secret", "secret"));
    assert_true(excludes("/../a", "a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_dots_take_off_a_whole_part),
        cmocka_unit_test(test_a_rule_that_leaves_the_context_matches_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
