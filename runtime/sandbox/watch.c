/*
 * Looks at each sandbox from time to time: has it outlived its time, has it been idle or stopped
 * for long enough, and, where the kernel has no quota for it, has it outgrown its disk or a volume?
 *
 * Activity is sampled, several times in each idle period. Whatever happened between two samples
 * counts as of the later one, so a sandbox may stop a little late, and never early. One that has no
 * process can do nothing by itself, so it is left alone until its time is up, or it is used.
 */
#include <errno.h>

#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/sandbox/job.h"

#define SAMPLES_PER_IDLE_PERIOD 4
#define SAMPLE_INTERVAL_MIN_MS 50
#define SAMPLE_INTERVAL_MAX_MS 60000
/* Less than a 2,000th of a core is a server ticking over. */
#define BUSY_CPU_SHARE 2000
/* Databases and Docker take more than that to do nothing. */
#define BUSY_CPU_SHARE_WITH_RESIDENTS 20

#define DISK_INTERVAL_MIN_MS 1000
#define DISK_INTERVAL_IDLE_MS 8000
/* A walk of a large tree takes at most this share of the time. */
#define DISK_WALK_SHARE 10
#define DISK_FAILURES_MAX 3

#define DISK_KILLS_MAX 2 /* before a VM is stopped instead */
#define RETRY_MS 1000
#define NEVER INT64_MAX

static int64_t minutes_to_ms(double minutes)
{
    return (int64_t)(minutes * 60000);
}

static int64_t ms_until(int64_t since_ms, double minutes)
{
    return minutes > 0 ? since_ms + minutes_to_ms(minutes) - clock_wall_ms() : NEVER;
}

/* A call, or a restore that outlasts it, is about to use the files. A pause is no stop. */
static bool is_at_rest(const struct sandbox *sandbox)
{
    return !sandbox_is_running(sandbox) && !sandbox_is_on_disk(sandbox) &&
           sandbox->watch.calls == 0 && (archive_has_files(sandbox) || !sandbox->archiving.job);
}

static int64_t ms_until_archiving(const struct sandbox *sandbox)
{
    int64_t next_try_ms = archive_next_try_ms(sandbox);
    if (!is_at_rest(sandbox) || next_try_ms == NEVER || sandbox->ephemeral ||
        sandbox->runtime->closing)
        return NEVER;
    int64_t since_ms = MAX(sandbox->stopped_ms, sandbox->restored_ms);
    return MAX(ms_until(since_ms, sandbox->settings.auto_archive_minutes),
               next_try_ms - clock_monotonic_ms());
}

static int64_t ms_until_expiry(const struct sandbox *sandbox)
{
    const struct sandbox_settings *settings = &sandbox->settings;
    int64_t since_ms = MAX(sandbox->stopped_ms, sandbox->restored_ms);
    if (workspace_is_spared(sandbox))
        return NEVER;
    return MIN(ms_until(sandbox->created_us / 1000, settings->ttl_minutes),
               is_at_rest(sandbox) ? ms_until(since_ms, settings->auto_delete_minutes) : NEVER);
}

static bool has_expired(const struct sandbox *sandbox)
{
    return ms_until_expiry(sandbox) <= 0;
}

/* A paused sandbox shows no activity by its owner's wish, so it is never idle. */
static bool may_auto_stop(const struct sandbox *sandbox)
{
    return sandbox->state == SANDBOX_STARTED && sandbox->settings.auto_stop_minutes > 0;
}

static bool is_idle(const struct sandbox *sandbox)
{
    return may_auto_stop(sandbox) && sandbox->watch.calls == 0 &&
           sandbox->watch.sampled_ms - sandbox->watch.active_ms >=
               MAX(minutes_to_ms(sandbox->settings.auto_stop_minutes), 1);
}

/* A guest's kernel may be hostile: then it is neither idle, paused nor emptied as it says. */
static bool may_lie(const struct sandbox *sandbox)
{
    return sandbox->isolation->has_own_kernel && sandbox_is_running(sandbox);
}

static bool is_disk_watched(const struct sandbox *sandbox)
{
    return !sandbox->runtime->facts.limits_disk &&
           (sandbox->state == SANDBOX_STARTED ||
            (sandbox->state == SANDBOX_PAUSED && may_lie(sandbox)));
}

