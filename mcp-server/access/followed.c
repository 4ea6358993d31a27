#include "mcp-server/access/followed.h"

#include "mcp-server/access/oidc.h"
#include "runtime/base/log.h"
#include "runtime/config/site_oidc.h"
#include "runtime/sandbox/sandbox.h"

#define OIDC_WAITS \
    "The new \"oidc\" has another issuer, audience or scopes, so it applies after a restart."

/* The edge has read some of `oidc` for good, and the rest is of no use with other values of those.
 */
static int keep_oidc_in_step(const struct server *server, struct config *config, struct err *err)
{
    const struct config *old = &server->runtime.config;
    const json_t *wanted = json_object_get(config->document, "oidc");
    if (!wanted || !server->has_edge || site_oidc_agrees(&server->site, wanted))
        return 0;

    json_t *before = json_object_get(old->document, "oidc");
    json_object_del(config->document, "oidc");
    if ((before && json_object_set(config->document, "oidc", before) < 0) ||
        json_object_set(config->files, "jwks", json_object_get(old->files, "jwks") ?: json_null()) <
            0 ||
        json_object_set(config->files, "oidc_waits", json_true()) < 0)
        return err_no_memory(err);
    log_line(OIDC_WAITS);
    return 0;
}

int followed_take(struct server *server, const json_t *hello, struct err *err)
{
    struct runtime *runtime = &server->runtime;
    OWNED_JSON *whole =
        json_incref(json_object_get(hello, "config")) ?: config_to_json(&runtime->config);
    CLEANUP(config_free) struct config config = {0};
    if (config_from_json(whole, &config, err) < 0)
        return -1;

    json_decref(config.files);
    config.files = json_copy(runtime->config.files) ?: json_object();
    if (json_has(hello, "files") &&
        json_object_update(config.files, json_object_get(hello, "files")) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"files\" must be an object.");
    if (json_has(hello, "config"))
        json_object_del(config.files, "oidc_waits");
    if (keep_oidc_in_step(server, &config, err) < 0)
        return -1;

    /* A token ends even if some sandbox can't be given its new rules. */
    struct err other;
    int result = runtime_reload(runtime, &config, err);
    if (server->oidc)
        oidc_follow_config(server->oidc);
    if (credentials_follow_config(server->credentials, result < 0 ? &other : err) < 0)
        return -1;
    return result;
}

static void add_warning(json_t *checks, const char *name, json_t *detail, const char *fix)
{
    json_array_append_new(checks, json_pack("{s:s, s:s, s:o, s:s}", "name", name, "status",
                                            "warning", "detail", detail, "fix", fix));
}

/* Kubernetes replaces tokens and policies at different times, so this doesn't break the file. */
static void check_policies_of_tokens(json_t *checks, const struct config *config)
{
    const char *hash;
    json_t *entry;
    json_object_foreach(json_object_get(config->files, "tokens"), hash, entry) {
        const char *policy = json_get_string(entry, "policy") ?: "";
        if (policy[0] == '\0' || json_has(config->policies, policy))
            continue;
        add_warning(checks, "tokens_file",
                    json_sprintf("A token of %s is refused, since no policy is named \"%s\".",
                                 json_get_string(entry, "owner") ?: "", policy),
                    "Add that policy, or correct the entry.");
        return;
    }
}

/* The messages name the operator's files and other owners. */
void followed_add_checks(json_t *checks, const struct server *server, bool is_operator)
{
    const struct config *config = &server->runtime.config;
    const char *name;
    json_t *why;
    json_object_foreach(json_object_get(config->files, "problems"), name, why) {
        add_warning(checks, name,
                    is_operator ? json_incref(why) : json_string("The latest change is broken."),
                    "The operator can correct it. Until then, what it last held stays in force.");
    }
    if (json_has(config->files, "oidc_waits"))
        add_warning(checks, "oidc", json_string(OIDC_WAITS), "Restart Paddock.");
    if (server->oidc)
        json_array_append_new(checks, oidc_check(server->oidc, is_operator));
    if (!is_operator)
        return;
    json_object_foreach(json_object_get(config->files, "left_out"), name, why) {
        add_warning(checks, "policies", json_incref(why),
                    "Correct it. Until then that policy is left out, and the others apply.");
    }
    check_policies_of_tokens(checks, config);
}
