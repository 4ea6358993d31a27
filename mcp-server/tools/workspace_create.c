/* A new sandbox for a workspace. It is filled by its first pull. */
#include "mcp-server/runner/relayed.h"
#include "mcp-server/tools/catalog.h"
#include "mcp-server/tools/tools.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/base/clock.h"
#include "runtime/base/path.h"
#include "runtime/init/protocol.h"
#include "runtime/sync/protocol.h"

#define LISTED_MAX 100
#define BUILD_CPUS_MAX 4

void call_workspace_free(struct call_workspace *workspace)
{
    json_decref(workspace->project);
    json_decref(workspace->volumes);
    json_decref(workspace->env);
    json_decref(workspace->lineage);
    pin_release(&workspace->files);
    entry_release(&workspace->base);
}

bool call_gives_workspace(const struct call *call, const char *repo, const struct call_source *from)
{
    const struct asker *asker = call->caller->asker;
    const char *source = json_get_string(from->lineage, "source");
    if (!asker || repo || call_source_has_repos(from))
        return false;
    if (source)
        return call_shares_workspace(call,
                                     registry_find(call->runtime, call->caller->owner, source));
    return !from->entry || snapshot_suits(from->entry, asker_key(asker));
}

struct limits call_workspace_limits(const struct call *call)
{
    return (struct limits){.cpus = (double)MIN(call->runtime->host_cpus, BUILD_CPUS_MAX),
                           .memory_mb = 4096,
                           .disk_mb = 10240,
                           .pids = 4096};
}

static int describe_project(const struct call *call, const json_t *answer,
                            struct call_workspace *workspace, struct err *err)
{
    json_t *project = workspace->project = json_copy(call->caller->asker->project);
    workspace_add_strings(project, "left_out", json_object_get(answer, "left_out"), LISTED_MAX);
    workspace_add_strings(project, "toolchains", json_object_get(answer, "toolchains"), LISTED_MAX);
    json_t *count = json_integer(MAX(json_get_integer(answer, "left_out_count"), 0));
    return json_object_set_new(project, "left_out_count", count) < 0 ? err_no_memory(err) : 0;
}

static bool has_path(const json_t *volumes, const json_t *volume)
{
    size_t index;
    const json_t *other;
    json_array_foreach(volumes, index, other) {
        if (json_equal(json_object_get(other, "path"), json_object_get(volume, "path")))
            return true;
    }
    return false;
}

/*
 * What a volume hides looks deleted, and an apply would delete it from the user's folder. Only the
 * client knows the project's files, so it gets the folders of the volumes that lie among them.
 */
static int list_covered(const json_t *volumes, json_t *covered, struct err *err)
{
    size_t index;
    const json_t *volume;
    json_array_foreach(volumes, index, volume) {
        OWNED_BUF clean = {0};
        path_clean(&clean, "", json_get_string(volume, "path") ?: "");
        const char *path = buf_string(&clean);
        if (clean.failed)
            return err_no_memory(err);
        if (strcmp(path, SANDBOX_WORKDIR) == 0 || path_is_within(path, SYNC_STATE_FOLDER) ||
            path_is_within(SYNC_STATE_FOLDER, path))
            return err_set(
                err, ERR_INVALID_ARGUMENT,
                "A volume can't be at %s here, since the user's project is kept in " SANDBOX_WORKDIR
                " and " SYNC_STATE_FOLDER ". Choose another path, such "
                "as /data.",
                *path ? path : "/");
        if (path_is_within(path, SANDBOX_WORKDIR) &&
            json_array_append_new(covered, json_string(path + strlen(SANDBOX_WORKDIR "/"))) < 0)
            return err_no_memory(err);
    }
    return 0;
}

/* The client's are held to the same schema as a call's. Of two for one path, the call's wins. */
static int check_offer(const json_t *answer, json_t **out_offer, struct err *err)
{
    const struct tool *create = tool_find("sandbox_create", false, err);
    OWNED_JSON *offer = json_pack("{s:O*, s:O*}", "volumes", json_object_get(answer, "volumes"),
                                  "env", json_object_get(answer, "env"));
    if (!create || tool_check_arguments(create, offer, out_offer, err) < 0)
        return err_wrap(err, "The workspace's toolchains");
    return 0;
}

