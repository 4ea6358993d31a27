#include "mcp-server/tools/source.h"

#include "mcp-server/runner/relayed.h"
#include "mcp-server/tools/catalog.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/cluster/catalog.h"
#include "runtime/oci/build.h"
#include "runtime/oci/default.h"
#include "runtime/sandbox/standing.h"
#include "runtime/template/template.h"

void call_source_release(struct call_source *source)
{
    pin_release(&source->files);
    entry_release(&source->entry);
    json_decref(TAKE(source->machine));
    json_decref(TAKE(source->lineage));
}

static int check_source(const struct call *call, struct sandbox *sandbox, struct err *err)
{
    if (call_check_policy(&(struct call){.caller = call->caller, .sandbox = sandbox},
                          standing_includes, err) < 0)
        return -1;
    if (caller_is_kept_out(call->caller, sandbox))
        return err_set(err, ERR_DENIED,
                       "Sandbox \"%s\" works under policy \"%s\", and this token under another. "
                       "Use the token that made it.",
                       sandbox->name, standing_bound(&call->runtime->config, sandbox->standing));
    if (sandbox->state == SANDBOX_ARCHIVED)
        return err_set(err, ERR_CONFLICT,
                       "Sandbox \"%s\" is archived. Start it with sandbox_control first.",
                       sandbox->name);
    if (sandbox->clone || json_has(sandbox->machine, "pull"))
        return err_set(err, ERR_CONFLICT, "Sandbox \"%s\" hasn't got its %s.", sandbox->name,
                       sandbox->clone ? "repository" : "image");
    return workspace_check_ready(sandbox, err);
}

static int from_sandbox(struct call *call, const json_t *arguments, struct call_source *source,
                        struct err *err)
{
    const char *name = json_get_string(arguments, "source");
    OWNED_SANDBOX *sandbox = NULL;
    if (call_locate(call, name, &sandbox, err) < 0)
        return -1;
    if (!sandbox)
        return err_set(err, ERR_NOT_FOUND, "No sandbox named \"%s\". sandbox_list shows yours.",
                       name);

    json_int_t step = json_get_integer(arguments, "source_step");
    struct disk_usage usage;
    if (check_source(call, sandbox, err) < 0 ||
        history_pin_step(sandbox, (uint64_t)step, &source->files, err) < 0 ||
        history_disk_usage(sandbox, &usage, err) < 0)
        return -1;

    /* Any file that only checkpoints still have may be one of this step's. */
    source->files.size_bytes = usage.files_bytes + usage.history_bytes;
    source->machine = json_incref(sandbox->machine);
    source->first_image = sandbox->first_image;
    source->lineage = json_pack("{s:s, s:I}", "source", sandbox->id.text, "source_step", step);
    return source->lineage ? 0 : err_no_memory(err);
}

static int from_entry(struct call_source *source, struct err *err)
{
    struct catalog_entry *entry = source->entry;
    source->machine = json_incref(entry->snapshot.machine);
    source->first_image = entry->snapshot.image;
    source->lineage = json_pack("{s:s}", entry_kind_name(entry->kind), entry_label(entry).text);
    return source->lineage ? 0 : err_no_memory(err);
}

static int look_for(struct call *call, const struct call_source *source, enum entry_kind kind,
                    const char *owner, const char *name, struct err *err)
{
    if (source->patience == SOURCE_NO_WAIT || !catalog_is_shared(call->runtime))
        return 0;
    return catalog_look_for(call->runtime, kind, owner, name, call_warnings(call), err);
}

static int from_snapshot(struct call *call, const json_t *arguments, struct call_source *source,
                         struct err *err)
{
    const char *owner = call->caller->owner;
    const char *name = json_get_string(arguments, "snapshot");
    if (look_for(call, source, ENTRY_SNAPSHOT, owner, name, err) < 0 ||
        snapshot_find_known(call->runtime, owner, name, &source->entry, err) < 0)
        return -1;
    return call_claim_entry(call, source->entry, err) ?: from_entry(source, err);
}

static int from_template(struct call *call, const json_t *arguments, struct call_source *source,
                         struct err *err)
{
    const char *name = json_get_string(arguments, "template");
    if (look_for(call, source, ENTRY_TEMPLATE, TEMPLATE_OWNER, name, err) < 0)
        return -1;
    return template_find(call->runtime, name, &source->entry, err) ?: from_entry(source, err);
}

