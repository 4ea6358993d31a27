#include "runtime/sandbox/egress.h"

#include "runtime/base/log.h"
#include "runtime/network/rules.h"
#include "runtime/sandbox/gateway_link.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/trace.h"

/* The image's bundle has the host's certificates and the gateway's. These tools bring their own. */
#define BUNDLE_PATH "/etc/ssl/certs/ca-certificates.crt"
static const char *const bundle_variables[] = {
    "SSL_CERT_FILE",  "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",      "PIP_CERT",
    "AWS_CA_BUNDLE",
};

static bool is_playback(const struct sandbox *sandbox)
{
    return sandbox->settings.playback.text[0] != '\0';
}

/* A playback, and a sandbox whose policy is gone, get no layers, which allows nothing. */
static json_t *layers_of(const struct sandbox *sandbox, struct policy *out_policy)
{
    json_t *layers = NULL;
    struct err err;
    if (standing_resolve(&sandbox->runtime->config, sandbox->standing, out_policy, &layers, &err) <
        0) {
        log_line("%s has no network: %s", sandbox->id.text, err.message);
        return json_array();
    }
    if (is_playback(sandbox)) {
        json_decref(layers);
        return json_array();
    }
    if (sandbox->settings.allow &&
        json_array_append_new(layers, json_pack("{s:O}", "allow", sandbox->settings.allow)) < 0)
        json_array_clear(layers);
    return layers;
}

static json_t *set_request(const struct sandbox *sandbox)
{
    CLEANUP(policy_free) struct policy policy = {0};
    json_t *layers = layers_of(sandbox, &policy);
    const struct config *config = &sandbox->runtime->config;
    // clang-format off
    json_t *request = json_pack("{s:s, s:s, s:I, s:s, s:o, s:o, s:s*}",
        "op", "set",
        "sandbox", sandbox->id.text,
        "instance", (json_int_t)sandbox->instance,
        "owner", sandbox->owner,
        "layers", layers,
        "secrets", secrets_granted(sandbox, &policy),
        "playback", is_playback(sandbox) ? sandbox->settings.playback.text : NULL);
    if (sandbox->settings.record)
        json_object_set_new(request, "record", json_pack("{s:I, s:I}",
            "sandbox_mb", (json_int_t)config->recordings.sandbox_mb,
            "total_mb", (json_int_t)config->recordings.total_mb));
    // clang-format on
    return request;
}

static bool is_served(const struct sandbox *sandbox)
{
    return sandbox->runtime->facts.steers && sandbox->instance > 0 && !sandbox->is_unclaimed &&
           init_link_is_open(sandbox->init);
}

int egress_apply(const struct sandbox *sandbox, struct err *err)
{
    return is_served(sandbox)
               ? gateway_link_call(sandbox->runtime->gateway, set_request(sandbox), err)
               : 0;
}

static void tell_all(struct runtime *runtime)
{
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (is_served(sandbox))
            gateway_link_tell(runtime->gateway, set_request(sandbox));
}

int egress_apply_all(struct runtime *runtime, struct err *err)
{
    /*
     * One that we can't serve now must not go on under its old rules. It may be yet to be
     * recovered, with processes that know the addresses of names.
     */
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (sandbox_is_running(sandbox) && !is_served(sandbox))
            gateway_link_tell(runtime->gateway,
                              json_pack("{s:s, s:s, s:b}", "op", "remove", "sandbox",
                                        sandbox->id.text, "keep_stand_ins", true));
    tell_all(runtime);
    return gateway_link_call(runtime->gateway, json_pack("{s:s}", "op", "ping"), err);
}

void egress_forget(const struct sandbox *sandbox)
{
    gateway_link_tell(sandbox->runtime->gateway,
                      json_pack("{s:s, s:s}", "op", "remove", "sandbox", sandbox->id.text));
}

static void on_connected(void *context)
{
    struct runtime *runtime = context;
    json_t *running = json_array();
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (sandbox_is_running(sandbox))
            json_array_append_new(running, json_string(sandbox->id.text));
    gateway_link_tell(runtime->gateway,
                      json_pack("{s:s, s:o}", "op", "keep_only", "sandboxes", running));
    tell_all(runtime);
}

void egress_collect_traffic(struct runtime *runtime, const struct sandbox_id *id)
{
    struct err ignored;
    gateway_link_call(runtime->gateway, json_pack("{s:s, s:s}", "op", "ping", "sandbox", id->text),
                      &ignored);
}

int egress_check_recording(struct runtime *runtime, const char *owner, const struct sandbox_id *id,
                           struct err *err)
{
    return gateway_link_call(
        runtime->gateway,
        json_pack("{s:s, s:s, s:s}", "op", "find_recording", "sandbox", id->text, "owner", owner),
        err);
}

void egress_forget_recording(struct runtime *runtime, const struct sandbox_id *id)
{
    gateway_link_tell(runtime->gateway,
                      json_pack("{s:s, s:s}", "op", "remove_recording", "sandbox", id->text));
}

/* Only these, so that the gateway can't write a call into a trace. */
static void trace_traffic(struct runtime *runtime, const struct sandbox_id *id, const char *kind,
                          const json_t *event)
{
    static const char *const kinds[] = {"connection", "secret", "denied", "unrecorded", "dropped"};
    static const char *const keys[] = {"name",   "host", "port",  "method",     "reason",
                                       "detail", "of",   "count", "sent_bytes", "received_bytes"};
    for (size_t i = 0; i < ARRAY_LENGTH(kinds); i++) {
        if (strcmp(kind, kinds[i]) != 0)
            continue;
        json_t *members = json_object();
        for (size_t k = 0; k < ARRAY_LENGTH(keys); k++)
            if (json_has(event, keys[k]))
                json_object_set(members, keys[k], json_object_get(event, keys[k]));
        trace_add_traffic(runtime, id, kinds[i], members);
    }
}

