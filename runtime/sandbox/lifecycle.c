/*
 * A sandbox's changes of state. The order of each one's steps lets the daemon die between any two:
 * a record says "started" before an instance exists, and "stopped" only once its files are flushed.
 * Files go only once a tombstone says so.
 */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/pool.h"

/* For processes to end by themselves at a stop. */
#define STOP_GRACE_MS 2000

static void unlock(struct sandbox **sandbox)
{
    if (!*sandbox)
        return;
    watch_schedule(*sandbox);
    fiber_unlock(&(*sandbox)->lock);
}

/* Holds a sandbox's lock until the end of the scope: `LOCKED *locked = lock(...)`. */
#define LOCKED CLEANUP(unlock) struct sandbox

static struct sandbox *lock(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    /* Nothing on the host can be looked at or touched, so the records stay as they are. */
    if (sandbox->runtime->facts.blocker[0] != '\0') {
        runtime_check_usable(sandbox->runtime, err);
        return NULL;
    }
    if (!fiber_lock(&sandbox->lock, deadline_ms)) {
        err_set(err, ERR_UNAVAILABLE, "Sandbox \"%s\" is still %s. Try again.", sandbox->name,
                sandbox->state == SANDBOX_CREATING ? "being created" : "busy changing its state");
        err->retry_after_seconds = 5;
        return NULL;
    }
    if (sandbox->deleted) {
        fiber_unlock(&sandbox->lock);
        if (sandbox->failure)
            *err = *sandbox->failure;
        else
            err_set(err, ERR_NOT_FOUND, "Sandbox \"%s\" has been deleted.", sandbox->name);
        return NULL;
    }
    return sandbox;
}

static int64_t call_deadline(void)
{
    return clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;
}

/* Kills the instance, if there is one, and records that. */
static int end_instance(struct sandbox *sandbox, struct err *err)
{
    init_link_close(&sandbox->init);
    egress_forget(sandbox);
    if (sandbox->isolation->stop(sandbox->runtime, &sandbox->id, err) < 0 ||
        runtime_flush(sandbox->runtime, err) < 0)
        return -1;
    sandbox->state = SANDBOX_STOPPED;
    return record_save(sandbox, err);
}

static bool has_lost_init(const struct sandbox *sandbox)
{
    return sandbox_is_running(sandbox) && !init_link_is_open(sandbox->init);
}

static void mourn_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    LOCKED *locked = lock(sandbox, FIBER_FOREVER, &err);
    if (!locked || !has_lost_init(sandbox))
        return;
    log_line("%s lost its init, and is stopped", sandbox->id.text);
    if (end_instance(sandbox, &err) < 0)
        log_line("stop %s: %s", sandbox->id.text, err.message);
}

/* Should the fiber not start, the next operation notices. */
static void on_init_lost(void *sandbox)
{
    struct err ignored;
    sandbox_start_fiber(sandbox, mourn_main, &ignored);
}

static void adopt_init(struct sandbox *sandbox, struct init_link *link)
{
    sandbox->init = link;
    init_link_on_lost(link, on_init_lost, sandbox);
    sandbox->watch.active_ms = sandbox->watch.sampled_ms = clock_monotonic_ms();
    sandbox->watch.cpu_us = 0;
    sandbox->watch.disk_stale = true;
}

static int record_next_instance(struct sandbox *sandbox, const struct image_id *image,
                                struct err *err)
{
    sandbox->runtime->image_used = true;
    sandbox->instance++;
    sandbox->image = *image;
    if (sandbox->first_image.text[0] == '\0')
        sandbox->first_image = *image;
    memcpy(sandbox->boot_id, sandbox->runtime->facts.boot_id, sizeof(sandbox->boot_id));
    return record_save(sandbox, err);
}

static int start_instance(struct sandbox *sandbox, struct err *err)
{
    struct image_id image;
    struct init_link *link;
    int fd;
    if (runtime_image(sandbox->runtime, &image, err) < 0 ||
        record_next_instance(sandbox, &image, err) < 0 ||
        sandbox->isolation->start(sandbox->runtime, &sandbox->id, &image, &sandbox->settings.limits,
                                  &fd, err) < 0 ||
        init_link_new(fd, &link, err) < 0)
        return -1;
    adopt_init(sandbox, link);
    return egress_apply(sandbox, err);
}

static bool limits_equal(const struct limits *a, const struct limits *b)
{
    return a->cpus == b->cpus && a->memory_mb == b->memory_mb && a->disk_mb == b->disk_mb &&
           a->pids == b->pids;
}

