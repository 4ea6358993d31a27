/* paddock policy show, and check HOST. They read the files, and need no daemon. */
#include <ifaddrs.h>
#include <stdio.h>

#include "integrations/cli/mirrors.h"
#include "integrations/cli/policy_command.h"
#include "integrations/cli/print.h"

static bool ports_overlap(const struct rule *rule, bool is_deny, const struct rule *other)
{
    if (rule->first_port == 0)
        return is_deny || rule_allows_port(other, 80) || rule_allows_port(other, 443);
    if (other->first_port == 0)
        return rule_allows_port(rule, 80) || rule_allows_port(rule, 443);
    return rule->first_port <= other->last_port && other->first_port <= rule->last_port;
}

static bool hosts_overlap(const struct rule *a, const struct rule *b)
{
    if (a->kind == RULE_SUBNET || b->kind == RULE_SUBNET)
        return a->kind == b->kind && subnet_overlaps(&a->subnet, &b->subnet) &&
               address_is_v4(&a->subnet.first) == address_is_v4(&b->subnet.first);
    if (strcmp(a->name.text, b->name.text) == 0)
        return a->kind == b->kind;
    return rule_names(a, &b->name) || rule_names(b, &a->name);
}

const char *policy_find_overlap(const json_t *rules, bool is_deny, const struct rule *other)
{
    size_t index;
    const json_t *listed;
    json_array_foreach(rules, index, listed) {
        struct rule rule;
        struct err ignored;
        if (rule_parse_json(listed, &rule, &ignored) == 0 && hosts_overlap(&rule, other) &&
            ports_overlap(&rule, is_deny, other))
            return json_string_value(listed);
    }
    return NULL;
}

/* The policy's `network`, with the mirrors' rules after its own. */
static int expand_network(struct policy_task *task, json_t **out_layer, struct err *err)
{
    const json_t *document = policy_task_document(task, err);
    json_t *network = json_object_get(document, "network");
    if (!document || (json_get_bool(network, "package_mirrors") &&
                      mirrors_find(&task->config, &task->daemon.paths, err) < 0))
        return -1;
    *out_layer = config_network_layer(&task->config, network);
    return *out_layer ? 0 : err_no_memory(err);
}

int policy_show(struct policy_task *task, struct err *err)
{
    OWNED_JSON *layer = NULL;
    task->name = task->operands[0] ?: task->name;
    if (expand_network(task, &layer, err) < 0)
        return -1;
    OWNED_JSON *shown = json_copy(policy_task_document(task, err));
    if (json_object_set(shown, "network", layer) < 0)
        return err_no_memory(err);
    return print_json(shown, err);
}

static bool is_own(const struct address *address)
{
    struct ifaddrs *all = NULL;
    bool found = false;
    if (getifaddrs(&all) < 0)
        return false;
    for (const struct ifaddrs *one = all; one && !found; one = one->ifa_next) {
        struct address own;
        found = one->ifa_addr && address_from_socket(one->ifa_addr, &own, NULL) == 0 &&
                address_equal(&own, address);
    }
    freeifaddrs(all);
    return found;
}

/* `host` has one port. `out_address` is what it leads to, if that is known without a look-up. */
static int judge(json_t *layer, const struct rule *host, struct rule *out_address,
                 enum verdict *out_verdict, struct err *err)
{
    struct access *access;
    OWNED_JSON *layers = json_pack("[O]", layer);
    if (!layers)
        return err_no_memory(err);
    if (access_new(layers, &access, err) < 0)
        return -1;

    const struct host_name *name = host->kind == RULE_NAME ? &host->name : NULL;
    struct address *address = &out_address->subnet.first;
    *out_address = *host;
    if (name && !access_find_pin(access, name, address)) {
        *out_verdict = access_check_name(access, name, host->first_port);
    } else {
        out_address->kind = RULE_SUBNET;
        out_address->subnet.bits = ADDRESS_BITS;
        *out_verdict =
            access_check_address(access, name, address, host->first_port, is_own(address));
    }
    access_free(access);
    return 0;
}

static void print_why_allowed(const struct policy_task *task, const json_t *layer,
                              const struct rule *host)
{
    const json_t *own =
        json_object_get(json_object_get(task->config.policies, task->name), "network");
    const char *rule = policy_find_overlap(json_object_get(own, "allow"), false, host);
    if (rule)
        printf("by the rule %s.\n", rule);
    else if (policy_find_overlap(json_object_get(layer, "allow"), false, host))
        puts("by \"package_mirrors\".");
    else
        puts("by \"public\".");
}

/* Of a URL, only the scheme, the host and the port count. */
static int parse_host(const char *text, struct rule *out_host, struct err *err)
{
    const char *scheme_end = strstr(text, "://");
    if (!scheme_end)
        return rule_parse(text, out_host, err);

    const char *authority = scheme_end + strlen("://");
    const char *end = authority + strcspn(authority, "/?#");
    const char *at = memrchr(authority, '@', (size_t)(end - authority));
    const char *host = at ? at + 1 : authority;
    OWNED_BUF origin = {0};
    buf_append(&origin, text, (size_t)(authority - text));
    buf_append(&origin, host, (size_t)(end - host));
    if (origin.failed)
        return err_no_memory(err);
    return rule_parse(buf_string(&origin), out_host, err);
}

static uint16_t default_port(const char *text)
{
    bool is_plain = strncasecmp(text, "http://", strlen("http://")) == 0 ||
                    strncasecmp(text, "ws://", strlen("ws://")) == 0;
    return is_plain ? 80 : 443;
}

int policy_check_host(struct policy_task *task, struct err *err)
{
    struct rule host;
    if (parse_host(task->operands[0], &host, err) < 0)
        return -1;
    if (host.kind == RULE_WILDCARD || host.first_port != host.last_port ||
        (host.kind == RULE_SUBNET && host.subnet.bits < ADDRESS_BITS))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Name one host and at most one port, such as example.org:443.");

    OWNED_BUF as_given = {0};
    OWNED_BUF with_port = {0};
    rule_format(&as_given, &host);
    host.first_port = host.last_port = host.first_port ?: default_port(task->operands[0]);
    rule_format(&with_port, &host);

    OWNED_JSON *layer = NULL;
    struct rule address;
    enum verdict verdict;
    if (expand_network(task, &layer, err) < 0 || judge(layer, &host, &address, &verdict, err) < 0)
        return -1;

    printf("%s is %sallowed under policy \"%s\", ", buf_string(&with_port),
           verdict == VERDICT_ALLOWED ? "" : "not ", task->name);
    if (verdict == VERDICT_ALLOWED) {
        print_why_allowed(task, layer, &host);
        return EXIT_SUCCESS;
    }

    const json_t *deny = json_object_get(layer, "deny");
    if (verdict == VERDICT_DENIED)
        printf("by the deny rule %s.\n",
               policy_find_overlap(deny, true, &host)
                   ?: policy_find_overlap(deny, true, &address) ?: "for where its tunnel leads");
    else
        printf("%s. To allow it: paddock policy allow %s --policy %s\n",
               verdict == VERDICT_PRIVATE ? "since it is not a public address"
                                          : "since no rule lists it",
               buf_string(&as_given), task->name);
    return EXIT_FAILURE;
}
