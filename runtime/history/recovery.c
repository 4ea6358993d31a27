/* What a new daemon makes of a history. Where it can't tell a step's files, the step is gone. */
#include "runtime/history/state.h"
#include "runtime/sandbox/frozen.h"
#include "runtime/trace/trace.h"

static bool is_listed(const struct buf *serials, uint32_t serial)
{
    for (size_t at = 0; at + sizeof(serial) <= serials->length; at += sizeof(serial))
        if (memcmp(serials->data + at, &serial, sizeof(serial)) == 0)
            return true;
    return false;
}

/* Makes the record agree with the storage. Trees that it didn't know of get no step, and so go. */
static int reconcile(struct sandbox *sandbox, bool *out_found_more, struct err *err)
{
    struct history *history = sandbox->history;
    OWNED_BUF serials = {0};
    if (frozen_list(sandbox->runtime, &sandbox->id, &serials, err) < 0)
        return -1;

    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link) {
        if (is_listed(&serials, checkpoint->serial))
            continue;
        steps_replace(history, checkpoint->serial, TREE_GONE);
        history->origin = history->origin == checkpoint->serial ? TREE_GONE : history->origin;
        history->current = history->current == checkpoint->serial ? FROZEN_EMPTY : history->current;
        list_remove(&checkpoint->link);
        free(checkpoint);
        *out_found_more = true;
    }
    for (size_t at = 0; at + sizeof(uint32_t) <= serials.length; at += sizeof(uint32_t)) {
        uint32_t serial;
        memcpy(&serial, serials.data + at, sizeof(serial));
        if (checkpoint_find(history, serial))
            continue;
        *out_found_more = true;
        if (!checkpoint_add(history, serial, err))
            return -1;
    }
    return 0;
}

/*
 * The record lacks no checkpoint but that of the last step. So the steps that the trace has beyond
 * it changed nothing, but for the last. That one's files are known only if nothing has changed: the
 * next may have begun. A step that never ended gets the files as they are now.
 */
static int settle_steps(struct sandbox *sandbox, uint64_t last_traced, bool is_sound,
                        struct err *err)
{
    struct history *history = sandbox->history;
    uint32_t recorded = is_sound ? history->current : TREE_GONE;
    if (last_traced > history->last_step + STEPS_KEPT)
        history->last_step = last_traced - STEPS_KEPT;
    while (history->last_step < last_traced)
        steps_add(history, history->last_step + 1 < last_traced ? recorded : TREE_PENDING);

    bool is_pending = false;
    for (uint64_t step = steps_first(history); step <= history->last_step; step++)
        is_pending |= steps_tree(history, step) == TREE_PENDING;
    if (!is_pending)
        return 0;

    int result = sandbox->settings.undo ? steps_catch_up(sandbox, false, err) : 0;
    uint32_t present = sandbox->settings.undo && result == 0 ? history->current : TREE_GONE;
    for (uint64_t step = steps_first(history); step <= history->last_step; step++)
        if (steps_tree(history, step) == TREE_PENDING)
            history->trees[step % STEPS_KEPT] =
                step > last_traced || present == recorded ? present : TREE_GONE;
    if (present != TREE_GONE && steps_tree(history, history->last_step) != present)
        steps_add(history, present);
    history_follow_up(sandbox);
    return result;
}

int history_recover(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    bool differs = false;
    uint64_t last_traced = 0;
    if (!history || reconcile(sandbox, &differs, err) < 0 ||
        (sandbox_is_running(sandbox) && trace_last_step(sandbox, &last_traced, err) < 0))
        return -1;
    if (differs)
        history_follow_up(sandbox);

    /* A crash of the host can lose a thaw, which would leave a new fork empty. */
    bool has_crashed = sandbox_is_running(sandbox) &&
                       strcmp(sandbox->boot_id, sandbox->runtime->facts.boot_id) != 0;
    if (has_crashed && history->last_step == 0 && last_traced == 0 &&
        checkpoint_find(history, history->origin))
        return checkpoint_thaw(sandbox, history->origin, 0, err);
    return settle_steps(sandbox, last_traced, sandbox->settings.undo && !differs && !has_crashed,
                        err);
}
