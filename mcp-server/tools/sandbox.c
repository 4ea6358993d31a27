/* sandbox_create, sandbox_update, sandbox_control and sandbox_delete. */
#include "mcp-server/runner/relayed.h"
#include "mcp-server/tools/catalog.h"
#include "mcp-server/tools/describe.h"
#include "mcp-server/tools/recording.h"
#include "mcp-server/tools/source.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/sandbox/checks.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/standing.h"
#include "runtime/services/services.h"

/* Overwrites the settings that `arguments` has. */
static void read_settings(struct sandbox_settings *settings, const json_t *arguments)
{
    limits_read(&settings->limits, arguments);
    if (json_has(arguments, "auto_stop_minutes"))
        settings->auto_stop_minutes = json_get_number(arguments, "auto_stop_minutes");
    if (json_has(arguments, "auto_archive_minutes"))
        settings->auto_archive_minutes = json_get_number(arguments, "auto_archive_minutes");
    if (json_has(arguments, "auto_delete_minutes"))
        settings->auto_delete_minutes = json_get_number(arguments, "auto_delete_minutes");
    if (json_has(arguments, "ttl_minutes"))
        settings->ttl_minutes = json_get_number(arguments, "ttl_minutes");
    if (json_has(arguments, "undo"))
        settings->undo = json_get_bool(arguments, "undo");
}

/* A new object: the policy's default members, then those inherited, and the call's over them. */
static json_t *merge_member(const json_t *defaults, json_t *inherited, const json_t *arguments,
                            const char *key)
{
    OWNED_JSON *merged = json_object();
    json_t *sources[] = {json_object_get(defaults, key), inherited,
                         json_object_get(arguments, key)};
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++)
        if (sources[i] && json_object_update(merged, sources[i]) < 0)
            return NULL;
    return TAKE(merged);
}

/* The call's, or else the policy's default. */
static json_t *argument_of(const struct call *call, const json_t *arguments, const char *key)
{
    return json_object_get(arguments, key) ?: json_object_get(call->caller->policy.defaults, key);
}

/* Checks `allow` and `secrets`, if the call has them. `out_allow` gets the rules' plain form. */
static int check_network(const struct call *call, const json_t *arguments, const json_t *standing,
                         json_t **out_allow, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    const json_t *allow = json_object_get(arguments, "allow");
    if (standing_resolve(&call->runtime->config, standing, &policy, NULL, err) < 0 ||
        secrets_check(call->runtime, call->caller->owner, standing, &policy,
                      json_object_get(arguments, "secrets"), err) < 0)
        return -1;
    return allow ? egress_check_allow(call->runtime, standing, allow, out_allow, err) : 0;
}

static void choose_settings(const struct call *call, const json_t *arguments,
                            struct limits default_limits, struct sandbox_settings *settings)
{
    const struct policy *policy = &call->caller->policy;
    read_settings(settings, policy->defaults);
    settings->limits = default_limits;
    read_settings(settings, arguments);
    settings->allow = json_object_get(policy->defaults, "allow");
    settings->secrets = argument_of(call, arguments, "secrets");
    settings->record = json_get_bool(arguments, "record");
}

static int find_clone(const struct call *call, const json_t *arguments, bool has_files,
                      json_t **out_clone, struct err *err)
{
    const char *repo = has_files ? NULL : json_string_value(argument_of(call, arguments, "repo"));
    const char *ref = has_files ? json_get_string(arguments, "ref")
                                : json_string_value(argument_of(call, arguments, "ref"));
    if (clone_check(repo, ref, err) < 0)
        return -1;
    *out_clone = repo ? json_pack("{s:s, s:s*}", "repo", repo, "ref", ref) : NULL;
    return repo && !*out_clone ? err_no_memory(err) : 0;
}

/* A new object. Processes that go on get what they had, unless the call says otherwise. */
static json_t *complete_arguments(json_t *given, const struct call_source *source)
{
    OWNED_JSON *arguments =
        source->memory ? json_copy(source->entry->snapshot.arguments) : json_object();
    return json_object_update(arguments, given) < 0 ? NULL : TAKE(arguments);
}