/* Or a registry's image of that name would be taken for it. */
static int check_not_entry(const struct call *call, enum entry_kind kind, const char *owner,
                           const char *name, struct err *err)
{
    OWNED_ENTRY_LIST found = {0};
    struct oci_reference reference;
    if (catalog_select(call->runtime, kind, owner, name, &found, err) < 0)
        return -1;
    if (found.count == 0)
        return 0;

    OWNED_BUF otherwise = {0};
    if (oci_reference_parse(name, &reference, err) == 0)
        buf_printf(&otherwise, " If you do mean the image, write %s.",
                   oci_reference_format(&reference).text);
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "\"%s\" is a %s, not an image that is here. Pass it as \"%s\".%s", name,
                   entry_kind_name(kind), entry_kind_name(kind), buf_string(&otherwise));
}

/* Takes `pin`. Without one, the new sandbox pulls the image. */
static int set_image(struct call_source *source, json_t *pin, const char *name, struct err *err)
{
    source->machine = pin ? json_pack("{s:o}", "image", pin) : json_pack("{s:s}", "pull", name);
    return source->machine ? 0 : err_no_memory(err);
}

static int from_default(struct runtime *runtime, struct call_source *source, struct err *err)
{
    if (default_image_is_host(runtime))
        return 0;
    return set_image(source, default_image_find(runtime), default_image_name(runtime), err);
}

static int from_image(struct call *call, const json_t *arguments, struct call_source *source,
                      struct err *err)
{
    const char *name = json_get_string(arguments, "image");
    if (strcmp(name, "host") == 0)
        return 0;

    const struct caller *caller = call->caller;
    if (source->patience != SOURCE_NO_WAIT && catalog_is_shared(call->runtime) &&
        catalog_look_for_image(call->runtime, caller->owner, name, call_warnings(call), err) < 0)
        return -1;
    struct image_asker asker = {caller->owner, &caller->policy, .standing = caller->standing};
    json_t *pin = images_find(call->runtime, caller->owner, name);
    if (!pin && arguments != caller->policy.defaults &&
        (check_not_entry(call, ENTRY_TEMPLATE, TEMPLATE_OWNER, name, err) < 0 ||
         check_not_entry(call, ENTRY_SNAPSHOT, caller->owner, name, err) < 0))
        return -1;
    if (!pin && (image_build_check_not_awaited(call->runtime, caller->owner, name, err) < 0 ||
                 images_check_pull(call->runtime, &asker, name, err) < 0))
        return -1;
    return set_image(source, pin, name, err);
}

static const struct kind {
    const char *key;
    int (*find)(struct call *, const json_t *, struct call_source *, struct err *);
    bool takes_repo;
} kinds[] = {
    {"source", from_sandbox, false},
    {"snapshot", from_snapshot, false},
    {"template", from_template, true},
    {"image", from_image, true},
};

static int check_arguments(const json_t *arguments, const struct kind **out_kind, struct err *err)
{
    if (json_has(arguments, "source") != json_has(arguments, "source_step"))
        return err_set(err, ERR_INVALID_ARGUMENT, "Give \"source\" and \"source_step\" together.");

    const struct kind *found = NULL;
    for (const struct kind *kind = kinds; kind < kinds + ARRAY_LENGTH(kinds); kind++) {
        if (found && json_has(arguments, kind->key))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "\"%s\" gives all of a sandbox's files, so leave out \"%s\".",
                           found->key, kind->key);
        found = json_has(arguments, kind->key) ? kind : found;
    }
    if (found && !found->takes_repo && json_has(arguments, "repo"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"%s\" gives all of a sandbox's files, so leave out \"repo\".", found->key);
    *out_kind = found;
    return 0;
}

/* Files that have run somewhere keep their isolation. A template's is only that of its build. */
static int choose_isolation(const struct call *call, const json_t *arguments,
                            struct call_source *source, struct err *err)
{
    const struct policy *policy = &call->caller->policy;
    bool has_own = source->lineage && !json_has(source->lineage, "template");
    const char *name = json_get_string(arguments, "isolation")
                           ?: has_own ? NULL
                                      : machine_default_isolation(policy);
    return machine_choose_isolation(&source->machine, name, policy, err);
}