static int sample_activity(struct sandbox *sandbox, struct err *err)
{
    struct sandbox_watch *watch = &sandbox->watch;
    OWNED_BUF reply = {0};
    struct init_status status;
    /* Set first, since a job that starts meanwhile takes it back. Services start by themselves. */
    watch->is_empty = watch->calls == 0 && !watch->has_residents && !may_lie(sandbox);
    if (job_status(sandbox->init, false, &reply, &status, err) < 0) {
        watch->is_empty = false;
        return -1;
    }
    watch->is_empty &= status.processes == 0 && status.running_jobs == 0;

    int64_t now_ms = clock_monotonic_ms();
    uint64_t used_us = status.cpu_us > watch->cpu_us ? status.cpu_us - watch->cpu_us : 0;
    uint64_t share = watch->has_residents ? BUSY_CPU_SHARE_WITH_RESIDENTS : BUSY_CPU_SHARE;
    bool computed = used_us > (uint64_t)(now_ms - watch->sampled_ms) * 1000 / share;
    if (computed || status.running_jobs > 0 || watch->had_jobs)
        watch->active_ms = now_ms;

    watch->disk_stale |= used_us > 0 || status.running_jobs > 0 || watch->had_jobs;
    watch->had_jobs = status.running_jobs > 0;
    watch->cpu_us = status.cpu_us;
    watch->sampled_ms = now_ms;
    return 0;
}

static uint64_t disk_excess_bytes(const struct sandbox *sandbox)
{
    uint64_t limit = runtime_disk_limit_bytes(sandbox->runtime, &sandbox->settings.limits);
    return sandbox->watch.disk_bytes - MIN(sandbox->watch.disk_bytes, limit);
}

static bool measured_over(const struct sandbox *sandbox)
{
    return disk_excess_bytes(sandbox) > 0 || sandbox->watch.volumes_excess_bytes > 0;
}

/* Processes are killed only while the files grow, so that an `rm` gets its turn. */
static int check_disk(struct sandbox *sandbox, struct err *err)
{
    struct sandbox_watch *watch = &sandbox->watch;
    int64_t began_ms = clock_monotonic_ms();
    bool is_overdue =
        may_lie(sandbox) && began_ms - watch->disk_measured_ms >= DISK_INTERVAL_IDLE_MS;
    if (!watch->disk_stale && !is_overdue) {
        watch->disk_interval_ms = MIN(2 * watch->disk_interval_ms, DISK_INTERVAL_IDLE_MS);
        return 0;
    }

    watch->disk_measured_ms = began_ms;
    uint64_t before = watch->disk_unknown ? UINT64_MAX : watch->disk_bytes;
    uint64_t volumes_before = watch->disk_unknown ? UINT64_MAX : watch->volumes_excess_bytes;
    watch->disk_stale = watch->disk_unknown = false;
    /* A tree that is too large or deep to measure counts as over any limit. */
    if (runtime_disk_measure(sandbox->runtime, &sandbox->id, &watch->disk_bytes, err) < 0 ||
        volumes_measure_excess(sandbox, &watch->volumes_excess_bytes, err) < 0) {
        bool is_our_fault = err->errnum == EMFILE || err->errnum == ENFILE;
        if (sandbox->deleted || is_our_fault || ++watch->disk_failures < DISK_FAILURES_MAX) {
            watch->disk_stale = true;
            return -1;
        }
        watch->disk_bytes = UINT64_MAX;
    } else {
        watch->disk_failures = 0;
    }
    watch->disk_interval_ms = (clock_monotonic_ms() - began_ms) * DISK_WALK_SHARE;

    bool outgrows = (disk_excess_bytes(sandbox) > 0 && watch->disk_bytes > before) ||
                    watch->volumes_excess_bytes > volumes_before;
    if (!measured_over(sandbox))
        watch->disk_kills = 0;
    if (!is_disk_watched(sandbox) || !outgrows)
        return 0;
    if (may_lie(sandbox) && ++watch->disk_kills > DISK_KILLS_MAX)
        return sandbox_stop_within(sandbox, 0, err);
    watch->disk_stale |= may_lie(sandbox);
    return job_end_all(sandbox->init, 0, INIT_JOB_DISK_FULL, err) == 0
               ? 0
               : sandbox_stop_running(sandbox, err);
}

bool watch_is_over_disk(struct sandbox *sandbox)
{
    struct err ignored;
    if (!is_disk_watched(sandbox) || !measured_over(sandbox))
        return false;
    sandbox->watch.disk_stale = true;
    check_disk(sandbox, &ignored);
    return measured_over(sandbox);
}