/* A trace may have gone while the gateway was away. */
static void sweep_recordings(struct runtime *runtime, const json_t *ids)
{
    for (size_t i = 0; i < json_array_size(ids); i++) {
        struct sandbox_id id;
        if (sandbox_id_parse(json_string_value(json_array_get(ids, i)) ?: "", &id) == 0 &&
            !registry_find_id(runtime, &id) && !trace_is_kept(runtime, &id))
            egress_forget_recording(runtime, &id);
    }
}

static void on_event(void *context, json_t *event)
{
    struct runtime *runtime = context;
    const char *kind = json_get_string(event, "event") ?: "";
    struct sandbox_id id;
    if (strcmp(kind, "secrets") == 0) {
        secrets_replace(runtime, json_object_get(event, "secrets"));
    } else if (strcmp(kind, "recordings") == 0) {
        sweep_recordings(runtime, json_object_get(event, "sandboxes"));
    } else if (sandbox_id_parse(json_get_string(event, "sandbox") ?: "", &id) == 0) {
        struct sandbox *sandbox = registry_find_id(runtime, &id);
        if (sandbox && strcmp(kind, "denied") == 0)
            denials_add(sandbox, event);
        trace_traffic(runtime, &id, kind, event);
    }
}

int egress_start(struct runtime *runtime, struct err *err)
{
    static const struct gateway_events events = {on_connected, on_event};
    return gateway_link_new(runtime->launcher, runtime->facts.filters ? DAEMON_FD_DENIALS : -1,
                            &events, runtime, &runtime->gateway, err);
}

static void access_release(struct access **access)
{
    access_free(*access);
}

static int refuse_rule(const struct runtime *runtime, const json_t *standing,
                       const struct policy *policy, const char *rule, struct err *err)
{
    OWNED_BUF command = {0};
    OWNED_BUF fix = {0};
    buf_printf(&command, strpbrk(rule, "*[") ? "allow '%s'" : "allow %s", rule);
    standing_explain_fix(&fix, &runtime->config, standing, buf_string(&command));
    return err_set(err, ERR_DENIED,
                   "%s is not allowed by policy \"%s\", and \"allow\" can only narrow that. %s",
                   rule, policy->name, buf_string(&fix));
}

int egress_check_allow(const struct runtime *runtime, const json_t *standing, const json_t *rules,
                       json_t **out_rules, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    CLEANUP(access_release) struct access *access = NULL;
    OWNED_JSON *layers = NULL;
    if (standing_resolve(&runtime->config, standing, &policy, &layers, err) < 0 ||
        access_new(layers, &access, err) < 0)
        return -1;

    OWNED_JSON *plain = json_array();
    size_t index;
    const json_t *item;
    json_array_foreach(rules, index, item) {
        struct rule rule;
        if (rule_parse_json(item, &rule, err) < 0)
            return err_wrap(err, "Item %zu of \"allow\"", index + 1);
        OWNED_JSON *text = rule_to_json(&rule);
        if (json_array_append(plain, text) < 0)
            return err_no_memory(err);
        if (!access_covers(access, &rule))
            return refuse_rule(runtime, standing, &policy, json_string_value(text), err);
    }
    *out_rules = TAKE(plain);
    return *out_rules ? 0 : err_no_memory(err);
}

json_t *egress_describe(const struct sandbox *sandbox, struct policy *out_policy, bool *out_public)
{
    OWNED_JSON *layers = layers_of(sandbox, out_policy);
    OWNED_JSON *seen = json_object();
    CLEANUP(access_release) struct access *access = NULL;
    json_t *rules = json_array();
    struct err ignored;
    *out_public = json_array_size(layers) > 0 && access_new(layers, &access, &ignored) == 0;

    size_t index;
    const json_t *layer;
    json_array_foreach(layers, index, layer) {
        *out_public &= json_get_bool(layer, "public");
        size_t place;
        json_t *item;
        json_array_foreach(json_object_get(layer, "allow"), place, item) {
            const char *text = json_string_value(item);
            struct rule rule;
            if (access && !json_has(seen, text) && rule_parse_json(item, &rule, &ignored) == 0 &&
                access_covers(access, &rule))
                json_array_append(rules, item);
            json_object_set_new(seen, text, json_true());
        }
    }
    return rules;
}

json_t *egress_trust_env(void)
{
    json_t *env = json_object();
    for (size_t i = 0; i < ARRAY_LENGTH(bundle_variables); i++)
        json_object_set_new(env, bundle_variables[i], json_string(BUNDLE_PATH));
    return env;
}

json_t *egress_env(const struct sandbox *sandbox)
{
    const struct runtime *runtime = sandbox->runtime;
    json_t *env = egress_trust_env();
    CLEANUP(policy_free) struct policy policy = {0};
    struct err ignored;
    if (standing_resolve(&runtime->config, sandbox->standing, &policy, NULL, &ignored) < 0)
        return env;
    if (json_get_bool(policy.network, "package_mirrors"))
        json_object_update(env, json_object_get(runtime->config.mirrors, "env"));

    OWNED_JSON *names = secrets_granted(sandbox, &policy);
    size_t index;
    const json_t *name;
    json_array_foreach(names, index, name) {
        const json_t *secret = secret_find(runtime, sandbox->owner, json_string_value(name));
        if (json_get_string(secret, "value"))
            json_object_set(env, json_string_value(name), json_object_get(secret, "value"));
    }
    return env;
}
