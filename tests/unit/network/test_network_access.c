#include "runtime/network/rules.h"
#include "tests/unit/unit.h"

#define PUBLIC "11.0.0.1"

static void access_release(struct access **access)
{
    access_free(*access);
}
#define OWNED_ACCESS CLEANUP(access_release) struct access

static struct access *access_from(const json_t *layers)
{
    struct err err;
    struct access *access = NULL;
    assert_ok(access_new(layers, &access, &err), err);
    return access;
}

/* `text` is JSON with single quotes. */
static struct access *access_of(const char *text)
{
    OWNED char *copy = strdup(text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    OWNED_JSON *layers = json_loads(copy, 0, NULL);
    assert_non_null(layers);
    return access_from(layers);
}

/* One of `name` and `address` may be NULL. */
static enum verdict judge(const struct access *access, const char *name, const char *address,
                          uint16_t port, bool is_own)
{
    struct err err;
    struct host_name host;
    struct address parsed;
    if (name)
        assert_ok(host_name_parse(span_of_string(name), &host, &err), err);
    if (!address)
        return access_check_name(access, &host, port);
    assert_int_equal(address_parse(address, &parsed), 0);
    return access_check_address(access, name ? &host : NULL, &parsed, port, is_own);
}

static void verdicts(void **state UNUSED)
{
    static const struct {
        const char *layers, *name, *address;
        uint16_t port;
        const char *verdict;
    } rows[] = {
        {"[]", "a.test", NULL, 443, "unlisted"},
        {"[{}]", NULL, PUBLIC, 443, "unlisted"},
        {"[{'allow':['a.test']}]", "a.test", NULL, 80, "allowed"},
        {"[{'allow':['a.test']}]", "a.test", NULL, 22, "unlisted"},
        {"[{'allow':['a.test']}]", NULL, PUBLIC, 443, "unlisted"},
        {"[{'public':true,'deny':['a.test']}]", "a.test", NULL, 22, "denied"},
        {"[{'public':true},{'allow':[]}]", "a.test", NULL, 443, "narrowed"},
        {"[{'public':true},{'allow':['a.test']}]", NULL, PUBLIC, 443, "narrowed"},
        {"[{},{'public':true}]", "a.test", NULL, 443, "unlisted"},

        /* Look-ups */
        {"[{'allow':['a.test:22']}]", "a.test", NULL, 0, "allowed"},
        {"[{'allow':['a.test:22'],'deny':['a.test:22']}]", "a.test", NULL, 0, "denied"},
        {"[{'allow':['a.test:22']},{'allow':['a.test']}]", "a.test", NULL, 0, "narrowed"},
        {"[{'public':true,'deny':['a.test:1-65534']}]", "a.test", NULL, 0, "allowed"},

        /* Addresses that aren't public */
        {"[{'allow':['a.test']}]", "a.test", "10.0.0.1", 443, "allowed"},
        {"[{'allow':['a.test']}]", "a.test", "0.0.0.0", 443, "private"},
        {"[{'allow':['*.test']}]", "a.test", "10.0.0.1", 443, "private"},
        {"[{'allow':['*.test','10.0.0.0/8']}]", "a.test", "10.0.0.1", 443, "allowed"},
        {"[{'allow':['*.test','a.test:22']}]", "a.test", "10.0.0.1", 443, "private"},
        {"[{'allow':['*.test'],'hosts':{'a.test':'::1'}}]", "a.test", "::1", 443, "allowed"},
        {"[{'hosts':{'a.test':'::1'}}]", "a.test", "::1", 443, "unlisted"},
        {"[{'public':true}]", NULL, "169.254.169.254", 80, "private"},
        {"[{'public':true},{'allow':['a.test'],'hosts':{'a.test':'::1'}}]", "a.test", "::1", 80,
         "private"},
        {"[{'public':true},{'allow':['10.0.0.0/8']}]", NULL, "10.0.0.1", 80, "private"},
        {"[{'allow':['0.0.0.0/0']}]", NULL, PUBLIC, 80, "allowed"},
        {"[{'allow':['0.0.0.0/0']}]", NULL, "127.0.0.1", 80, "private"},
        {"[{'allow':['::/0']}]", NULL, PUBLIC, 80, "unlisted"},

        /* Denied subnets */
        {"[{'allow':['a.test'],'deny':['11.0.0.0/8']}]", "a.test", PUBLIC, 443, "denied"},
        {"[{'public':true,'deny':['11.0.0.0/8']}]", NULL, "64:ff9b::" PUBLIC, 443, "denied"},
        {"[{'public':true,'deny':['::/0']}]", NULL, PUBLIC, 443, "allowed"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED_ACCESS *access = access_of(rows[i].layers);
        const char *verdict =
            verdict_name(judge(access, rows[i].name, rows[i].address, rows[i].port, false));
        if (strcmp(verdict, rows[i].verdict) != 0)
            fail_msg("row %zu, %s: %s", i, rows[i].layers, verdict);
    }
}

static void own_addresses_are_not_public(void **state UNUSED)
{
    OWNED_ACCESS *access = access_of("[{'public':true,'allow':['a.test']}]");
    assert_int_equal(judge(access, NULL, PUBLIC, 443, true), VERDICT_PRIVATE);
    assert_int_equal(judge(access, "b.test", PUBLIC, 443, true), VERDICT_PRIVATE);
    assert_int_equal(judge(access, "a.test", PUBLIC, 443, true), VERDICT_ALLOWED);
}

static void covering(void **state UNUSED)
{
    static const struct {
        const char *layers, *rule;
        bool covers;
    } rows[] = {
        {"[{'allow':['a.test:80','a.test:443']}]", "a.test", true},
        {"[{'allow':['a.test:80']}]", "a.test", false},
        {"[{'allow':['a.test:1-9','*.test:10-20']}]", "a.test:5-15", true},
        {"[{'allow':['a.test:1-9','*.test:11-20']}]", "a.test:5-15", false},
        {"[{'allow':['*.test'],'deny':['*.a.test']}]", "*.a.test", true},
        {"[{'allow':['a.test']}]", "*.a.test", false},
        {"[{'allow':['10.0.0.0/8']}]", "10.1.0.0/16", true},
        {"[{'allow':['10.0.0.0/16']}]", "10.0.0.0/8", false},
        {"[{'public':true}]", "11.0.0.0/8:*", true},
        {"[{'public':true}]", "8.0.0.0/6", false},
        {"[{'public':true},{}]", "a.test", false},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct err err;
        struct rule rule;
        OWNED_ACCESS *access = access_of(rows[i].layers);
        assert_ok(rule_parse(rows[i].rule, &rule, &err), err);
        if (access_covers(access, &rule) != rows[i].covers)
            fail_msg("%s and %s", rows[i].layers, rows[i].rule);
    }
}

static uint32_t seed = 20260101;

static size_t roll(size_t sides)
{
    seed = seed * 1664525 + 1013904223;
    return (seed >> 16) % sides;
}
#define PICK(array) ((array)[roll(ARRAY_LENGTH(array))])

static json_t *random_rules(size_t most)
{
    static const char *const targets[] = {
        "a.test",    "b.a.test", "*.a.test", "*.test",     "10.0.0.0/8",
        "0.0.0.0/0", PUBLIC,     "[::/0]",   "[fd00::/8]",
    };
    static const char *const ports[] = {"", "", ":22", ":443", ":20-80", ":*"};
    json_t *rules = json_array();
    for (size_t count = roll(most + 1); count > 0; count--)
        json_array_append_new(rules, json_sprintf("%s%s", PICK(targets), PICK(ports)));
    return rules;
}

static json_t *random_layer(void)
{
    return json_pack("{so so sb}", "allow", random_rules(5), "deny", random_rules(1), "public",
                     roll(4) == 0);
}

struct probe {
    struct address address;
    uint16_t port;
    bool visited;
    bool any;
};

static void note(const struct subnet *subnet, uint16_t first, uint16_t last, void *context)
{
    struct probe *probe = context;
    probe->any = true;
    probe->visited |= probe->port >= first && probe->port <= last &&
                      (!subnet || subnet_contains(subnet, &probe->address));
}

static void layers_only_narrow_and_filters_hold_all(void **state UNUSED)
{
    static const char *const names[] = {NULL, "a.test", "b.a.test", "c.example"};
    static const char *const addresses[] = {PUBLIC, "10.0.0.1", "127.0.0.1", "2606::1", "fd00::1"};
    static const uint16_t ports[] = {1, 19, 20, 22, 80, 81, 443, 444, 65535};
    unsigned allowed = 0;

    for (unsigned round = 0; round < 20000; round++) {
        OWNED_JSON *layers = json_pack("[o]", random_layer());
        OWNED_ACCESS *wide = access_from(layers);
        json_array_append_new(layers, random_layer());
        OWNED_ACCESS *narrow = access_from(layers);

        const char *name = PICK(names);
        const char *address = PICK(addresses);
        struct probe probe = {.port = PICK(ports)};
        address_parse(address, &probe.address);
        if (name) {
            struct host_name host;
            snprintf(host.text, sizeof(host.text), "%s", name);
            access_each_port(narrow, &host, note, &probe);
            assert_int_equal(probe.any, access_check_name(narrow, &host, 0) == VERDICT_ALLOWED);
            assert_int_equal(probe.visited,
                             access_check_name(narrow, &host, probe.port) == VERDICT_ALLOWED);
        } else {
            access_each_subnet(narrow, note, &probe);
        }

        if (judge(narrow, name, address, probe.port, false) == VERDICT_ALLOWED) {
            assert_int_equal(judge(wide, name, address, probe.port, false), VERDICT_ALLOWED);
            assert_true(probe.visited);
            allowed++;
        }
    }
    assert_in_range(allowed, 500, 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verdicts),
        cmocka_unit_test(own_addresses_are_not_public),
        cmocka_unit_test(covering),
        cmocka_unit_test(layers_only_narrow_and_filters_hold_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
