/* What can be done to a sandbox that exists. Its files go only once a tombstone says so. */
#include <inttypes.h>

#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/cluster/cluster.h"
#include "runtime/history/history.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/locked.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/sandbox/standing.h"
#include "runtime/services/services.h"
#include "runtime/trace/trace.h"

/* For processes to end by themselves at a stop. */
#define STOP_GRACE_MS 2000
/* For an operation on a VM that is in the way of its stop or its deletion. */
#define VM_PATIENCE_MS 10000

/* A pull or a clone holds the lock for long. Whoever wants the sandbox gone needn't wait for it. */
static void interrupt_fetch(struct sandbox *sandbox)
{
    sandbox->fetch_unwanted = true;
    if (sandbox->fetcher)
        fiber_cancel(sandbox->fetcher);
}

/* Nor for a VM that boots, saves or hangs: all that waits for that is made to fail. */
static void interrupt_vm(struct sandbox *sandbox)
{
    if (!sandbox->isolation->has_own_kernel)
        return;
    bool has_lock = fiber_lock(&sandbox->lock, clock_monotonic_ms() + VM_PATIENCE_MS);
    if (!has_lock) {
        sandbox->vm.interrupts++;
        vm_calls_abort(sandbox);
        init_link_close(&sandbox->init);
        has_lock = fiber_lock(&sandbox->lock, clock_monotonic_ms() + VM_PATIENCE_MS);
        sandbox->vm.interrupts--;
    }
    if (has_lock)
        fiber_unlock(&sandbox->lock);
}

int sandbox_delete_locked(struct sandbox *sandbox, struct err *err)
{
    if (record_bury(sandbox, err) < 0)
        return -1;

    struct runtime *runtime = sandbox->runtime;
    runtime_chore_begin(runtime);
    registry_remove(sandbox);
    services_end(sandbox);
    init_link_close(&sandbox->init);
    egress_forget(sandbox);
    int result = sandbox_is_running(sandbox) ? sandbox->isolation->stop(sandbox, false, err) : 0;
    memory_image_release(&sandbox->vm.image);
    archive_interrupt(sandbox, true);
    if (sandbox->state == SANDBOX_ARCHIVED)
        archive_collect(runtime);
    history_discard(sandbox);
    cluster_note_deletion(sandbox);
    runtime_chore_end(runtime);
    return result < 0 ? err_wrap(err, "It is deleted, but its processes have not ended") : 0;
}

int sandbox_delete_if(struct sandbox *sandbox, sandbox_test *test, struct err *err)
{
    interrupt_fetch(sandbox);
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked)
        return sandbox->deleted && !sandbox->has_left ? 0 : -1;
    return !test || test(sandbox) ? sandbox_delete_locked(sandbox, err) : 0;
}

int sandbox_delete(struct sandbox *sandbox, struct err *err)
{
    archive_interrupt(sandbox, true); /* a restore holds the lock */
    interrupt_fetch(sandbox);
    interrupt_vm(sandbox);
    return sandbox_delete_if(sandbox, NULL, err);
}

int sandbox_check_staying(const struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->has_left && (!sandbox->is_leaving || sandbox_is_running(sandbox)))
        return 0;
    return err_set_retry(err, ERR_UNAVAILABLE, 2,
                         "Sandbox \"%s\" is moving to another runner. Try again.", sandbox->name);
}

int sandbox_await_turn(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, deadline_ms, err);
    return locked ? 0 : -1;
}

