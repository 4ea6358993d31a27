#include "runtime/sandbox/standing.h"

const char *standing_bound(const struct config *config, const json_t *standing)
{
    const char *name = json_get_string(standing, "bound");
    return name && name[0] == '\0' ? json_get_string(config->bindings, "default") : name;
}

static int bound_policy(const struct config *config, const json_t *standing,
                        struct policy *out_policy, struct err *err)
{
    if (json_has(standing, "bound"))
        return config_policy(config, standing_bound(config, standing), out_policy, err);

    const json_t *listed = json_object_get(standing, "groups");
    size_t count = json_array_size(listed);
    OWNED gid_t *groups = calloc(count + 1, sizeof(gid_t));
    if (!groups)
        return err_no_memory(err);
    for (size_t i = 0; i < count; i++)
        groups[i] = (gid_t)json_integer_value(json_array_get(listed, i));
    return config_policy_of(config, (uid_t)json_get_integer(standing, "uid"), groups, count,
                            out_policy, err);
}

static int chosen_policy(const struct config *config, const json_t *standing,
                         struct policy *out_policy, struct err *err)
{
    const char *name = json_get_string(standing, "choice");
    if (!json_has(standing, "document"))
        return config_policy(config, name, out_policy, err);
    policy_init(out_policy, name, json_object_get(standing, "document"));
    return 0;
}

/* The operator's choice takes the place of its own policy. Anyone else's is laid over theirs. */
static int base_policy(const struct config *config, const json_t *standing,
                       struct policy *out_policy, struct err *err)
{
    return json_has(standing, "choice") && json_get_bool(standing, "operator")
               ? chosen_policy(config, standing, out_policy, err)
               : bound_policy(config, standing, out_policy, err);
}

static int add_layer(json_t *layers, const struct config *config, const struct policy *policy,
                     struct err *err)
{
    if (!layers)
        return 0;
    if (json_array_append_new(layers, config_network_layer(config, policy->network)) < 0)
        return err_no_memory(err);
    return 0;
}

int standing_resolve(const struct config *config, const json_t *standing, struct policy *out_policy,
                     json_t **out_layers, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    CLEANUP(policy_free) struct policy chosen = {0};
    OWNED_JSON *layers = out_layers ? json_array() : NULL;
    if (out_layers && !layers)
        return err_no_memory(err);
    if (base_policy(config, standing, &policy, err) < 0 ||
        add_layer(layers, config, &policy, err) < 0)
        return -1;
    if (json_has(standing, "choice") && !json_get_bool(standing, "operator") &&
        (chosen_policy(config, standing, &chosen, err) < 0 ||
         add_layer(layers, config, &chosen, err) < 0 || policy_narrow(&policy, &chosen, err) < 0))
        return -1;

    *out_policy = policy;
    policy = (struct policy){0};
    if (out_layers)
        *out_layers = TAKE(layers);
    return 0;
}

static bool same_member(const json_t *a, const json_t *b, const char *key)
{
    return json_has(a, key) ? json_equal(json_object_get(a, key), json_object_get(b, key))
                            : !json_has(b, key);
}

static bool same_choice(const json_t *a, const json_t *b)
{
    return same_member(a, b, "choice") && same_member(a, b, "document");
}

bool standing_oversees(const json_t *standing, const json_t *other)
{
    return !json_has(standing, "choice") || same_choice(standing, other);
}

/* An operator's choice may be wider than its own policy, and anyone else's can't. */
bool standing_includes(const json_t *standing, const json_t *other)
{
    if (json_has(other, "choice") && json_get_bool(other, "operator"))
        return json_get_bool(standing, "operator") && same_choice(standing, other);
    return standing_oversees(standing, other);
}

bool standing_follows(const json_t *standing, const json_t *present)
{
    return same_member(standing, present, "groups") && same_member(standing, present, "bound");
}

json_t *standing_follow(json_t *standing, const json_t *present)
{
    const char *key = json_has(present, "bound") ? "bound" : "groups";
    OWNED_JSON *copy = json_copy(standing);
    return json_object_set(copy, key, json_object_get(present, key)) < 0 ? NULL : TAKE(copy);
}

void standing_explain_fix(struct buf *out, const struct config *config, const json_t *standing,
                          const char *command)
{
    CLEANUP(policy_free) struct policy policy = {0};
    struct err ignored;
    if (json_has(standing, "document") && json_get_bool(standing, "operator")) {
        buf_printf(out, "The operator can add it to %s, and create a new sandbox under that.",
                   json_get_string(standing, "choice"));
        return;
    }

    buf_printf(out, "The operator can run: paddock policy %s", command);
    if (base_policy(config, standing, &policy, &ignored) == 0 &&
        strcmp(policy.name, json_get_string(config->bindings, "default")) != 0)
        buf_printf(out, " --policy %s", policy.name);
}
