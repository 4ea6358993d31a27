#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/log.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/catalog/catalog.h"
#include "runtime/catalog/volumes.h"
#include "runtime/init/files/protocol.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/locked.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/trace.h"

#define CHECK_TIME_MS 30000
#define CHECK_REPLY_MAX_BYTES (64 * KIB)
#define NAMED_PATHS_MAX 5

const char *workspace_key(const struct sandbox *sandbox)
{
    return json_get_string(sandbox->workspace.project, "key") ?: "";
}

int workspace_check_ready(const struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->workspace.is_fresh)
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "Sandbox \"%s\" has yet to get its copy of %s. The next call through `paddock "
                   "mcp --workspace` brings that.",
                   sandbox->name, json_get_string(sandbox->workspace.project, "path"));
}

/* What is imported into a volume is not among the sandbox's files, so a base would lack it. */
static bool has_volume_in_project(const struct sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->volume_count; i++)
        if (path_is_within(sandbox->volumes[i].path, SANDBOX_WORKDIR))
            return true;
    return false;
}

int workspace_end_import(struct sandbox *sandbox, const char *digest, bool has_changed,
                         struct err *err)
{
    OWNED_PIN files = {0};
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked || (has_changed && history_mark_creation(sandbox, err) < 0))
        return -1;

    /* Where freezing is slow, a base would cost more than it saves. It has the bare host image. */
    struct err ignored;
    bool is_base = has_changed && !sandbox->runtime->facts.freezes_trees_slowly &&
                   json_object_size(sandbox->machine) == 0 && !has_volume_in_project(sandbox) &&
                   history_pin_now(sandbox, &files, &ignored) == 0;
    sandbox->workspace.is_fresh = false;
    if (record_save(sandbox, err) < 0) {
        sandbox->workspace.is_fresh = true;
        return -1;
    }
    if (is_base)
        base_keep(sandbox, &files, digest);
    return 0;
}

static int find_unapplied(struct sandbox *sandbox, struct buf *reply,
                          struct files_unapplied_reply *out, struct err *err)
{
    OWNED_BUF input = {0};
    OWNED_JOB job = {0};
    files_request_put(&input, &(struct files_request){FILES_UNAPPLIED, SANDBOX_WORKDIR,
                                                      .time_ms = CHECK_TIME_MS});
    if (input.failed)
        return err_no_memory(err);
    const struct init_start start = {.request = request_id_new(),
                                     .kind = INIT_JOB_FILES,
                                     .flags = INIT_START_CLOSE_INPUT,
                                     .timeout_ms = RUNTIME_CALL_WAIT_MS,
                                     .input = buf_span(&input)};
    if (job_start(sandbox, start, &job, err) < 0)
        return -1;

    struct init_output output;
    struct files_reply answer;
    const struct init_read read = {.max_bytes = CHECK_REPLY_MAX_BYTES,
                                   .wait_ms = RUNTIME_CALL_WAIT_MS};
    int result = job_read(&job, read, reply, &output, err);
    job_forget(&job);
    if (result < 0)
        return -1;
    if (output.state != INIT_JOB_EXITED || output.exit_code != 0)
        return err_set(err, ERR_UNAVAILABLE, "The look at its files didn't come to an end.");
    if (files_reply_get(output.out.head, FILES_UNAPPLIED, &answer, err) < 0)
        return -1;
    *out = answer.unapplied;
    return 0;
}

int workspace_check_applied(struct sandbox *sandbox, struct err *err)
{
    OWNED_BUF reply = {0};
    struct files_unapplied_reply found;
    if (find_unapplied(sandbox, &reply, &found, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" may have changes that are not applied", sandbox->name);
    if (found.count == 0 && !found.has_commits)
        return 0;

    OWNED_BUF text = {0};
    struct wire paths = wire_of(found.paths);
    if (found.count > 0)
        buf_printf(&text, "changes to %" PRIu64 " file%s (", found.count,
                   found.count == 1 ? "" : "s");
    for (int i = 0; found.count > 0 && i < NAMED_PATHS_MAX && paths.rest.length > 0; i++) {
        buf_append_string(&text, i > 0 ? ", " : "");
        text_append_printable(&text, span_slice(span_of_string(wire_get_string(&paths)), 0, 60));
    }
    if (found.count > 0)
        buf_printf(&text, "%s)%s", found.count > NAMED_PATHS_MAX ? ", ..." : "",
                   found.has_commits ? " and " : "");
    return err_set(err, ERR_CONFLICT,
                   "Sandbox \"%s\" has %s%s that the user's project lacks. The user can take them "
                   "with `paddock %s --sandbox %s`%s.",
                   sandbox->name, buf_string(&text), found.has_commits ? "commits" : "",
                   found.count > 0 ? "apply" : "fetch", sandbox->name,
                   found.count > 0 && found.has_commits ? ", and the commits with `paddock fetch`"
                                                        : "");
}

bool workspace_is_spared(const struct sandbox *sandbox)
{
    uint32_t spared = sandbox->workspace.spared_instance;
    bool has_processes = sandbox_is_running(sandbox) || sandbox_is_on_disk(sandbox);
    return spared != 0 && (has_processes || sandbox->instance == spared);
}

static bool is_unused(const struct sandbox *sandbox)
{
    return sandbox->watch.calls == 0;
}

/* In a new instance, so that no process writes between the look and the deletion. */
static int look_afresh(struct sandbox *sandbox, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    bool has_restarted;
    if (sandbox_stop(sandbox, err) < 0 ||
        standing_resolve(&sandbox->runtime->config, sandbox->standing, &policy, NULL, err) < 0 ||
        sandbox_wake(sandbox, &policy, &has_restarted, err) < 0)
        return -1;
    return workspace_check_applied(sandbox, err);
}

static int spare(struct sandbox *sandbox, bool has_been_used, const struct err *why,
                 struct err *err)
{
    if (!has_been_used && sandbox_stop_if(sandbox, is_unused, err) < 0)
        return -1;
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked)
        return -1;
    sandbox->workspace.spared_instance = sandbox->instance;
    trace_add(sandbox, history_last_step(sandbox), "workspace",
              json_pack("{s:s, s:o}", "action", "kept", "error", trace_describe_error(why)));
    return record_save(sandbox, err);
}

int workspace_expire(struct sandbox *sandbox, struct err *err)
{
    struct err why;
    unsigned begun_calls = sandbox->watch.begun_calls;
    int result = look_afresh(sandbox, &why);
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked)
        return sandbox->deleted ? 0 : -1;

    bool has_been_used = !is_unused(sandbox) || sandbox->watch.begun_calls != begun_calls;
    if (result == 0 && !has_been_used)
        return sandbox_delete_locked(sandbox, err);
    if (result == 0)
        err_set(&why, ERR_CONFLICT, "It was used just then.");
    sandbox_unlock(&locked);
    return spare(sandbox, has_been_used, &why, err);
}
