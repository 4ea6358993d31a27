/* Starting, awaiting and interrupting the one job that a sandbox may have. */
#include "runtime/archive/state.h"
#include "runtime/base/clock.h"
#include "runtime/base/retry.h"
#include "runtime/trace/trace.h"

#define RETRY_FIRST_MS 2000
#define RETRY_LAST_MS 3600000
/* What a call keeps of its time for all else that it does. */
#define CALL_RESERVE_MS 5000
/* Archiving shares its lane with exports, imports and restores, and must leave those room. */
#define ARCHIVING_MAX 3
#define ARCHIVING_MAX_PER_OWNER 2
#define ARCHIVING_MAX_IN_DRAIN 6

static void job_release(struct archive_job **place)
{
    struct archive_job *job = TAKE(*place);
    if (!job || --job->holders > 0)
        return;
    sandbox_release(&job->sandbox);
    json_decref(job->description);
    free(job);
}
#define OWNED_JOB CLEANUP(job_release) struct archive_job

static struct archive_job *job_hold(struct archive_job *job)
{
    job->holders++;
    return job;
}

static void note_outcome(struct archive_job *job)
{
    struct sandbox *sandbox = job->sandbox;
    struct sandbox_archiving *archiving = &sandbox->archiving;
    free(TAKE(archiving->failure));
    if (!job->has_failed || sandbox->deleted || fiber_is_cancelled()) {
        archiving->backoff_ms = archiving->retry_ms = 0;
        return;
    }

    archiving->failure = strdup(job->failure.message);
    archiving->backoff_ms = retry_next_ms(archiving->backoff_ms, RETRY_FIRST_MS, RETRY_LAST_MS);
    archiving->retry_ms = clock_monotonic_ms() + archiving->backoff_ms;
    trace_add(sandbox, history_last_step(sandbox), "archive",
              json_pack("{s:s, s:s, s:o}", "action",
                        job->is_restore ? "restore_failed" : "archive_failed", "object",
                        job->key.text, "error", trace_describe_error(&job->failure)));
}

static bool has_room(const struct sandbox *sandbox)
{
    unsigned all = 0;
    unsigned owners = 0;
    list_for_each(struct archive_job, job, &sandbox->runtime->archives->jobs, link) {
        all += job->has_turn;
        owners += job->has_turn && strcmp(job->sandbox->owner, sandbox->owner) == 0;
    }
    return sandbox->is_leaving ? all < ARCHIVING_MAX_IN_DRAIN
                               : all < ARCHIVING_MAX && owners < ARCHIVING_MAX_PER_OWNER;
}

static int move_out_in_turn(struct archive_job *job, struct err *err)
{
    while (!has_room(job->sandbox))
        if (!fiber_wait_cancellable(&job->sandbox->runtime->archives->job_ended, FIBER_FOREVER))
            return err_set(err, ERR_CONFLICT, "Another call has started or changed it.");
    job->has_turn = true;
    return move_out(job, err);
}

static void job_main(void *context)
{
    OWNED_JOB *job = context;
    struct sandbox *sandbox = job->sandbox;
    job->has_failed = (job->is_restore ? move_in : move_out_in_turn)(job, &job->failure) < 0;
    if (job->has_failed && job->is_restore)
        err_prepend(&job->failure, "Sandbox \"%s\" could not be restored from %s in %s",
                    sandbox->name, job->key.text, archive_place(sandbox->runtime).text);
    else if (job->has_failed)
        err_prepend(&job->failure, "Sandbox \"%s\" could not be archived, and keeps its files",
                    sandbox->name);
    note_outcome(job);

    job->is_done = true;
    sandbox->archiving.job = NULL;
    list_remove(&job->link);
    fiber_wake_all(&job->done);
    fiber_wake_all(&sandbox->runtime->archives->job_ended);
    archive_collect(sandbox->runtime);
    watch_schedule(sandbox);
}

/* It moves the files to where they are not. */
static int job_start(struct sandbox *sandbox, struct err *err)
{
    if (sandbox->state == SANDBOX_ARCHIVED && sandbox_check_staying(sandbox, err) < 0)
        return -1;
    if (sandbox->deleted)
        return err_set(err, ERR_NOT_FOUND, "Sandbox \"%s\" has been deleted.", sandbox->name);
    if (runtime_check_usable(sandbox->runtime, err) < 0)
        return -1;
    OWNED_JOB *job = calloc(1, sizeof(*job));
    if (!job)
        return err_no_memory(err);
    job->holders = 1;
    job->sandbox = sandbox_hold(sandbox);
    job->is_restore = sandbox->state == SANDBOX_ARCHIVED;
    job->key = job->is_restore ? sandbox->archive.key : object_key_new(&sandbox->id, sandbox->name);
    fiber_queue_init(&job->done);
    if (fiber_start(job_main, job, &job->fiber, err) < 0)
        return -1;
    list_append(&sandbox->runtime->archives->jobs, &job->link);
    sandbox->archiving.job = TAKE(job);
    return 0;
}