/* A VM's saved memory stays on its runner. */
static int go_without_memory(struct call *call, const json_t *wish, struct call_source *source,
                             struct err *err)
{
    const char *runner = json_get_string(source->entry->shared, "memory_runner");
    const struct entry_label label = entry_label(source->entry);
    if (json_is_true(wish))
        return err_set(err, ERR_CONFLICT,
                       "The memory of snapshot %s was saved on runner %s, and is not on this one. "
                       "Try again when that is up and has room. To get the files without the "
                       "processes, pass memory: false.",
                       label.text, runner);
    if (!wish && machine_isolation(source->machine) == &isolation_vm)
        json_array_append_new(call_warnings(call),
                              json_sprintf("The memory of snapshot %s is on runner %s. This "
                                           "sandbox has its files, but not its processes.",
                                           label.text, runner));
    return json_object_set_new(source->lineage, "memory", json_false()) < 0 ? err_no_memory(err)
                                                                            : 0;
}

static int choose_memory(struct call *call, const json_t *arguments, struct call_source *source,
                         struct err *err)
{
    struct memory_image *memory = source->entry ? source->entry->snapshot.memory : NULL;
    bool is_vm = machine_isolation(source->machine) == &isolation_vm;
    const json_t *wish = json_object_get(arguments, "memory");
    if (!memory && source->entry && json_has(source->entry->shared, "memory_runner"))
        return go_without_memory(call, wish, source, err);
    if (json_is_true(wish) && !memory)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"memory\" needs a \"snapshot\" that was taken with memory: true. catalog "
                       "shows which were. The limit is \"memory_mb\".");
    if (json_is_true(wish) && !is_vm)
        return err_set(err, ERR_UNSUPPORTED,
                       "Only isolation \"vm\" can go on from a snapshot's memory.");
    if (!memory)
        return 0;
    source->memory = is_vm && !json_is_false(wish) ? memory : NULL;
    return json_object_set_new(source->lineage, "memory", json_boolean(source->memory)) < 0
               ? err_no_memory(err)
               : 0;
}

static int find_source(struct call *call, const json_t *arguments, struct call_source *source,
                       struct err *err)
{
    OWNED_JSON *defaults = json_incref(call->caller->policy.defaults);
    const struct kind *kind;
    if (check_arguments(arguments, &kind, err) < 0)
        return -1;
    const json_t *named_in = kind ? arguments : defaults;
    for (size_t i = 1; !kind && i < ARRAY_LENGTH(kinds); i++)
        if (json_has(defaults, kinds[i].key) &&
            (kinds[i].takes_repo || !json_has(arguments, "repo")))
            kind = &kinds[i];
    if ((kind ? kind->find(call, named_in, source, err)
              : from_default(call->runtime, source, err)) < 0)
        return -1;

    if (json_has(arguments, "repo") && call_source_has_repos(source))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Template %s has its own repositories, so leave out \"repo\", and run git "
                       "in the sandbox.",
                       entry_label(source->entry).text);

    if (choose_isolation(call, arguments, source, err) < 0 ||
        choose_memory(call, arguments, source, err) < 0)
        return -1;
    if (source->entry && source->patience == SOURCE_FETCH) {
        if (call_fetch_entry(call, source->entry, err) < 0)
            return -1;
        snapshot_pin(source->entry, &source->files);
    }

    /* Where the files need Docker, only the call itself can say no. */
    const json_t *docker = json_object_get(arguments, "docker");
    bool has_docker = json_get_bool(source->machine, "docker");
    bool wants_vm = machine_isolation(source->machine) == &isolation_vm &&
                    (json_has(arguments, "isolation") || source->memory);
    if (docker ? json_is_true(docker) == has_docker
               : has_docker || wants_vm || !json_get_bool(defaults, "docker"))
        return 0;
    return machine_change(&source->machine, "docker", has_docker ? NULL : json_true(), err);
}

/* A download may show that another runner has deleted it. Its name may then mean another. */
int call_find_source(struct call *call, const json_t *arguments, struct call_source *source,
                     struct err *err)
{
    if (find_source(call, arguments, source, err) == 0)
        return 0;
    if (!source->entry || source->entry->state != ENTRY_DELETED)
        return -1;
    call_source_release(source);
    *source = (struct call_source){.patience = source->patience};
    return find_source(call, arguments, source, err);
}

struct limits call_default_limits(const struct call *call, const struct call_source *source,
                                  bool has_workspace)
{
    const struct policy *policy = &call->caller->policy;
    struct limits limits =
        has_workspace ? call_workspace_limits(call) : sandbox_default_settings.limits;
    limits_read(&limits, policy->defaults);
    if (source->entry && source->entry->kind == ENTRY_TEMPLATE)
        limits = template_limits(source->entry);
    else if (source->entry)
        limits.disk_mb = source->entry->disk_mb;
    limits_lower_to(&limits, &policy->limits);
    return limits;
}
