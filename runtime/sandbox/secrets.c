/* What the daemon knows of secrets: their names and placeholders, and the values of exposed ones.
 */
#include <strings.h>

#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/standing.h"

#define RETIRED_MAX 256

static bool contains(const json_t *array, const json_t *wanted)
{
    size_t index;
    const json_t *item;
    json_array_foreach(array, index, item) {
        if (json_equal(item, wanted))
            return true;
    }
    return false;
}

void secrets_replace(struct runtime *runtime, json_t *secrets)
{
    json_t *retired = runtime->retired_secrets = runtime->retired_secrets ?: json_array();
    size_t index;
    json_t *old;
    json_array_foreach(runtime->secrets, index, old) {
        if (json_get_bool(old, "exposed") && !contains(secrets, old))
            json_array_append(retired, old);
    }
    while (json_array_size(retired) > RETIRED_MAX)
        json_array_remove(retired, 0);
    json_decref(runtime->secrets);
    runtime->secrets = json_incref(secrets);
}

json_t *secret_find(const struct runtime *runtime, const char *owner, const char *name)
{
    json_t *shared = NULL;
    size_t index;
    json_t *secret;
    json_array_foreach(runtime->secrets, index, secret) {
        if (!json_member_is(secret, "name", name))
            continue;
        if (!json_get_string(secret, "owner"))
            shared = secret;
        else if (strcmp(json_get_string(secret, "owner"), owner) == 0)
            return secret;
    }
    return shared;
}

bool secret_is_listed(const json_t *names, const char *name)
{
    size_t index;
    const json_t *item;
    json_array_foreach(names, index, item) {
        if (strcmp(json_string_value(item), name) == 0)
            return true;
    }
    return false;
}

static const char *find_other_case(const json_t *names, const char *name)
{
    size_t index;
    const json_t *item;
    json_array_foreach(names, index, item) {
        if (strcasecmp(json_string_value(item), name) == 0 && !secret_is_listed(names, name))
            return json_string_value(item);
    }
    return NULL;
}

int secrets_check(const struct runtime *runtime, const char *owner, const json_t *standing,
                  const struct policy *policy, const json_t *names, struct err *err)
{
    size_t index;
    const json_t *item;
    json_array_foreach(names, index, item) {
        const char *name = json_string_value(item);
        const char *meant = find_other_case(policy->secrets, name);
        if (meant)
            return err_set(err, ERR_NOT_FOUND, "No secret named %s. Did you mean %s?", name, meant);
        if (!secret_is_listed(policy->secrets, name)) {
            OWNED_BUF command = {0};
            OWNED_BUF fix = {0};
            buf_printf(&command, "grant %s", name);
            standing_explain_fix(&fix, &runtime->config, standing, buf_string(&command));
            return err_set(err, ERR_DENIED, "The secret %s is not granted by policy \"%s\". %s",
                           name, policy->name, buf_string(&fix));
        }
        if (!secret_find(runtime, owner, name))
            return err_set(
                err, ERR_NOT_FOUND,
                "The secret %s is not set. The operator can run: paddock secret set %s --host HOST",
                name, name);
    }
    return 0;
}

json_t *secrets_granted(const struct sandbox *sandbox, const struct policy *policy)
{
    json_t *granted = json_array();
    size_t index;
    json_t *name;
    json_array_foreach(sandbox->settings.secrets, index, name) {
        if (secret_is_listed(policy->secrets, json_string_value(name)))
            json_array_append(granted, name);
    }
    return granted;
}

static void add_value(struct mask *mask, const json_t *secret)
{
    mask_add(mask, json_get_span(secret, "value"));
    mask_add_lines(mask, json_get_span(secret, "value"));
}

void secrets_add_to_mask(struct mask *mask, const struct runtime *runtime, const char *owner,
                         const json_t *names)
{
    size_t index;
    const json_t *name;
    json_array_foreach(names, index, name) {
        const json_t *secret = secret_find(runtime, owner, json_string_value(name));
        if (json_get_bool(secret, "exposed"))
            add_value(mask, secret);
    }

    const json_t *old;
    json_array_foreach(runtime->retired_secrets, index, old) {
        if (secret_is_listed(names, json_get_string(old, "name") ?: "") &&
            strcmp(json_get_string(old, "owner") ?: owner, owner) == 0)
            add_value(mask, old);
    }
}
