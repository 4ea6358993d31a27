#include "runtime/network/rules.h"
#include "tests/unit/unit.h"

static void rules_as_typed_mean_the_plain_rule(void **state UNUSED)
{
    static const char *const rows[][2] = {
        {" Example.ORG. ", "example.org"},
        {"https://example.org/", "example.org"},
        {"HTTP://example.org.:8080/", "example.org:8080"},
        {"ssh://example.org", "example.org:22"},
        {"postgres://db.internal:5432", "db.internal:5432"},
        {"*.Example.org:8000-8100", "*.example.org:8000-8100"},
        {"*.internal:1-65535", "*.internal:*"},
        {"192.0.2.1/32", "192.0.2.1"},
        {"192.0.2.0/24:443", "192.0.2.0/24:443"},
        {"0.0.0.0/0:*", "0.0.0.0/0:*"},
        {"::ffff:192.0.2.0/120", "192.0.2.0/24"},
        {"2001:DB8:0::1", "2001:db8::1"},
        {"[2001:db8::1]", "2001:db8::1"},
        {"https://[2001:db8::1]:8443/", "[2001:db8::1]:8443"},
        {"[2001:db8::/32]:443", "[2001:db8::/32]:443"},
        {"[2001:db8::]/32:443", "[2001:db8::/32]:443"},
        {"2001:db8::/32:443", "[2001:db8::/32]:443"},
        {"::/0", "::/0"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct err err;
        struct rule rule;
        OWNED_BUF plain = {0};
        assert_ok(rule_parse(rows[i][0], &rule, &err), err);
        rule_format(&plain, &rule);
        assert_string_equal(buf_string(&plain), rows[i][1]);
    }
}

static void other_rules_are_told_why_not(void **state UNUSED)
{
    static const char *const rows[][2] = {
        {"", "missing"},
        {"*", "\"public\""},
        {"*:443", "\"public\""},
        {"*.com", "Anyone can"},
        {"api*.example.org", "whole start"},
        {"10.0.*.*", "subnet"},
        {".example.org", "*.example.org"},
        {"example.org/a", "path"},
        {"https://example.org:443/a", "path"},
        {"https://192.0.2.0/24", "path"},
        {"https://[::1]/a", "path"},
        {"example.org?a", "path"},
        {"https://me:hunter2@example.org", "password"},
        {"bücher.example", "xn--"},
        {"a.org,b.org", "\",\""},
        {"0x7f.1", "number"},
        {"2130706433", "number"},
        {"example.org:0", "65535"},
        {"example.org:65536", "65535"},
        {"example.org:90-80", "65535"},
        {"example.org:", "65535"},
        {"redis://example.org", "HOST:PORT"},
        {"10.0.0.5/8", "10.0.0.0/8"},
        {"10.0.0.0/33", "0 to 32"},
        {"fe80::1%eth0", "zone"},
        {"[example.org]", "Brackets"},
        {"[::1", "Brackets"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct err err;
        struct rule rule;
        if (rule_parse(rows[i][0], &rule, &err) == 0)
            fail_msg("\"%s\" should be refused", rows[i][0]);
        assert_contains(err.message, rows[i][1]);
        assert_null(strstr(err.message, "hunter2"));
    }
}

static void wildcards_match_whole_labels(void **state UNUSED)
{
    struct err err;
    struct rule rule;
    assert_ok(rule_parse("*.example.org", &rule, &err), err);
    assert_true(rule_matches_name(&rule, &(struct host_name){"a.example.org"}, 80));
    assert_true(rule_matches_name(&rule, &(struct host_name){"a.b.example.org"}, 443));
    assert_false(rule_matches_name(&rule, &(struct host_name){"a.example.org"}, 22));
    assert_false(rule_matches_name(&rule, &(struct host_name){"example.org"}, 443));
    assert_false(rule_matches_name(&rule, &(struct host_name){"badexample.org"}, 443));
    assert_false(rule_matches_name(&rule, &(struct host_name){"a.example.org.test"}, 443));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_as_typed_mean_the_plain_rule),
        cmocka_unit_test(other_rules_are_told_why_not),
        cmocka_unit_test(wildcards_match_whole_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