int sandbox_check_runnable(const struct sandbox *sandbox, const struct policy *policy,
                           struct err *err)
{
    if (!machine_allows_isolation(sandbox->machine, policy))
        return err_set(
            err, ERR_DENIED,
            "Sandbox \"%s\" has isolation \"%s\", which policy \"%s\" doesn't allow. To go on "
            "with its files, it needs a snapshot: call snapshot_create, and create a sandbox from "
            "that, with an \"isolation\" that is allowed.",
            sandbox->name, sandbox->isolation->name, policy->name);
    if (machine_check(sandbox->runtime, sandbox->machine, policy, sandbox->standing, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" has Docker", sandbox->name);
    if (policy_check_limits(policy, &sandbox->settings.limits, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" needs lower limits from sandbox_update",
                        sandbox->name);
    return 0;
}

int sandbox_wake(struct sandbox *sandbox, const struct policy *policy, bool *out_restarted,
                 struct err *err)
{
    if (sandbox_check_runnable(sandbox, policy, err) < 0)
        return -1;
    if (sandbox->state == SANDBOX_STARTED && !sandbox->lock.held && !instance_is_lost(sandbox))
        return 0;

    struct runtime *runtime = sandbox->runtime;
    if (sandbox->state == SANDBOX_ARCHIVED &&
        sandbox_check_quota(runtime, sandbox->owner, policy, 0, 1, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" is archived, and can't start", sandbox->name);
    LOCKED *locked = sandbox_lock_files(sandbox, err);
    if (!locked || runtime_check_usable(runtime, err) < 0 ||
        (instance_is_lost(sandbox) && instance_find(sandbox, err) < 0))
        return -1;
    if (sandbox->state == SANDBOX_STARTED)
        return 0;
    if (sandbox_is_on_disk(sandbox))
        return sandbox_check_quota(runtime, sandbox->owner, policy, 0, 1, err) < 0
                   ? err_wrap(err, "Sandbox \"%s\" is paused to disk, and can't resume",
                              sandbox->name)
                   : memory_resume(sandbox, err);
    if (sandbox->state == SANDBOX_PAUSED)
        return instance_set_paused(sandbox, false, err) < 0 ? -1 : record_save(sandbox, err);

    if (creation_check_complete(sandbox, err) < 0)
        return -1;
    if (creation_check_allowed(runtime, sandbox->owner, policy, &sandbox->settings.limits, false,
                               err) < 0)
        return err_wrap(err, "Sandbox \"%s\" is stopped, and can't start", sandbox->name);
    if (instance_start_again(sandbox, err) < 0)
        return err_wrap(err, "start sandbox \"%s\"", sandbox->name);
    free(TAKE(sandbox->failure));
    *out_restarted = true;
    return 0;
}

int sandbox_pause(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked)
        return -1;
    if (sandbox->state == SANDBOX_PAUSED)
        return 0;
    if (sandbox->state != SANDBOX_STARTED)
        return err_set(err, ERR_CONFLICT, "Sandbox \"%s\" is %s, so there is nothing to pause.",
                       sandbox->name, sandbox->state == SANDBOX_ARCHIVED ? "archived" : "stopped");

    if (instance_set_paused(sandbox, true, err) == 0 && record_save(sandbox, err) == 0)
        return 0;
    struct err ignored;
    instance_set_paused(sandbox, false, &ignored);
    return -1;
}

static int stop(struct sandbox *sandbox, sandbox_test *test, uint32_t grace_ms, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked)
        return -1;
    if (sandbox_is_on_disk(sandbox) && !test)
        return memory_drop(sandbox, err);
    if (!sandbox_is_running(sandbox) || (test && !test(sandbox)))
        return 0;

    /* A courtesy, for databases and the like. The kill follows in any case. */
    struct err ignored;
    services_end(sandbox);
    if (sandbox->state != SANDBOX_PAUSED || instance_set_paused(sandbox, false, &ignored) == 0)
        job_end_all(sandbox->init, grace_ms, INIT_JOB_KILLED, &ignored);
    return instance_end(sandbox, err);
}

int sandbox_stop_if(struct sandbox *sandbox, sandbox_test *test, struct err *err)
{
    return stop(sandbox, test, STOP_GRACE_MS, err);
}

int sandbox_stop_within(struct sandbox *sandbox, uint32_t grace_ms, struct err *err)
{
    return stop(sandbox, NULL, grace_ms, err);
}

static int stop_now(struct sandbox *sandbox, sandbox_test *test, struct err *err)
{
    interrupt_fetch(sandbox);
    interrupt_vm(sandbox);
    return sandbox_stop_if(sandbox, test, err);
}

int sandbox_stop(struct sandbox *sandbox, struct err *err)
{
    return stop_now(sandbox, NULL, err);
}

int sandbox_stop_running(struct sandbox *sandbox, struct err *err)
{
    return stop_now(sandbox, sandbox_is_running, err);
}

static int apply_limits(struct sandbox *sandbox, const struct limits *limits, struct err *err)
{
    if (sandbox_is_on_disk(sandbox))
        return memory_check_limits(sandbox, limits, err);
    if (!sandbox_is_running(sandbox))
        return 0;

    /* The kernel would kill something to make it fit. */
    uint64_t used;
    bool is_held = isolation_cgroups(sandbox->isolation, &sandbox->runtime->facts).limits_memory;
    if (limits->memory_mb < sandbox->settings.limits.memory_mb && is_held &&
        sandbox->isolation->memory_used(sandbox, &used, err) == 0 && used > limits->memory_mb * MIB)
        return err_set(err, ERR_CONFLICT,
                       "The sandbox uses %" PRIu64 " MB now, which is more than memory_mb %" PRIu64
                       ". End some of its processes first.",
                       used / MIB, limits->memory_mb);
    struct limits corrected = history_kernel_limits(sandbox, limits);
    return sandbox->isolation->set_limits(sandbox, &corrected, err);
}

int sandbox_update(struct sandbox *sandbox, sandbox_change *change, void *context, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked)
        return -1;