/* Returns whether it is done. */
static bool job_await(struct archive_job *job, int64_t deadline_ms)
{
    while (!job->is_done && fiber_wait_cancellable(&job->done, deadline_ms))
        continue;
    return job->is_done;
}

static int job_result(const struct archive_job *job, struct err *err)
{
    if (job->has_failed)
        *err = job->failure;
    return job->has_failed ? -1 : 0;
}

static bool may_begin(const struct sandbox *sandbox)
{
    return sandbox->state == SANDBOX_STOPPED && !sandbox->clone && !sandbox->archiving.job;
}

int64_t archive_next_try_ms(const struct sandbox *sandbox)
{
    return may_begin(sandbox) ? sandbox->archiving.retry_ms : INT64_MAX;
}

int archive_begin(struct sandbox *sandbox, struct err *err)
{
    if (!may_begin(sandbox))
        return err_set(err, ERR_CONFLICT, "Sandbox \"%s\" can't be archived: %s.", sandbox->name,
                       sandbox->clone || sandbox->state == SANDBOX_ERROR
                           ? "its creation failed"
                           : "another call has started it");
    return job_start(sandbox, err);
}

/* Its processes are not ended for an archive that is plainly out of reach. */
static int stop_and_begin(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    if ((sandbox_is_running(sandbox) || sandbox_is_on_disk(sandbox)) &&
        objects_probe(sandbox, deadline_ms - CALL_RESERVE_MS, err) < 0)
        return err_wrap(err, "Sandbox \"%s\" could not be archived, and is as it was",
                        sandbox->name);
    if (sandbox_stop(sandbox, err) < 0)
        return -1;
    return sandbox->archiving.job || sandbox->state == SANDBOX_ARCHIVED
               ? 0
               : archive_begin(sandbox, err);
}

static int still_restoring(const struct sandbox *sandbox, struct err *err)
{
    return err_set_retry(
        err, ERR_UNAVAILABLE, 5,
        "Sandbox \"%s\" is still being restored from its archive. That goes on: try again.",
        sandbox->name);
}

int sandbox_archive(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    while (sandbox->archiving.job || sandbox->state != SANDBOX_ARCHIVED) {
        if (!sandbox->archiving.job && stop_and_begin(sandbox, deadline_ms, err) < 0)
            return -1;
        if (!sandbox->archiving.job)
            continue;
        OWNED_JOB *job = job_hold(sandbox->archiving.job);
        bool was_wanted = !job->is_restore && !job->is_interrupted;
        if (job_await(job, deadline_ms)) {
            if (was_wanted)
                return job_result(job, err);
        } else {
            return was_wanted ? 0 : still_restoring(sandbox, err);
        }
    }
    return 0;
}

bool archive_has_files(const struct sandbox *sandbox)
{
    const struct archive_job *job = sandbox->archiving.job;
    return sandbox->state != SANDBOX_ARCHIVED && !(job && job->is_restore);
}

int archive_await_files(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    while (!archive_has_files(sandbox)) {
        if (!sandbox->archiving.job && job_start(sandbox, err) < 0)
            return -1;
        OWNED_JOB *job = job_hold(sandbox->archiving.job);
        if (!job_await(job, deadline_ms - CALL_RESERVE_MS))
            return still_restoring(sandbox, err);
        if (job->is_restore && job_result(job, err) < 0)
            return -1;
    }
    return 0;
}

void archive_interrupt(struct sandbox *sandbox, bool restoring)
{
    struct archive_job *job = sandbox->archiving.job;
    if (!job || (job->is_restore && !restoring))
        return;
    job->is_interrupted = true;
    fiber_cancel(job->fiber);
}

int archive_import(struct sandbox *sandbox, json_t **out_description, struct err *err)
{
    if (job_start(sandbox, err) < 0)
        return -1;
    OWNED_JOB *job = job_hold(sandbox->archiving.job);
    if (!job_await(job, FIBER_FOREVER))
        return still_restoring(sandbox, err);
    if (job_result(job, err) < 0)
        return -1;
    *out_description = json_incref(job->description);
    return 0;
}

void archive_add_warnings(const struct sandbox *sandbox, json_t *warnings)
{
    const struct sandbox_archiving *archiving = &sandbox->archiving;
    json_array_extend(warnings, archiving->warnings);
    if (archiving->failure)
        json_array_append_new(warnings, json_from_bytes(span_of_string(archiving->failure)));
}