static int add_volumes(const struct call *call, const json_t *offer,
                       const struct sandbox_spec *spec, struct call_workspace *workspace,
                       struct err *err)
{
    workspace->volumes = spec->volumes ? json_deep_copy(spec->volumes) : json_array();
    size_t index;
    json_t *volume;
    json_array_foreach(json_object_get(offer, "volumes"), index, volume) {
        if (!has_path(spec->volumes, volume) && json_array_append(workspace->volumes, volume) < 0)
            return err_no_memory(err);
    }
    if (!workspace->volumes)
        return err_no_memory(err);
    return call_check_volumes_here(call, workspace->volumes, err)
               ?: call_claim_volumes(call, workspace->volumes, err);
}

static int add_env(const json_t *answer, const json_t *offer, const json_t *arguments,
                   const struct sandbox_spec *spec, struct call_workspace *workspace,
                   struct err *err)
{
    json_t *env = workspace->env = json_copy(spec->env);
    OWNED_BUF path = {0};
    size_t index;
    const json_t *folder;
    json_array_foreach(json_object_get(answer, "path"), index, folder) {
        if (json_is_string(folder) && index < LISTED_MAX)
            buf_printf(&path, "%.*s:", VOLUME_PATH_MAX + NAME_MAX, json_string_value(folder));
    }

    /* A snapshot of such a sandbox has them already. */
    const char *rest = json_get_string(env, "PATH") ?: INIT_DEFAULT_PATH;
    bool has_path = span_starts_with(span_of_string(rest), buf_string(&path));
    buf_append_string(&path, rest);
    json_t *layers[] = {json_object_get(offer, "env"), json_object_get(arguments, "env")};
    bool failed = !env || path.failed ||
                  (!has_path && json_object_set_new(env, "PATH", json_from_bytes(buf_span(&path))));
    for (size_t i = 0; i < ARRAY_LENGTH(layers); i++)
        failed |= layers[i] && json_object_update(env, layers[i]) < 0;
    return failed ? err_no_memory(err) : 0;
}

/* One that this caller may not use, or that is too large, is as good as none. */
static void start_from_base(const struct call *call, struct sandbox_spec *spec,
                            struct call_workspace *workspace)
{
    struct err ignored;
    struct catalog_entry *base = workspace->base =
        base_find(call->runtime, call->caller->owner, asker_key(call->caller->asker));
    if (!base || call_claim_entry(call, base, &ignored) < 0 ||
        base->snapshot.size_bytes > spec->settings.limits.disk_mb * MIB)
        return;
    snapshot_pin(base, &workspace->files);
    spec->origin = &workspace->files;
    spec->workspace_digest = base->snapshot.digest;
}

int call_prepare_workspace(struct call *call, const json_t *arguments, struct sandbox_spec *spec,
                           struct call_workspace *workspace, struct err *err)
{
    OWNED_JSON *answer = NULL;
    OWNED_JSON *offer = NULL;
    OWNED_JSON *covered = json_array();
    if (list_covered(spec->volumes, covered, err) < 0)
        return -1;
    json_t *ask = json_pack("{s:s, s:I, s:b, s:O}", "do", "prepare", "disk_mb",
                            (json_int_t)spec->settings.limits.disk_mb, "has_own_programs",
                            !machine_is_host(spec->machine), "covered", covered);
    progress_keep(call->progress, "Reading the project, and copying any new toolchain", 0, 0);
    int result = asker_ask(call->caller->asker, ask, call->deadline_ms, &answer, err);
    call->progress[0] = '\0';
    if (result < 0 || describe_project(call, answer, workspace, err) < 0 ||
        check_offer(answer, &offer, err) < 0)
        return -1;
    if (!spec->origin && machine_is_host(spec->machine))
        start_from_base(call, spec, workspace);
    if (add_volumes(call, offer, spec, workspace, err) < 0 ||
        add_env(answer, offer, arguments, spec, workspace, err) < 0)
        return -1;

    workspace->lineage = spec->lineage ? json_copy(spec->lineage) : json_object();
    call->workspace_news = call->workspace_news ?: json_object();
    workspace_add_strings(call->workspace_news, "warnings", json_object_get(answer, "warnings"),
                          LISTED_MAX);
    if (json_object_set(workspace->lineage, "workspace",
                        json_object_get(workspace->project, "path")) < 0)
        return err_no_memory(err);
    spec->lineage = workspace->lineage;
    spec->workspace = workspace->project;
    spec->volumes = workspace->volumes;
    spec->env = workspace->env;
    return 0;
}