/* A spare runs already, with the default limits. */
static int bind_spare(struct sandbox *sandbox, struct err *err)
{
    const struct limits *limits = &sandbox->settings.limits;
    if (!limits_equal(limits, &sandbox_default_settings.limits) &&
        sandbox->isolation->set_limits(sandbox->runtime, &sandbox->id, limits, err) < 0)
        return -1;
    if (record_next_instance(sandbox, &sandbox->image, err) < 0)
        return -1;
    return egress_apply(sandbox, err);
}

static int clone_repository(struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->clone)
        return 0;
    sandbox->cloner = fiber_self();
    int result = clone_run(sandbox, err);
    sandbox->cloner = NULL;
    if (result < 0)
        return -1;
    json_decref(TAKE(sandbox->clone));
    return record_save(sandbox, err);
}

/* A clone may take long, and holds the lock. Whoever wants the sandbox gone needn't wait for it. */
static void interrupt_clone(const struct sandbox *sandbox)
{
    if (sandbox->cloner)
        fiber_cancel(sandbox->cloner);
}

/* `result` is that of making the instance. */
static void finish_creation(struct sandbox *sandbox, int result, struct err *err)
{
    if (result == 0 && clone_repository(sandbox, err) == 0) {
        sandbox->state = SANDBOX_STARTED;
        return;
    }

    if (err->code == ERR_INTERNAL)
        log_line("create %s: %s", sandbox->id.text, err->message);
    sandbox->failure = malloc(sizeof(*err));
    if (sandbox->failure)
        *sandbox->failure = *err;
    end_instance(sandbox, err);
    sandbox->state = SANDBOX_ERROR;
}

/* Inherits the lock from sandbox_create(). */
static void create_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    LOCKED *locked = sandbox;
    struct err err;
    finish_creation(
        sandbox, sandbox->warm ? bind_spare(sandbox, &err) : start_instance(sandbox, &err), &err);
}

static int check_quota(struct runtime *runtime, const char *owner, const struct policy *policy,
                       bool is_new, struct err *err)
{
    uint64_t running = 0;
    uint64_t stored = 0;
    list_for_each(struct sandbox, other, &runtime->sandboxes, link) {
        if (strcmp(other->owner, owner) == 0) {
            stored++;
            running += sandbox_is_running(other);
        }
    }

    if (is_new && stored >= policy->quota_stored)
        return err_set(err, ERR_LIMIT,
                       "You have %" PRIu64 " sandboxes, and policy \"%s\" allows %" PRIu64
                       " (quota.stored). Delete one with sandbox_delete.",
                       stored, policy->name, policy->quota_stored);
    if (running >= policy->quota_running)
        return err_set(err, ERR_LIMIT,
                       "You have %" PRIu64 " sandboxes running, and policy \"%s\" allows %" PRIu64
                       " (quota.running). Stop one with sandbox_control, or delete one.",
                       running, policy->name, policy->quota_running);
    return 0;
}

static int check_may_start(struct runtime *runtime, const char *owner, const struct policy *policy,
                           const struct limits *limits, bool is_new, struct err *err)
{
    if (runtime_check_usable(runtime, err) < 0)
        return -1;
    if (!policy->allows_namespace)
        return err_set(
            err, ERR_DENIED,
            "Policy \"%s\" doesn't allow namespace isolation, and this host has no other.",
            policy->name);
    if (is_new && runtime->disk_low)
        return err_set(err, ERR_LIMIT,
                       "The host's disk, or its storage pool, is almost full. Delete sandboxes, or "
                       "have the operator free some space.");
    if (policy_check_limits(policy, limits, err) < 0)
        return -1;
    return check_quota(runtime, owner, policy, is_new, err);
}

static int check_name(struct runtime *runtime, const struct sandbox_spec *spec, struct err *err)
{
    struct sandbox_id id;
    if (sandbox_id_parse(spec->name, &id) == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The name \"%s\" looks like an id. Choose another.", spec->name);

    const struct sandbox *other = registry_find(runtime, spec->owner, spec->name);
    if (other)
        return err_set(
            err, ERR_CONFLICT,
            "A sandbox named \"%s\" exists: %s. Use it, delete it, or choose another name.",
            spec->name, other->id.text);
    return 0;
}

int sandbox_create(struct runtime *runtime, const struct sandbox_spec *spec,
                   struct sandbox **out_sandbox, struct err *err)
{
    if ((spec->name && check_name(runtime, spec, err) < 0) ||
        check_may_start(runtime, spec->owner, spec->policy, &spec->settings.limits, true, err) < 0)
        return -1;

    OWNED_SANDBOX *sandbox = sandbox_new(runtime);
    if (!sandbox)
        return err_no_memory(err);

    struct init_link *link;
    sandbox->warm = pool_claim(runtime, &sandbox->id, &sandbox->image, &link);
    if (sandbox->warm)
        adopt_init(sandbox, link);
    else
        sandbox->id = sandbox_id_new();

