/* The input as a host name, and as a rule. */
#include <arpa/inet.h>

#include "runtime/network/rules.h"
#include "tests/fuzz/fuzz.h"

static void check_name(struct span text)
{
    struct err err;
    struct host_name name;
    struct host_name again;
    struct in_addr number;
    if (host_name_parse(text, &name, &err) < 0)
        return;
    FUZZ_REQUIRE(inet_aton(name.text, &number) == 0);
    FUZZ_REQUIRE(host_name_parse(span_of_string(name.text), &again, &err) == 0);
    FUZZ_REQUIRE(strcmp(name.text, again.text) == 0);
}

/* The plain form means the same, and covers what was typed. */
static void check_rule(const char *text)
{
    struct err err;
    struct rule rule;
    struct rule again;
    if (rule_parse(text, &rule, &err) < 0)
        return;
    OWNED_JSON *plain = rule_to_json(&rule);
    FUZZ_REQUIRE(rule_parse_json(plain, &again, &err) == 0);
    FUZZ_REQUIRE(rule.kind == again.kind && strcmp(rule.name.text, again.name.text) == 0);
    FUZZ_REQUIRE(rule.first_port == again.first_port && rule.last_port == again.last_port);
    FUZZ_REQUIRE(rule.subnet.bits == again.subnet.bits &&
                 address_equal(&rule.subnet.first, &again.subnet.first));

    struct access *access;
    OWNED_JSON *layers = json_pack("[{s[O]}]", "allow", plain);
    FUZZ_REQUIRE(access_new(layers, &access, &err) == 0);
    FUZZ_REQUIRE(access_covers(access, &rule));
    access_free(access);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF text = {0};
    buf_append(&text, data, size);
    check_name(span_of(data, size));
    check_rule(buf_string(&text));
    return 0;
}
