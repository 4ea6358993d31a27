/*
 * A sandbox's instance. The order of each function's steps lets the daemon die between any two: a
 * record says "started" before an instance exists, and "stopped" only once its files are flushed.
 */
#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/locked.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/services/services.h"
#include "runtime/trace/trace.h"

void sandbox_unlock(struct sandbox **sandbox)
{
    if (!*sandbox)
        return;
    trace_note_state(*sandbox);
    watch_schedule(*sandbox);
    fiber_unlock(&(*sandbox)->lock);
}

struct sandbox *sandbox_lock(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    /* Nothing on the host can be looked at or touched, so the records stay as they are. */
    if (sandbox->runtime->facts.blocker[0] != '\0') {
        runtime_check_usable(sandbox->runtime, err);
        return NULL;
    }
    if (!fiber_lock(&sandbox->lock, deadline_ms)) {
        err_record_retry(
            err, ERR_UNAVAILABLE, 5, "Sandbox \"%s\" is still %s. Try again.", sandbox->name,
            sandbox->state == SANDBOX_CREATING ? "being created" : "busy changing its state");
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

struct sandbox *sandbox_lock_files(struct sandbox *sandbox, struct err *err)
{
    int64_t deadline_ms = sandbox_call_deadline();
    if (sandbox_check_staying(sandbox, err) < 0)
        return NULL;
    archive_interrupt(sandbox, false);
    while (archive_await_files(sandbox, deadline_ms, err) == 0) {
        struct sandbox *locked = sandbox_lock(sandbox, deadline_ms, err);
        if (locked && sandbox_check_staying(sandbox, err) < 0) {
            sandbox_unlock(&locked);
            return NULL;
        }
        if (!locked || archive_has_files(sandbox))
            return locked;
        sandbox_unlock(&locked);
    }
    return NULL;
}

int64_t sandbox_call_deadline(void)
{
    return clock_monotonic_ms() + RUNTIME_CALL_WAIT_MS;
}

static void announce_nap(struct sandbox *sandbox)
{
    sandbox->naps++;
    fiber_wake_all(&sandbox->changed);
}

int instance_kill(struct sandbox *sandbox, bool before_thaw, struct err *err)
{
    announce_nap(sandbox);
    services_end(sandbox);
    init_link_close(&sandbox->init);
    egress_forget(sandbox);
    return sandbox->isolation->stop(sandbox, before_thaw, err);
}

static int end(struct sandbox *sandbox, bool has_run, struct err *err)
{
    memory_image_release(&sandbox->vm.image);
    sandbox->vm.may_have_run = false;
    if (instance_kill(sandbox, false, err) < 0 || (has_run && history_settle(sandbox, err) < 0) ||
        runtime_flush(sandbox->runtime, err) < 0)
        return -1;
    sandbox->state = SANDBOX_STOPPED;
    sandbox->stopped_ms = clock_wall_ms();
    return record_save(sandbox, err);
}

int instance_end(struct sandbox *sandbox, struct err *err)
{
    return end(sandbox, true, err);
}

bool instance_is_lost(const struct sandbox *sandbox)
{
    return sandbox_is_running(sandbox) && !init_link_is_open(sandbox->init);
}

static void mourn_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, &err);
    if (!locked || !instance_is_lost(sandbox))
        return;
    log_line("%s lost its init, and is stopped", sandbox->id.text);
    if (instance_end(sandbox, &err) < 0)
        log_line("stop %s: %s", sandbox->id.text, err.message);
}

/* Should the fiber not start, the next operation notices. */
static void on_init_lost(void *sandbox)
{
    struct err ignored;
    sandbox_start_fiber(sandbox, mourn_main, &ignored);
}

static void adopt(struct sandbox *sandbox, struct init_link *link)
{
    sandbox->init = link;
    init_link_on_lost(link, on_init_lost, sandbox);
    sandbox->watch.active_ms = sandbox->watch.sampled_ms = clock_monotonic_ms();
    sandbox->watch.cpu_us = 0;
    sandbox->watch.is_empty = false;
    sandbox->watch.disk_stale = true;
}

static int record_next_instance(struct sandbox *sandbox, const struct image_id *image,
                                struct err *err)
{
    sandbox->runtime->image_used |= !sandbox->is_unclaimed;
    /* A resumed one keeps its number, and so its processes' ids. */
    sandbox->instance += !sandbox->vm.image || sandbox->vm.is_copy;
    sandbox->image = *image;
    if (sandbox->first_image.text[0] == '\0')
        sandbox->first_image = *image;
    memcpy(sandbox->boot_id, sandbox->runtime->facts.boot_id, sizeof(sandbox->boot_id));
    return record_save_start(sandbox, err);
}

