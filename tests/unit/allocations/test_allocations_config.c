/* Without memory, no rule or limit goes missing: from a policy, the config or a record. */
#include "runtime/base/fd.h"
#include "runtime/json/schema.h"
#include "runtime/network/rules.h"
#include "runtime/sandbox/sandbox.h"
#include "runtime/sandbox/standing.h"
#include "tests/unit/allocations/failing.h"

#define POLICY                                                                                  \
    "{\"network\": {\"allow\": [\"https://A.test/\", \"*.a-name-of-some-length.example.org\"]," \
    " \"deny\": [\"never.a-name-of-some-length.example.org\"], \"package_mirrors\": true,"      \
    " \"hosts\": {\"A.test.\": \"::ffff:7f00:1\"}}, \"secrets\": [\"A\", \"B\"],"               \
    " \"images\": [\"ghcr.io/*\", \"debian\"], \"limits\": {\"memory_mb\": 512},"               \
    " \"defaults\": {\"secrets\": [\"A\"]}}"

static struct config config;
static json_t *chosen;

static json_t *parsed(const char *text)
{
    struct err err;
    json_t *value = NULL;
    failing_suspend();
    assert_ok(json_parse(span_of_string(text), &value, &err), err);
    failing_resume();
    return value;
}

static int describe_policy(struct buf *out, const struct policy *policy)
{
    failing_suspend();
    OWNED_JSON *all = json_pack("[O, O, O, O, I]", policy->network, policy->secrets, policy->images,
                                policy->defaults, (json_int_t)policy->limits.memory_mb);
    return failing_describe(out, all);
}

static int parse_policy(struct buf *out, struct err *err)
{
    OWNED_JSON *document = NULL;
    CLEANUP(policy_free) struct policy policy = {0};
    if (policy_parse(span_of_string(POLICY), "p.json", &document, err) < 0)
        return -1;
    policy_init(&policy, "p", document);
    return describe_policy(out, &policy);
}

static void test_a_policy_keeps_every_rule(UNUSED void **state)
{
    failing_check(parse_policy, "\"deny\":[\"never.a-name-of-some-length.example.org\"]");
}

static int resolve_standing(struct buf *out, struct err *err)
{
    OWNED_JSON *standing = parsed("{\"bound\": \"public\", \"choice\": \"p\"}");
    json_object_set(standing, "document", chosen);
    OWNED_JSON *layers = NULL;
    CLEANUP(policy_free) struct policy policy = {0};
    if (standing_resolve(&config, standing, &policy, &layers, err) < 0)
        return -1;
    return describe_policy(out, &policy) ?: failing_describe(out, layers);
}

static void test_a_narrowing_is_never_left_out(UNUSED void **state)
{
    failing_check(resolve_standing, "\"deny\":[\"never.");
}

static int judge_names(struct buf *out, struct err *err)
{
    OWNED_JSON *layers = parsed("[{\"public\": true, \"deny\": [\"a.test\"], \"hosts\": "
                                "{\"c.test\": \"::1\"}}, {\"allow\": [\"a.test\", \"b.test\"]}]");
    struct access *access;
    if (access_new(layers, &access, err) < 0)
        return -1;
    failing_suspend();
    const struct host_name names[] = {{"a.test"}, {"b.test"}, {"c.test"}};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        buf_printf(out, "%s ", verdict_name(access_check_name(access, &names[i], 443)));
    access_free(access);
    return 0;
}

static void test_verdicts_stay_the_same(UNUSED void **state)
{
    failing_check(judge_names, "denied allowed narrowed");
}

static int hand_config_over(struct buf *out, struct err *err)
{
    OWNED_FD fd = -1;
    CLEANUP(config_free) struct config imported = {0};
    if (config_export(&config, &fd, err) < 0 || config_import(fd, &imported, err) < 0)
        return -1;
    failing_suspend();
    OWNED_JSON *whole = config_to_json(&imported);
    return failing_describe(out, whole);
}

static void test_the_daemon_gets_the_whole_config(UNUSED void **state)
{
    failing_check(hand_config_over, "\"github.com\"");
}

static int check_arguments(struct buf *out, struct err *err)
{
    OWNED_JSON *arguments = parsed("{\"memory_mb\": \"256\", \"allow\": \"[\\\"a.test\\\"]\","
                                   " \"labels\": {\"a\": 7}, \"name\": null}");
    json_t *schema = json_object_get(schema_find("tools/sandbox_create.json"), "inputSchema");
    return schema_check(schema, &arguments, SCHEMA_LENIENT | SCHEMA_DEFAULTS, NULL, err)
               ?: failing_describe(out, arguments);
}

static void test_arguments_are_all_converted(UNUSED void **state)
{
    failing_check(check_arguments, "\"allow\":[\"a.test\"]");
}

static int copy_record(struct buf *out, struct err *err)
{
    static struct runtime runtime = {.living = {&runtime.living, &runtime.living}};
    OWNED_JSON *record = parsed(
        "{\"id\": \"sb-0123456789\", \"owner\": \"o\", \"name\": \"n\", \"isolation\": "
        "\"namespace\", \"created_by\": \"AAAAAAAAAAAAAAAAAAAAAA==\", \"env\": {\"A\": \"b\"},"
        " \"standing\": {}, \"labels\": {}, \"allow\": [], \"state\": \"stopped\","
        " \"stopped_ms\": 1, \"machine\": {}, \"vm\": {\"cpus\": 2, \"memory_mb\": 256}}");
    struct sandbox *sandbox = NULL;
    int result = record_decode(&runtime, record, &sandbox, err);
    if (result == 0) {
        OWNED_JSON *encoded = record_encode(sandbox);
        json_append(out, encoded);
    }
    sandbox_release(&sandbox);
    uv_run(uv_default_loop(), UV_RUN_NOWAIT);
    return result;
}

static void test_a_record_keeps_every_member(UNUSED void **state)
{
    failing_check(copy_record, "\"vm\":{\"memory_mb\":256");
}

static int load_config(UNUSED void **state)
{
    struct err err;
    return config_load(-1, "", &config, &err)
               ?: policy_parse(span_of_string(POLICY), "p.json", &chosen, &err);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_policy_keeps_every_rule),
        cmocka_unit_test(test_a_narrowing_is_never_left_out),
        cmocka_unit_test(test_verdicts_stay_the_same),
        cmocka_unit_test(test_the_daemon_gets_the_whole_config),
        cmocka_unit_test(test_arguments_are_all_converted),
        cmocka_unit_test(test_a_record_keeps_every_member),
    };
    return cmocka_run_group_tests(tests, load_config, NULL);
}