    snprintf(sandbox->owner, sizeof(sandbox->owner), "%s", spec->owner);
    snprintf(sandbox->name, sizeof(sandbox->name), "%s", spec->name ?: sandbox->id.text);
    sandbox->created_by = spec->request;
    sandbox->created_us = MAX(clock_read_us(CLOCK_REALTIME), runtime->last_created_us + 1);
    sandbox->ephemeral = spec->ephemeral;
    sandbox->settings = spec->settings;
    sandbox_settings_hold(&sandbox->settings);
    sandbox->standing = json_incref(spec->standing);
    sandbox->clone = json_incref(spec->clone);
    sandbox->env = json_incref(spec->env);

    if (registry_add(sandbox, err) < 0) {
        runtime_discard(runtime, &sandbox->id, 0);
        return -1;
    }
    fiber_lock(&sandbox->lock, FIBER_FOREVER);
    if (sandbox_start_fiber(sandbox, create_main, err) < 0) {
        registry_remove(sandbox);
        runtime_discard(runtime, &sandbox->id, 0);
        return -1;
    }
    *out_sandbox = TAKE(sandbox);
    return 0;
}

static int delete_locked(struct sandbox *sandbox, struct err *err)
{
    if (record_bury(sandbox, err) < 0)
        return -1;

    struct runtime *runtime = sandbox->runtime;
    runtime_chore_begin(runtime);
    registry_remove(sandbox);
    init_link_close(&sandbox->init);
    egress_forget(sandbox);
    int result =
        sandbox_is_running(sandbox) ? sandbox->isolation->stop(runtime, &sandbox->id, err) : 0;
    runtime_discard(runtime, &sandbox->id, sandbox->created_us);
    runtime_chore_end(runtime);
    return result < 0 ? err_wrap(err, "It is deleted, but its processes have not ended") : 0;
}

int sandbox_delete_if(struct sandbox *sandbox, sandbox_test *test, struct err *err)
{
    interrupt_clone(sandbox);
    LOCKED *locked = lock(sandbox, call_deadline(), err);
    if (!locked)
        return sandbox->deleted ? 0 : -1;
    return !test || test(sandbox) ? delete_locked(sandbox, err) : 0;
}

int sandbox_delete(struct sandbox *sandbox, struct err *err)
{
    return sandbox_delete_if(sandbox, NULL, err);
}

int sandbox_await_creation(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = lock(sandbox, call_deadline(), err);
    if (!locked)
        return sandbox->deleted ? -1 : 0;
    if (sandbox->state != SANDBOX_ERROR)
        return 0;

    delete_locked(sandbox, err);
    if (!sandbox->failure)
        return err_no_memory(err);
    *err = *sandbox->failure;
    return -1;
}

static int set_paused(struct sandbox *sandbox, bool paused, struct err *err)
{
    enum init_pause how = sandbox->runtime->facts.freezes ? INIT_PAUSE_CLOCKS : INIT_PAUSE_SIGNALS;
    if (sandbox->isolation->freeze(sandbox->runtime, &sandbox->id, paused, err) < 0 ||
        job_pause_all(sandbox->init, paused ? how : INIT_RESUME, err) < 0)
        return -1;
    sandbox->state = paused ? SANDBOX_PAUSED : SANDBOX_STARTED;
    return 0;
}

/* For a record that says "started", and no link that would bear that out. */
static int find_instance(struct sandbox *sandbox, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    if (sandbox->init)
        return end_instance(sandbox, err);

    int fd;
    struct init_link *link;
    if (sandbox->isolation->attach(runtime, &sandbox->id, &fd, err) < 0) {
        if (err->code != ERR_NOT_FOUND)
            return -1;
        sandbox->unclean |= strcmp(sandbox->boot_id, runtime->facts.boot_id) != 0;
        return end_instance(sandbox, err);
    }
    if (init_link_new(fd, &link, err) < 0)
        return -1;
    adopt_init(sandbox, link);

    /* The last daemon may have died between making a change and recording it. */
    if (egress_apply(sandbox, err) < 0 ||
        sandbox->isolation->set_limits(runtime, &sandbox->id, &sandbox->settings.limits, err) < 0)
        return -1;
    return set_paused(sandbox, sandbox->state == SANDBOX_PAUSED, err);
}

