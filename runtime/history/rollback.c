/*
 * Returning to a checkpoint or a snapshot. The files that it replaces are frozen and recorded
 * first, so it can be undone even if the daemon dies half-way.
 */
#include "runtime/history/state.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/locked.h"

/* Afterwards the latest step has the files as they are. Steps that are under way end here. */
static int keep_present(struct sandbox *sandbox, const struct request_id *request, struct err *err)
{
    struct history *history = sandbox->history;
    if (steps_catch_up(sandbox, history->open_steps == 0, err) < 0)
        return -1;
    steps_replace(history, TREE_PENDING, history->current);
    if (steps_tree(history, history->last_step) != history->current)
        steps_add(history, history->current);

    /* A repeat may find the files rolled back already. */
    if (!request_id_equal(request, &history->rolled_back_by))
        history->undo_step = history->last_step;
    history->rolled_back_by = *request;

    /* On btrfs, a tree is on the disk as soon as it is made. */
    if (!sandbox->runtime->facts.btrfs && runtime_flush(sandbox->runtime, err) < 0)
        return -1;
    return history_save(sandbox, err);
}

bool history_rollback_restarts(const struct sandbox *sandbox, const struct request_id *request)
{
    return sandbox_is_running(sandbox) ||
           request_id_equal(request, &sandbox->history->restart_owed_by);
}

/* A new daemon would take it for stopped, and the call's repeat would leave it so. */
static int owe_restart(struct sandbox *sandbox, const struct request_id *request, struct err *err)
{
    if (!sandbox_is_running(sandbox))
        return 0;
    sandbox->history->restart_owed_by = *request;
    return history_save(sandbox, err);
}

static int replace_files(struct sandbox *sandbox, uint32_t serial, const struct request_id *request,
                         struct rollback *out, struct err *err)
{
    struct history *history = sandbox->history;
    if ((sandbox_is_on_disk(sandbox) && memory_drop(sandbox, err) < 0) ||
        (sandbox_is_running(sandbox) && instance_kill(sandbox, true, err) < 0) ||
        keep_present(sandbox, request, err) < 0 ||
        checkpoint_thaw(sandbox, serial, history->last_step + 1, err) < 0)
        return -1;
    out->undo_step = history->undo_step;
    out->step = steps_add(history, serial);
    return 0;
}

int history_roll_back(struct sandbox *sandbox, const struct pin *target,
                      const struct request_id *request, struct rollback *out, struct err *err)
{
    LOCKED *locked = sandbox_lock_files(sandbox, err);
    if (!locked || runtime_check_usable(sandbox->runtime, err) < 0 ||
        workspace_check_ready(sandbox, err) < 0)
        return -1;
    HISTORY_LOCKED *history = history_lock(sandbox, sandbox_call_deadline(), err);

    /* What needs room is tried while the processes still live. */
    uint32_t serial;
    if (!history || steps_catch_up(sandbox, history->open_steps == 0, err) < 0 ||
        checkpoint_adopt(sandbox, target, &serial, err) < 0 ||
        owe_restart(sandbox, request, err) < 0)
        return -1;

    out->instance = sandbox->instance;
    if (history->is_quiet || job_status(sandbox->init, true, &out->reply, &out->status, err) < 0)
        out->status = (struct init_status){0};

    bool was_running = history_rollback_restarts(sandbox, request);
    bool was_on_disk = sandbox_is_on_disk(sandbox);
    sandbox->workspace.digest[0] = '\0';
    int result = replace_files(sandbox, serial, request, out, err);

    /* Until a walk says more, all that is there may be history. */
    struct space *space = &history->space;
    if (result == 0)
        space->history_bytes += space_files_bound(sandbox);
    space->is_stale = true;

    out->dropped_memory = was_on_disk && !sandbox_is_on_disk(sandbox);
    struct err second;
    /* A new daemon learns of the step from the trace only if the sandbox runs. */
    int restarted = was_running ? instance_start_again(sandbox, &second)
                                : runtime_flush(sandbox->runtime, &second)
                                      ?: history_save(sandbox, &second);
    history->restart_owed_by = (struct request_id){0};
    history_unlock(&history);
    history_follow_up(sandbox);
    if (result < 0)
        return err_wrap(err, "The files are as they were%s",
                        was_running || out->dropped_memory ? ", but the processes have ended" : "");
    if (restarted < 0) {
        *err = second;
        return err_wrap(err, "The files are rolled back, but the sandbox is stopped");
    }
    return 0;
}