static int begin_creation(struct call *call, json_t *given, bool ephemeral, struct err *err)
{
    struct sandbox_id playback = {0};
    OWNED_SOURCE source = {0};
    if (call_check_cluster(call, err) < 0 || call_find_playback(call, given, &playback, err) < 0 ||
        call_find_source(call, given, &source, err) < 0)
        return -1;
    OWNED_JSON *arguments = complete_arguments(given, &source);
    if (!arguments)
        return err_no_memory(err);

    const struct policy *policy = &call->caller->policy;
    const json_t *volumes = argument_of(call, arguments, "volumes");
    OWNED_JSON *env = merge_member(
        policy->defaults, source.entry ? source.entry->snapshot.env : NULL, arguments, "env");
    OWNED_JSON *labels = merge_member(policy->defaults, NULL, arguments, "labels");
    if (!env || !labels)
        return err_no_memory(err);
    if (json_dumpb(env, NULL, 0, JSON_COMPACT) > SANDBOX_ENV_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "\"env\" is over %d kB. Put large values in files.",
                       (int)(SANDBOX_ENV_MAX_BYTES / KIB));

    OWNED_JSON *clone = NULL;
    OWNED_JSON *allow = NULL;
    if (call_claim_volumes(call, volumes, err) < 0 ||
        find_clone(call, arguments, call_source_has_files(&source), &clone, err) < 0 ||
        check_network(call, arguments, call->caller->standing, &allow, err) < 0)
        return -1;
    bool has_workspace = call_gives_workspace(call, json_get_string(arguments, "repo"), &source);
    if ((has_workspace || clone) && json_object_size(source.machine) > 0 &&
        machine_change(&source.machine, "workdir", json_string(SANDBOX_WORKDIR), err) < 0)
        return -1;

    struct sandbox_spec spec = {
        .owner = call->caller->owner,
        .policy = policy,
        .name = json_string_value(argument_of(call, arguments, "name")),
        .request = call->id,
        .ephemeral = ephemeral,
        .machine = source.machine,
        .settings = sandbox_default_settings,
        .env = env,
        .standing = call->caller->standing,
        .clone = has_workspace ? NULL : clone,
        .volumes = volumes,
        .origin = source.lineage ? &source.files : NULL,
        .memory = source.memory,
        .first_image = source.first_image,
        .lineage = source.lineage,
        .is_fresh = has_workspace && !call_source_has_files(&source),
    };
    spec.settings.undo = !ephemeral && !call->runtime->facts.freezes_trees_slowly;
    choose_settings(call, arguments, call_default_limits(call, &source, has_workspace),
                    &spec.settings);
    spec.settings.labels = labels;
    spec.settings.allow = allow ?: spec.settings.allow;
    spec.settings.playback = playback;

    /* The spec borrows from the policy, which another call may replace while the client answers. */
    OWNED_JSON *defaults = json_incref(policy->defaults);
    OWNED_CALL_WORKSPACE workspace = {0};
    if (has_workspace && call_prepare_workspace(call, arguments, &spec, &workspace, err) < 0)
        return -1;
    return sandbox_create(call->runtime, &spec, &call->sandbox, err);
}

int call_create_sandbox(struct call *call, json_t *arguments, bool ephemeral, struct err *err)
{
    call->sandbox =
        sandbox_hold(registry_find_created_by(call->runtime, call->caller->owner, &call->id));
    if (!call->sandbox && begin_creation(call, arguments, ephemeral, err) < 0)
        return -1;
    return sandbox_await_creation(call->sandbox, clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS, err);
}

/* Before the creation makes them. Such a name is most likely a slip. */
static json_t *warn_of_empty_volumes(const struct call *call)
{
    json_t *warnings = json_array();
    const json_t *request = argument_of(call, call->arguments, "volumes");
    size_t index;
    const json_t *item;
    json_array_foreach(request, index, item) {
        const char *name = json_get_string(item, "name");
        if (json_get_bool(item, "read_only") &&
            !volume_find(call->runtime, call->caller->owner, name))
            json_array_append_new(warnings,
                                  json_sprintf("The read-only volume \"%s\" didn't exist, so it "
                                               "was made empty. Check its name.",
                                               name));
    }
    return warnings;
}