static int look(struct sandbox *sandbox, struct err *err)
{
    if (has_expired(sandbox) && sandbox->workspace.project && !sandbox->workspace.is_fresh)
        return workspace_expire(sandbox, err);
    if (has_expired(sandbox))
        return sandbox_delete_if(sandbox, has_expired, err);
    if (!sandbox->lock.held && ms_until_archiving(sandbox) <= 0)
        return archive_begin(sandbox, err);
    if (sandbox->lock.held)
        return 0;
    if (sandbox->state != SANDBOX_STARTED)
        return is_disk_watched(sandbox) ? check_disk(sandbox, err) : 0;

    /* An init that doesn't answer shows no activity, and may hide any amount of writing. */
    if (sample_activity(sandbox, err) < 0) {
        if (err->code == ERR_LIMIT)
            return 0; /* we have too many calls open there to ask */
        sandbox->watch.sampled_ms = clock_monotonic_ms();
        sandbox->watch.disk_stale = true;
    }
    if (is_disk_watched(sandbox) && check_disk(sandbox, err) < 0)
        return -1;
    return is_idle(sandbox) ? sandbox_stop_if(sandbox, is_idle, err) : 0;
}

static void look_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    if (look(sandbox, &err) < 0 && !sandbox->deleted && err.code != ERR_UNAVAILABLE) {
        log_line("look after %s: %s", sandbox->id.text, err.message);
        fiber_sleep(RETRY_MS);
    }
    sandbox->watch.looking = false;
    watch_schedule(sandbox);
}

static void on_timer(uv_timer_t *timer)
{
    struct sandbox *sandbox = CONTAINER_OF(timer, struct sandbox, watch.timer);
    struct err ignored;
    sandbox->watch.looking = sandbox_start_fiber(sandbox, look_main, &ignored) == 0;
    watch_schedule(sandbox);
}

void watch_schedule(struct sandbox *sandbox)
{
    struct sandbox_watch *watch = &sandbox->watch;
    if (sandbox->deleted || sandbox->is_unclaimed || watch->looking) {
        uv_timer_stop(&watch->timer);
        return;
    }

    /* The wall clock may jump, so even a far expiry is looked at now and then. */
    int64_t delay_ms = MIN(ms_until_expiry(sandbox), ms_until_archiving(sandbox));
    if (delay_ms != NEVER)
        delay_ms = MIN(delay_ms, SAMPLE_INTERVAL_MAX_MS);
    if (may_auto_stop(sandbox)) {
        int64_t period_ms = minutes_to_ms(sandbox->settings.auto_stop_minutes);
        int64_t sample_ms = watch->is_empty
                                ? watch->active_ms + period_ms - clock_monotonic_ms()
                                : MIN(period_ms / SAMPLES_PER_IDLE_PERIOD, SAMPLE_INTERVAL_MAX_MS);
        delay_ms = MIN(delay_ms, sample_ms);
    }
    if (is_disk_watched(sandbox) && (!watch->is_empty || watch->disk_stale)) {
        watch->disk_interval_ms = MAX(watch->disk_interval_ms, DISK_INTERVAL_MIN_MS);
        delay_ms = MIN(delay_ms, watch->disk_interval_ms);
    }
    if (delay_ms == NEVER)
        return;

    /* Never later than is planned, or a stream of updates would put the look off for good. */
    uint64_t due_ms = (uint64_t)MAX(delay_ms, SAMPLE_INTERVAL_MIN_MS);
    if (!uv_is_active((uv_handle_t *)&watch->timer) || due_ms < uv_timer_get_due_in(&watch->timer))
        uv_timer_start(&watch->timer, on_timer, due_ms, 0);
}

void watch_call_begin(struct sandbox *sandbox)
{
    struct sandbox_watch *watch = &sandbox->watch;
    watch->calls++;
    watch->begun_calls++;
    watch_wake(sandbox);
    if (is_disk_watched(sandbox) && !watch->disk_stale &&
        watch->disk_interval_ms <= DISK_INTERVAL_IDLE_MS) {
        watch->disk_interval_ms = DISK_INTERVAL_MIN_MS;
        watch_schedule(sandbox);
    }
}

void watch_call_end(struct sandbox *sandbox)
{
    sandbox->watch.calls--;
    watch_note_activity(sandbox);
    if (!sandbox_is_running(sandbox))
        watch_schedule(sandbox);
}

void watch_note_activity(struct sandbox *sandbox)
{
    sandbox->watch.active_ms = clock_monotonic_ms();
    sandbox->watch.disk_stale = true;
    watch_wake(sandbox);
}

void watch_wake(struct sandbox *sandbox)
{
    if (!sandbox->watch.is_empty)
        return;
    sandbox->watch.is_empty = false;
    sandbox->watch.sampled_ms = clock_monotonic_ms();
    watch_schedule(sandbox);
}