int sandbox_wake(struct sandbox *sandbox, const struct policy *policy, bool *out_restarted,
                 struct err *err)
{
    /* It may date from a more generous policy, or another connection's. */
    if (policy_check_limits(policy, &sandbox->settings.limits, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" needs lower limits from sandbox_update",
                        sandbox->name);
    if (sandbox->state == SANDBOX_STARTED && !sandbox->lock.held && !has_lost_init(sandbox))
        return 0;

    struct runtime *runtime = sandbox->runtime;
    LOCKED *locked = lock(sandbox, call_deadline(), err);
    if (!locked || runtime_check_usable(runtime, err) < 0 ||
        (has_lost_init(sandbox) && find_instance(sandbox, err) < 0))
        return -1;
    if (sandbox->state == SANDBOX_STARTED)
        return 0;
    if (sandbox->state == SANDBOX_PAUSED)
        return set_paused(sandbox, false, err) < 0 ? -1 : record_save(sandbox, err);

    if (sandbox->clone)
        return err_set(
            err, ERR_CONFLICT,
            "Sandbox \"%s\" never got its repository. Delete it, and create it again. %s",
            sandbox->name, sandbox->failure ? sandbox->failure->message : "");
    if (check_may_start(runtime, sandbox->owner, policy, &sandbox->settings.limits, false, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" is stopped, and can't start", sandbox->name);
    sandbox->state = SANDBOX_CREATING;
    if (start_instance(sandbox, err) < 0) {
        struct err ignored;
        end_instance(sandbox, &ignored);
        sandbox->state = SANDBOX_STOPPED;
        return err_wrap(err, "start sandbox \"%s\"", sandbox->name);
    }
    free(TAKE(sandbox->failure));
    sandbox->state = SANDBOX_STARTED;
    *out_restarted = true;
    return 0;
}

int sandbox_pause(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = lock(sandbox, call_deadline(), err);
    if (!locked)
        return -1;
    if (sandbox->state == SANDBOX_PAUSED)
        return 0;
    if (sandbox->state != SANDBOX_STARTED)
        return err_set(err, ERR_CONFLICT,
                       "Sandbox \"%s\" is stopped, so there is nothing to pause.", sandbox->name);

    if (set_paused(sandbox, true, err) == 0 && record_save(sandbox, err) == 0)
        return 0;
    struct err ignored;
    set_paused(sandbox, false, &ignored);
    return -1;
}

int sandbox_stop_if(struct sandbox *sandbox, sandbox_test *test, struct err *err)
{
    LOCKED *locked = lock(sandbox, call_deadline(), err);
    if (!locked)
        return -1;
    if (!sandbox_is_running(sandbox) || (test && !test(sandbox)))
        return 0;

    /* A courtesy, for databases and the like. The kill follows in any case. */
    struct err ignored;
    if (sandbox->state != SANDBOX_PAUSED || set_paused(sandbox, false, &ignored) == 0)
        job_end_all(sandbox->init, STOP_GRACE_MS, INIT_JOB_KILLED, &ignored);
    return end_instance(sandbox, err);
}

int sandbox_stop(struct sandbox *sandbox, struct err *err)
{
    interrupt_clone(sandbox);
    return sandbox_stop_if(sandbox, NULL, err);
}

static int apply_limits(struct sandbox *sandbox, const struct limits *limits, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    if (!sandbox_is_running(sandbox))
        return 0;

    /* The kernel would kill something to make it fit. */
    uint64_t used;
    if (limits->memory_mb < sandbox->settings.limits.memory_mb && runtime->facts.limits_memory &&
        sandbox->isolation->memory_used(runtime, &sandbox->id, &used, err) == 0 &&
        used > limits->memory_mb * MIB)
        return err_set(err, ERR_CONFLICT,
                       "The sandbox uses %" PRIu64 " MB now, which is more than memory_mb %" PRIu64
                       ". End some of its processes first.",
                       used / MIB, limits->memory_mb);
    return sandbox->isolation->set_limits(runtime, &sandbox->id, limits, err);
}

int sandbox_update(struct sandbox *sandbox, sandbox_change *change, void *context, struct err *err)
{
    LOCKED *locked = lock(sandbox, call_deadline(), err);
    if (!locked)
        return -1;

    struct sandbox_settings old = sandbox->settings;
    struct sandbox_settings new = old;
    if (change(&new, context, err) < 0)
        return -1;

    if (apply_limits(sandbox, &new.limits, err) == 0) {
        sandbox->settings = new;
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

int sandbox_recover(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = lock(sandbox, FIBER_FOREVER, err);
    if (!locked)
        return -1;
    if (sandbox->ephemeral)
        return delete_locked(sandbox, err);
    sandbox->watch.disk_unknown = true;
    if (!sandbox_is_running(sandbox))
        return 0;
    int result = find_instance(sandbox, err);
    if (!sandbox->clone)
        return result;

    sandbox->state = SANDBOX_CREATING;
    finish_creation(sandbox, result < 0 || sandbox->init ? result : start_instance(sandbox, err),
                    err);
    return 0;
}
