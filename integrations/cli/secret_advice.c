#include "integrations/cli/secret_advice.h"

#include <fcntl.h>
#include <stdio.h>

#include "runtime/base/fd.h"
#include "runtime/config/config.h"
#include "runtime/network/rules.h"

#define HTTPS_PORT 443

static bool lists_secret(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < json_array_size(policy->secrets); i++)
        if (strcmp(json_string_value(json_array_get(policy->secrets, i)), name) == 0)
            return true;
    return false;
}

static bool allows_host(const struct config *config, const struct policy *policy, const char *host)
{
    OWNED_JSON *layers = json_pack("[o]", config_network_layer(config, policy->network));
    struct access *access = NULL;
    struct rule rule;
    struct err err;
    if (!layers || rule_parse(host, &rule, &err) < 0 || access_new(layers, &access, &err) < 0)
        return false;
    if (rule.first_port == 0)
        rule.first_port = rule.last_port = HTTPS_PORT;
    bool allowed = access_covers(access, &rule);
    access_free(access);
    return allowed;
}

static void advise_hosts(const struct config *config, const struct policy *policy,
                         const json_t *secret, bool is_default)
{
    const json_t *hosts = json_object_get(secret, "hosts");
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *host = json_string_value(json_array_get(hosts, i));
        if (!host || allows_host(config, policy, host))
            continue;
        const char *quote = strchr(host, '*') ? "'" : "";
        printf("Policy \"%s\" doesn't allow %s. Run: paddock policy allow %s%s%s%s%s\n",
               policy->name, host, quote, host, quote, is_default ? "" : " --policy ",
               is_default ? "" : policy->name);
    }
}

void secret_advice_print(const char *config_path, const json_t *secret)
{
    OWNED_FD dir_fd = open(config_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct config config;
    struct err err;
    if (config_load(dir_fd, config_path, &config, &err) < 0)
        return;

    const char *name = json_get_string(secret, "name");
    const char *default_name = json_get_string(config.bindings, "default");
    struct policy policy;
    bool is_listed = false;
    const char *key;
    json_t *document;
    json_object_foreach(config.policies, key, document) {
        policy_init(&policy, key, document);
        if (lists_secret(&policy, name)) {
            is_listed = true;
            advise_hosts(&config, &policy, secret, strcmp(key, default_name) == 0);
        }
        policy_free(&policy);
    }

    if (!is_listed && config_policy(&config, default_name, &policy, &err) == 0) {
        printf("No policy lets sandboxes use it yet. Run: paddock policy grant %s\n", name);
        advise_hosts(&config, &policy, secret, true);
        policy_free(&policy);
    }
    config_free(&config);
}
