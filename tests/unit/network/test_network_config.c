#include <sys/stat.h>

#include "runtime/base/fd.h"
#include "runtime/config/config.h"
#include "tests/unit/unit.h"

#define OWNED_CONFIG CLEANUP(config_free) struct config

static void load(struct policy *policy, const char *text)
{
    struct err err;
    OWNED_JSON *document = NULL;
    assert_ok(policy_parse(span_of_string(text), "p.json", &document, &err), err);
    policy_init(policy, "p", document);
}

static void assert_json(const json_t *value, const char *expected)
{
    OWNED_BUF text = {0};
    json_append(&text, value);
    assert_string_equal(buf_string(&text), expected);
}

static void policies_hold_plain_forms(void **state UNUSED)
{
    CLEANUP(policy_free) struct policy policy;
    load(&policy, "{\"network\": {\"allow\": [\"https://A.test/\"],"
                  " \"hosts\": {\"A.test.\": \"::ffff:7f00:1\"}}}");
    assert_json(policy.network, "{\"allow\":[\"a.test\"],\"hosts\":{\"a.test\":\"127.0.0.1\"}}");
}

static void errors_name_the_line_of_the_rule(void **state UNUSED)
{
    static const char *const rows[][2] = {
        {"{\"description\": \"*\",\n\"network\": {\"deny\": [\n\"a.test\",\n\"*\"]}}",
         "p.json, line 4: \"network.deny\""},
        {"{\"network\": {\"hosts\": {\n\"a.test\": \"::1\",\n\"b.test\": \"::1:x\"}}}",
         "p.json, line 3: \"network.hosts\""},
        {"{\"network\": {\"hosts\": {\"a.test\": \"::1\",\n\"A.test\": \"::2\"}}}", "pinned twice"},
        {"{\"network\": {\"allow\": [\"a.test\\u0000.b.test\"]}}", "network.allow"},
        {"{\"network\": {\n\"alow\": []}}", "p.json, line 2"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct err err;
        json_t *document;
        assert_int_equal(policy_parse(span_of_string(rows[i][0]), "p.json", &document, &err), -1);
        assert_contains(err.message, rows[i][1]);
    }
}

static void narrowing_keeps_common_secrets(void **state UNUSED)
{
    struct err err;
    CLEANUP(policy_free) struct policy policy;
    CLEANUP(policy_free) struct policy other;
    load(&policy, "{\"secrets\": [\"A\", \"B\"]}");
    load(&other, "{\"secrets\": [\"B\", \"C\"], \"network\": {\"public\": true}}");
    json_object_set(other.defaults, "secrets", other.secrets);

    assert_ok(policy_narrow(&policy, &other, &err), err);
    assert_json(policy.secrets, "[\"B\"]");
    assert_json(json_object_get(policy.defaults, "secrets"), "[\"B\"]");
    assert_json(policy.network, "{}");
}

static void the_newest_export_is_imported(void **state UNUSED)
{
    struct err err;
    OWNED_FD fd = -1;
    OWNED_CONFIG config = {0};
    assert_ok(config_load(-1, "none", &config, &err), err);
    json_object_set_new(config.document, "proxy", json_string("http://me:hunter2@proxy.test"));
    assert_ok(config_export(&config, &fd, &err), err);

    struct stat first;
    assert_int_equal(fstat(fd, &first), 0);
    for (unsigned spares = 0; spares < 50; spares++) {
        OWNED_CONFIG imported = {0};
        json_object_set_new(config.document, "spares", json_integer(spares * 37 % 200));
        assert_ok(config_export_again(&config, fd, &err), err);
        assert_ok(config_import(fd, &imported, &err), err);
        assert_int_equal(imported.spares, spares * 37 % 200);
        assert_true(json_equal(imported.policies, config.policies));
    }

    OWNED_BUF all = {0};
    assert_int_equal(fd_read_all(fd, MIB, &all), 0);
    assert_in_range(all.length, first.st_size, 4 * first.st_size);
    assert_null(memmem(all.data, all.length, "hunter2", 7));
}

static void a_malformed_config_is_refused(void **state UNUSED)
{
    struct err err;
    OWNED_CONFIG config = {0};
    assert_int_equal(config_from_json(NULL, &config, &err), -1);

    assert_ok(config_load(-1, "none", &config, &err), err);
    OWNED_JSON *whole = config_to_json(&config);
    json_object_set_new(config.policies, "bad", json_pack("{s{s[s]}}", "network", "allow", "*"));
    assert_int_equal(config_from_json(whole, &config, &err), -1);
    assert_contains(err.message, "network.allow");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(policies_hold_plain_forms),
        cmocka_unit_test(errors_name_the_line_of_the_rule),
        cmocka_unit_test(narrowing_keeps_common_secrets),
        cmocka_unit_test(the_newest_export_is_imported),
        cmocka_unit_test(a_malformed_config_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