/* Its image may be of a guest that was paused. */
static int take_over_processes(struct sandbox *sandbox, struct err *err)
{
    history_note_process(sandbox);
    trace_note_commands(sandbox);
    return job_pause_all(sandbox->init, INIT_RESUME, err);
}

int instance_start(struct sandbox *sandbox, struct err *err)
{
    bool goes_on = sandbox->vm.image != NULL;
    struct init_link *link;
    int fd;
    struct instance_plan plan = {
        .limits = history_kernel_limits(sandbox, &sandbox->settings.limits),
        .volumes = volumes_mounts(sandbox),
        .flags = machine_nests(sandbox->machine) ? LAUNCHER_START_NESTS : 0,
    };
    if (machine_image(sandbox->runtime, sandbox->machine, &plan.image, err) < 0 ||
        volumes_prepare(sandbox, err) < 0 || record_next_instance(sandbox, &plan.image, err) < 0 ||
        sandbox->isolation->start(sandbox, &plan, &fd, err) < 0 ||
        init_link_new(fd, &link, err) < 0)
        return -1;
    adopt(sandbox, link);
    sandbox->watch.has_residents &= goes_on;
    if (egress_apply(sandbox, err) < 0 || (goes_on && take_over_processes(sandbox, err) < 0))
        return -1;
    return services_start(sandbox, err);
}

int instance_start_again(struct sandbox *sandbox, struct err *err)
{
    sandbox->state = SANDBOX_CREATING;
    if (instance_start(sandbox, err) == 0) {
        sandbox->state = SANDBOX_STARTED;
        return 0;
    }
    /* It made no step, and a rollback calls this with the history's lock held. */
    struct err ignored;
    end(sandbox, false, &ignored);
    sandbox->state = SANDBOX_STOPPED;
    return -1;
}

static bool limits_equal(const struct limits *a, const struct limits *b)
{
    return a->cpus == b->cpus && a->memory_mb == b->memory_mb && a->disk_mb == b->disk_mb &&
           a->pids == b->pids;
}

int instance_bind(struct sandbox *sandbox, const struct limits *old, struct err *err)
{
    sandbox->runtime->image_used = true;
    watch_note_activity(sandbox);
    if (!limits_equal(&sandbox->settings.limits, old)) {
        struct limits limits = history_kernel_limits(sandbox, &sandbox->settings.limits);
        if (sandbox->isolation->set_limits(sandbox, &limits, err) < 0)
            return -1;
    }
    return record_save_start(sandbox, err) < 0 ? -1 : egress_apply(sandbox, err);
}

int instance_set_paused(struct sandbox *sandbox, bool paused, struct err *err)
{
    bool freezes = isolation_cgroups(sandbox->isolation, &sandbox->runtime->facts).freezes;
    enum init_pause how = freezes ? INIT_PAUSE_CLOCKS : INIT_PAUSE_SIGNALS;
    if (paused)
        announce_nap(
            sandbox); /* first: a request that comes now waits for the lock, and resumes it */
    if (sandbox->isolation->freeze(sandbox, paused, err) < 0 ||
        job_pause_all(sandbox->init, paused ? how : INIT_RESUME, err) < 0)
        return -1;
    sandbox->state = paused ? SANDBOX_PAUSED : SANDBOX_STARTED;
    return 0;
}

int instance_find(struct sandbox *sandbox, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    if (sandbox->init)
        return instance_end(sandbox, err);

    int fd;
    struct init_link *link;
    if (sandbox->isolation->attach(sandbox, &fd, err) < 0) {
        if (err->code != ERR_NOT_FOUND)
            return -1;
        sandbox->unclean |= strcmp(sandbox->boot_id, runtime->facts.boot_id) != 0;
        return instance_end(sandbox, err);
    }
    if (init_link_new(fd, &link, err) < 0)
        return -1;
    adopt(sandbox, link);

    /* The last daemon may have died between making a change and recording it. */
    struct limits limits = history_kernel_limits(sandbox, &sandbox->settings.limits);
    if (egress_apply(sandbox, err) < 0 || volumes_prepare(sandbox, err) < 0 ||
        sandbox->isolation->set_limits(sandbox, &limits, err) < 0 ||
        services_start(sandbox, err) < 0)
        return -1;
    return instance_set_paused(sandbox, sandbox->state == SANDBOX_PAUSED, err);
}
