/* An archive has only the present files, so the checkpoints end with it. Step numbers go on. */
#include "runtime/archive/archive.h"

#include "runtime/base/clock.h"
#include "runtime/history/state.h"
#include "runtime/sandbox/locked.h"

#define IDLE_POLL_MS 50

struct history *history_lock_files(struct sandbox *sandbox, struct err *err)
{
    int64_t deadline_ms = sandbox_call_deadline();
    while (archive_await_files(sandbox, deadline_ms, err) == 0) {
        struct history *history = history_lock(sandbox, deadline_ms, err);
        if (!history || archive_has_files(sandbox))
            return history;
        history_unlock(&history);
    }
    return NULL;
}

void history_await_checkpoint(struct sandbox *sandbox)
{
    struct err ignored;
    HISTORY_LOCKED *history = history_lock(sandbox, sandbox_call_deadline(), &ignored);
}

bool history_is_at(const struct sandbox *sandbox, uint32_t serial)
{
    return sandbox->history->current == serial;
}

bool history_is_idle(const struct sandbox *sandbox)
{
    const struct history *history = sandbox->history;
    return !history->lock.held && history->pins == 0 && history->open_steps == 0;
}

void history_await_idle(struct sandbox *sandbox)
{
    while (!history_is_idle(sandbox) && !fiber_is_cancelled())
        fiber_wait(&sandbox->history->unpinned, clock_monotonic_ms() + IDLE_POLL_MS);
}

int history_forget_files(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    if (!history)
        return -1;
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link) {
        list_remove(&checkpoint->link);
        free(checkpoint);
    }
    for (uint64_t step = steps_first(history); step <= history->last_step; step++)
        history->trees[step % STEPS_KEPT] = TREE_GONE;
    history->origin = history->origin == FROZEN_EMPTY ? FROZEN_EMPTY : TREE_GONE;
    history->current = history->previous = FROZEN_EMPTY;
    history->space = (struct space){.is_watched = history->space.is_watched};
    history->is_quiet = true;
    history->thaws++;
    free(TAKE(history->failure));
    return history_save(sandbox, err);
}

void history_lose_origin(struct sandbox *sandbox)
{
    sandbox->history->origin = TREE_GONE;
}

int history_adopt_files(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    if (!history)
        return -1;
    history->is_quiet = false;
    if (!sandbox->settings.undo)
        return 0;

    bool made;
    if (checkpoint_take(sandbox, 0, &made, err) < 0)
        return -1;
    history->is_quiet = true;
    if (history->last_step > 0)
        history->trees[history->last_step % STEPS_KEPT] = history->current;
    else if (history->origin != FROZEN_EMPTY)
        history->origin = history->current;
    return history_save(sandbox, err);
}