    struct sandbox_settings old = sandbox->settings;
    struct sandbox_settings new = old;
    if (change(&new, context, err) < 0)
        return -1;

    if (apply_limits(sandbox, &new.limits, err) == 0) {
        sandbox->settings = new;
        if (new.ttl_minutes != old.ttl_minutes ||
            new.auto_delete_minutes != old.auto_delete_minutes)
            sandbox->workspace.spared_instance = 0;
        if (record_save(sandbox, err) == 0) {
            sandbox_settings_hold(&sandbox->settings);
            sandbox_settings_release(&old);
            return egress_apply(sandbox, err);
        }
    }
    struct err ignored;
    sandbox->settings = old;
    apply_limits(sandbox, &old.limits, &ignored);
    egress_apply(sandbox, &ignored);
    return -1;
}

int sandbox_measure_memory(struct sandbox *sandbox, uint64_t *out_bytes, struct err *err)
{
    OWNED_BUF reply = {0};
    struct init_status status;
    if (sandbox->isolation->memory_used(sandbox, out_bytes, err) == 0)
        return 0;
    if (job_status(sandbox->init, false, &reply, &status, err) < 0)
        return -1;
    *out_bytes = status.resident_bytes;
    return 0;
}

int sandbox_follow(struct sandbox *sandbox, const json_t *standing, struct err *err)
{
    if (standing_follows(sandbox->standing, standing))
        return 0;
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked)
        return -1;

    json_t *followed = standing_follow(sandbox->standing, standing);
    if (!followed)
        return err_no_memory(err);
    json_decref(sandbox->standing);
    sandbox->standing = followed;
    if (runtime_stop_if_disallowed(sandbox, err) < 0 || egress_apply(sandbox, err) < 0)
        return -1;
    return record_save(sandbox, err);
}

static void recover_stores(struct sandbox *sandbox)
{
    struct err err;
    if (trace_recover_state(sandbox, &err) < 0)
        log_line("recover the trace of %s: %s", sandbox->id.text, err.message);
    if (sandbox_is_on_disk(sandbox) && memory_recover(sandbox, &err) < 0)
        log_line("recover the memory of %s: %s", sandbox->id.text, err.message);
    if (sandbox->state != SANDBOX_ARCHIVED && history_recover(sandbox, &err) < 0)
        log_line("recover the history of %s: %s", sandbox->id.text, err.message);
}

int sandbox_recover(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked)
        return -1;

    /* The record has a lineage until its next change, but the trace's first event ends a creation.
     */
    if (!trace_is_empty(sandbox))
        json_decref(TAKE(sandbox->lineage));
    bool is_cut_short = sandbox->lineage && !sandbox->ephemeral &&
                        strcmp(sandbox->boot_id, sandbox->runtime->facts.boot_id) == 0;
    bool is_fetching =
        sandbox_is_running(sandbox) && (sandbox->clone || json_has(sandbox->machine, "pull"));
    if (sandbox->lineage && !is_cut_short && !is_fetching)
        creation_begin_trace(sandbox);
    if (sandbox->ephemeral)
        return sandbox_delete_locked(sandbox, err);

    sandbox->watch.disk_unknown = true;
    recover_stores(sandbox);
    if (sandbox->state == SANDBOX_ARCHIVED)
        return sandbox->has_leftovers ? archive_clear_files(sandbox, err) : 0;
    int result = sandbox_is_running(sandbox) ? instance_find(sandbox, err) : 0;
    if (!is_cut_short && !is_fetching)
        return result;

    sandbox->state = SANDBOX_CREATING;
    if (result == 0 && !sandbox->init)
        result = creation_pull(sandbox, err) ?: instance_start(sandbox, err);
    if (sandbox->lineage)
        creation_begin_trace(sandbox);
    creation_finish(sandbox, result, err);
    return 0;
}