/* An import that takes long goes on, and the next call waits for it. */
static int fill_workspace(struct call *call, json_t *warnings, struct err *err)
{
    if (call->sandbox->state != SANDBOX_STARTED)
        return 0;
    watch_call_begin(call->sandbox);
    int result = call_pull_workspace(call, err);
    watch_call_end(call->sandbox);
    if (result == 0)
        return 0;
    if (err->retry_after_seconds > 0)
        return json_array_append_new(warnings, json_string("The project is still being copied."));

    struct err ignored;
    if (call->sandbox->workspace.is_fresh)
        sandbox_delete(call->sandbox, &ignored);
    return -1;
}

int tool_sandbox_create(struct call *call, struct err *err)
{
    OWNED_JSON *own_warnings = warn_of_empty_volumes(call);
    if (call_create_sandbox(call, call->arguments, false, err) < 0 ||
        fill_workspace(call, own_warnings, err) < 0)
        return -1;
    services_await(call->sandbox, call->deadline_ms);

    const struct sandbox *sandbox = call->sandbox;
    json_t *warnings = checks_warnings(sandbox, true);
    json_array_extend(warnings, own_warnings);
    if (call->caller->is_relayed)
        relayed_note(call->caller, "made", json_pack("[s, s]", sandbox->id.text, sandbox->name));
    buf_append_string(&call->text, "Created ");
    describe_briefly(&call->text, sandbox);
    if (sandbox->progress[0] != '\0')
        buf_printf(&call->text, " (%s)", sandbox->progress);
    buf_printf(&call->text, "%s. Pass sandbox: \"%s\" in each call.",
               sandbox->warm ? ", made ahead" : "", sandbox->name);
    if (json_array_size(sandbox->settings.secrets) > 0) {
        buf_append_string(&call->text, " Its secrets are in these variables: ");
        json_append(&call->text, sandbox->settings.secrets);
    }
    call_print_warnings(call, warnings);
    return call_set(call, err, "{s:s, s:s, s:b, s:o}", "name", sandbox->name, "state",
                    sandbox_state_name(sandbox->state), "warm", sandbox->warm, "warnings",
                    warnings);
}

static int change_settings(struct sandbox_settings *settings, void *context, struct err *err)
{
    const struct call *call = context;
    const struct policy *policy = &call->caller->policy;

    /* Only what is asked for is checked: the rest may date from a more generous policy. */
    struct sandbox_settings asked = {.limits = policy->limits};
    read_settings(&asked, call->arguments);
    if (policy_check_limits(policy, &asked.limits, err) < 0)
        return -1;

    double age_minutes = (double)(clock_read_us(CLOCK_REALTIME) - call->sandbox->created_us) / 60e6;
    if (asked.ttl_minutes > 0 && asked.ttl_minutes <= age_minutes)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "ttl_minutes counts from the creation, which was %.3g minutes ago, so this "
                       "would delete the sandbox now. Give more than that, or 0 for never.",
                       age_minutes);

    read_settings(settings, call->arguments);
    settings->labels = json_object_get(call->arguments, "labels") ?: settings->labels;
    settings->allow = json_object_get(call->arguments, "allow") ?: settings->allow;
    settings->secrets = json_object_get(call->arguments, "secrets") ?: settings->secrets;
    return 0;
}

int tool_sandbox_update(struct call *call, struct err *err)
{
    json_t *allow = NULL;
    if (call_claim_sandbox(call, err) < 0 ||
        check_network(call, call->arguments, call->sandbox->standing, &allow, err) < 0)
        return -1;
    if (allow && json_object_set_new(call->arguments, "allow", allow) < 0)
        return err_no_memory(err);
    if (sandbox_update(call->sandbox, change_settings, call, err) < 0)
        return -1;
    buf_append_string(&call->text, "Updated ");
    return describe_settings(call, err);
}

