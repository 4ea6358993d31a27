/* Making, pinning and dropping a sandbox's frozen trees. */
#include "runtime/history/state.h"
#include "runtime/sandbox/frozen.h"
#include "runtime/trace/trace.h"

static struct frozen_id tree_named(const struct sandbox *sandbox, uint32_t serial)
{
    return (struct frozen_id){sandbox->id, serial};
}

struct checkpoint *checkpoint_find(struct history *history, uint32_t serial)
{
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link)
        if (checkpoint->serial == serial)
            return checkpoint;
    return NULL;
}

struct checkpoint *checkpoint_add(struct history *history, uint32_t serial, struct err *err)
{
    struct checkpoint *checkpoint = calloc(1, sizeof(*checkpoint));
    if (!checkpoint) {
        err_no_memory(err);
        return NULL;
    }
    checkpoint->serial = serial;
    list_append(&history->checkpoints, &checkpoint->link);
    history->last_serial = MAX(history->last_serial, serial);
    return checkpoint;
}

static void unpin(struct pin *pin)
{
    OWNED_SANDBOX *sandbox = pin->holder;
    struct history *history = sandbox->history;
    struct checkpoint *checkpoint = checkpoint_find(history, pin->tree.serial);
    if (checkpoint)
        checkpoint->pins--;
    history->pins--;
    fiber_wake_all(&history->unpinned);
    if (history->is_pinned_for_long && checkpoints_pinned(history, true) == 0) {
        history->is_pinned_for_long = false;
        history->space.is_stale = true;
        space_watch(sandbox);
    }
}

void checkpoint_pin(struct sandbox *sandbox, uint32_t serial, struct pin *out_pin)
{
    struct checkpoint *checkpoint = checkpoint_find(sandbox->history, serial);
    if (checkpoint)
        checkpoint->pins++;
    sandbox->history->pins++;
    *out_pin = (struct pin){.tree = tree_named(sandbox, serial),
                            .written_by = sandbox->id,
                            .release = unpin,
                            .holder = sandbox_hold(sandbox)};
}

static void move_on(struct sandbox *sandbox, uint32_t serial, uint64_t step)
{
    struct history *history = sandbox->history;
    if (serial == history->current)
        return;
    history->previous = history->current;
    history->current = serial;
    if (step == 0 || !sandbox->settings.undo)
        return;

    OWNED_PIN before = {0};
    OWNED_PIN after = {0};
    checkpoint_pin(sandbox, history->previous, &before);
    checkpoint_pin(sandbox, history->current, &after);
    trace_add_changes(sandbox, step, &before, &after);
}

int checkpoint_take(struct sandbox *sandbox, uint64_t step, bool *out_made, struct err *err)
{
    struct history *history = sandbox->history;
    struct frozen_id tree = tree_named(sandbox, history->last_serial + 1);
    if (frozen_make(sandbox->runtime, &tree, history->current, out_made, err) < 0 ||
        (*out_made && !checkpoint_add(history, tree.serial, err)))
        return -1;
    if (*out_made)
        move_on(sandbox, tree.serial, step);
    return 0;
}

int checkpoint_adopt(struct sandbox *sandbox, const struct pin *pin, uint32_t *out_serial,
                     struct err *err)
{
    struct history *history = sandbox->history;
    if (pin->tree.serial == FROZEN_EMPTY || strcmp(pin->tree.holder.text, sandbox->id.text) == 0) {
        *out_serial = pin->tree.serial;
        return 0;
    }

    struct frozen_id tree = tree_named(sandbox, history->last_serial + 1);
    if (frozen_share(sandbox->runtime, &pin->tree, &tree, err) < 0 ||
        !checkpoint_add(history, tree.serial, err))
        return -1;
    if (space_counts_for_writer(sandbox) && strcmp(pin->written_by.text, sandbox->id.text) != 0) {
        history->space.base_bytes = MAX(history->space.base_bytes, (int64_t)pin->size_bytes);
        history->space.lender = pin->written_by;
        history->space.lent_bytes = pin->size_bytes;
    }
    history->space.has_unwalked_files = true;
    *out_serial = tree.serial;
    return 0;
}

int checkpoint_thaw(struct sandbox *sandbox, uint32_t serial, uint64_t step, struct err *err)
{
    struct frozen_id tree = tree_named(sandbox, serial);
    if (frozen_thaw(sandbox->runtime, &tree, err) < 0)
        return -1;
    sandbox->history->thaws++;
    sandbox->history->is_quiet = true;
    move_on(sandbox, serial, step);
    return 0;
}

static bool is_old(const struct history *history, const struct checkpoint *checkpoint,
                   bool with_previous)
{
    return checkpoint->serial != history->origin && checkpoint->serial != history->current &&
           (with_previous || checkpoint->serial != history->previous);
}

static bool is_spare(const struct history *history, const struct checkpoint *checkpoint,
                     bool with_previous)
{
    return checkpoint->pins == 0 && is_old(history, checkpoint, with_previous);
}

size_t checkpoints_pinned(struct history *history, bool with_previous)
{
    size_t count = 0;
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link)
        count += checkpoint->pins > 0 && is_old(history, checkpoint, with_previous);
    return count;
}

size_t checkpoints_spare(struct history *history, bool with_previous)
{
    size_t count = 0;
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link)
        count += is_spare(history, checkpoint, with_previous);
    return count;
}

/* Should the daemon die before the next save, the next one finds the tree missing. */
static int drop(struct sandbox *sandbox, struct checkpoint *checkpoint, struct err *err)
{
    struct frozen_id tree = tree_named(sandbox, checkpoint->serial);
    steps_replace(sandbox->history, tree.serial, TREE_GONE);
    if (frozen_drop(sandbox->runtime, &tree, err) < 0)
        return -1;
    list_remove(&checkpoint->link);
    free(checkpoint);
    return 0;
}

int checkpoints_drop_oldest(struct sandbox *sandbox, size_t count, bool with_previous,
                            struct err *err)
{
    list_for_each(struct checkpoint, checkpoint, &sandbox->history->checkpoints, link) {
        if (count == 0 || !is_spare(sandbox->history, checkpoint, with_previous))
            continue;
        count--;
        if (drop(sandbox, checkpoint, err) < 0)
            return -1;
    }
    return 0;
}

static bool has_step(const struct history *history, uint32_t serial)
{
    for (uint64_t step = history->last_step; step >= steps_first(history); step--)
        if (history->trees[step % STEPS_KEPT] == serial)
            return true;
    return false;
}

int checkpoints_tidy(struct sandbox *sandbox, struct err *err)
{
    struct history *history = sandbox->history;
    size_t count = 0;
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link) {
        if (!is_spare(history, checkpoint, true) || has_step(history, checkpoint->serial))
            count++;
        else if (drop(sandbox, checkpoint, err) < 0)
            return -1;
    }
    return checkpoints_drop_oldest(sandbox, count - MIN(count, CHECKPOINTS_KEPT), false, err);
}