int tool_sandbox_control(struct call *call, struct err *err)
{
    struct sandbox *sandbox = call->sandbox;
    const char *action = json_get_string(call->arguments, "action");
    bool to_disk = json_get_bool(call->arguments, "to_disk");
    bool was_on_disk = sandbox_is_on_disk(sandbox);
    if (to_disk && strcmp(action, "pause") != 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"to_disk\" goes only with the action \"pause\".");
    if (to_disk && call_claim_sandbox(call, err) < 0)
        return -1;
    int result = to_disk ? sandbox_pause_to_disk(sandbox, &call->caller->policy, err)
                 : strcmp(action, "stop") == 0    ? sandbox_stop(sandbox, err)
                 : strcmp(action, "archive") == 0 ? sandbox_archive(sandbox, call->deadline_ms, err)
                 : strcmp(action, "pause") == 0
                     ? sandbox_pause(sandbox, err)
                     : sandbox_wake(sandbox, &call->caller->policy, &call->restarted, err);
    if (result < 0)
        return -1;
    if (sandbox->state == SANDBOX_STARTED)
        services_await(sandbox, call->deadline_ms);
    describe_briefly(&call->text, sandbox);
    if (strcmp(action, "archive") == 0 && sandbox->state != SANDBOX_ARCHIVED)
        buf_append_string(&call->text, ". Archiving goes on: call again to wait for it.");
    else if (strcmp(action, "archive") == 0)
        buf_append_string(
            &call->text,
            ". Its checkpoints are gone: steps before its latest can no longer be rolled back to.");
    if (was_on_disk && (strcmp(action, "archive") == 0 || strcmp(action, "stop") == 0))
        buf_printf(&call->text, "%s Its saved memory is gone: only its files are kept.",
                   strcmp(action, "stop") == 0 ? "." : "");
    return call_set(call, err, "{s:s, s:o*}", "state", sandbox_state_name(sandbox->state),
                    "on_disk", sandbox_is_on_disk(sandbox) ? json_true() : NULL);
}

static int delete_one(struct call *call, struct sandbox *sandbox, json_t *deleted, struct err *err)
{
    if (sandbox_delete(sandbox, err) < 0)
        return err_wrap(err, "Deleted %zu, and then failed on \"%s\"", json_array_size(deleted),
                        sandbox->name);
    buf_printf(&call->text, "%s %s", call->text.length == 0 ? "Deleted" : ",", sandbox->name);
    return json_array_append_new(deleted, json_string(sandbox->id.text)) < 0 ? err_no_memory(err)
                                                                             : 0;
}

static int delete_named(struct call *call, const char *name, json_t *deleted, struct err *err)
{
    if (call_locate(call, name, &call->sandbox, err) < 0)
        return -1;
    if (call->sandbox)
        return call_check_policy(call, standing_oversees, err)
                   ?: call_check_applied(call, call->sandbox, err) ?: delete_one(call, call->sandbox, deleted, err);
    buf_printf(&call->text, "Nothing to delete: you have no sandbox named \"%s\"", name);
    return call_set(call, err, "{s:s}", "sandbox", name);
}

static bool is_labelled(const struct call *call, const struct sandbox *sandbox, json_t *labels)
{
    return sandbox_matches(sandbox, call->caller->owner, labels) &&
           standing_oversees(call->caller->standing, sandbox->standing);
}

static int delete_labelled(struct call *call, json_t *labels, json_t *deleted, struct err *err)
{
    OWNED_SANDBOX_LIST all = {0};
    if (cluster_snapshot(call->runtime, call->caller->owner, &all, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++)
        if (is_labelled(call, all.items[i], labels) &&
            (sandbox_check_staying(all.items[i], err) < 0 ||
             call_check_applied(call, all.items[i], err) < 0))
            return err_wrap(err, "None was deleted");
    for (size_t i = 0; i < all.count; i++)
        if (is_labelled(call, all.items[i], labels) &&
            delete_one(call, all.items[i], deleted, err) < 0)
            return -1;
    if (json_array_size(deleted) == 0)
        buf_append_string(&call->text,
                          "Nothing to delete: none of your sandboxes has those labels");
    return 0;
}

int tool_sandbox_delete(struct call *call, struct err *err)
{
    const char *name = json_get_string(call->arguments, "sandbox");
    json_t *labels = json_object_get(call->arguments, "labels");
    if ((name != NULL) == (json_object_size(labels) > 0))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Say what to delete: either \"sandbox\", or \"labels\" with at least one "
                       "label. The default sandbox is named \"%s\".",
                       caller_default_sandbox(call->caller, call->runtime));

    OWNED_JSON *deleted = json_array();
    if ((name ? delete_named(call, name, deleted, err)
              : delete_labelled(call, labels, deleted, err)) < 0)
        return -1;
    buf_append_byte(&call->text, '.');
    return call_set(call, err, "{s:O}", "deleted", deleted);
}
