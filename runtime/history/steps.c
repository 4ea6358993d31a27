/* Numbering the steps, and giving each its checkpoint. */
#include <inttypes.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/history/state.h"
#include "runtime/sandbox/job.h"
#include "runtime/sandbox/locked.h"

/* Calls that come closer together than this are taken to have nothing between them. */
#define BACK_TO_BACK_MS 3

struct ending {
    struct sandbox *sandbox;
    uint64_t step;
};

struct history *history_new(void)
{
    struct history *history = calloc(1, sizeof(*history));
    if (!history)
        return NULL;
    list_init(&history->checkpoints);
    fiber_lock_init(&history->lock);
    fiber_queue_init(&history->unpinned);
    history->is_quiet = true;
    return history;
}

void history_free(struct history *history)
{
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link)
        free(checkpoint);
    buf_free(&history->saved);
    free(history->failure);
    free(history);
}

struct history *history_lock(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    if (!fiber_lock(&sandbox->history->lock, deadline_ms)) {
        err_record_retry(err, ERR_UNAVAILABLE, 5,
                         "Sandbox \"%s\" is still saving its last step for undo. Try again.",
                         sandbox->name);
        return NULL;
    }
    if (!sandbox->deleted)
        return sandbox->history;
    fiber_unlock(&sandbox->history->lock);
    err_set(err, ERR_NOT_FOUND, "Sandbox \"%s\" has been deleted.", sandbox->name);
    return NULL;
}

void history_unlock(struct history **history)
{
    if (*history)
        fiber_unlock(&TAKE(*history)->lock);
}

uint64_t steps_first(const struct history *history)
{
    return history->last_step < STEPS_KEPT ? 1 : history->last_step - STEPS_KEPT + 1;
}

uint64_t steps_add(struct history *history, uint32_t serial)
{
    history->trees[++history->last_step % STEPS_KEPT] = serial;
    return history->last_step;
}

void steps_replace(struct history *history, uint32_t old_serial, uint32_t new_serial)
{
    for (uint64_t step = steps_first(history); step <= history->last_step; step++)
        if (history->trees[step % STEPS_KEPT] == old_serial)
            history->trees[step % STEPS_KEPT] = new_serial;
}

uint32_t steps_tree(const struct history *history, uint64_t step)
{
    if (step == 0)
        return history->origin;
    return step < steps_first(history) ? TREE_GONE : history->trees[step % STEPS_KEPT];
}

uint64_t history_last_step(const struct sandbox *sandbox)
{
    return sandbox->history->last_step;
}

uint64_t history_oldest_step(const struct sandbox *sandbox)
{
    const struct history *history = sandbox->history;
    for (uint64_t step = steps_first(history); step <= history->last_step; step++)
        if (steps_tree(history, step) != TREE_GONE)
            return step;
    return 0;
}

const char *history_failure(const struct sandbox *sandbox)
{
    return sandbox->history->failure;
}

/* An init that doesn't answer may be running anything. */
static bool runs_nothing(struct sandbox *sandbox)
{
    OWNED_BUF reply = {0};
    struct init_status status;
    struct err ignored;
    if (sandbox->history->open_steps > 0)
        return false;
    return !sandbox_is_running(sandbox) ||
           (job_status(sandbox->init, false, &reply, &status, &ignored) == 0 &&
            status.processes == 0);
}

/* `is_quiet` must be known beforehand: a process that ends meanwhile may write first. */
static int take(struct sandbox *sandbox, uint64_t step, bool is_quiet, bool *out_made,
                struct err *err)
{
    struct history *history = sandbox->history;
    history->compared_ms = clock_monotonic_ms();
    free(TAKE(history->failure));
    if (checkpoint_take(sandbox, step, out_made, err) < 0) {
        history->failure = strdup(err->message);
        return err_wrap(err, "save the files of sandbox \"%s\"", sandbox->name);
    }
    history->is_quiet = is_quiet;
    return 0;
}

/* Should that fail, the checkpoint lacks only what was stored to mapped files. */
static void flush(struct sandbox *sandbox)
{
    struct err ignored;
    if (sandbox->isolation->flush && init_link_is_open(sandbox->init))
        sandbox->isolation->flush(sandbox, &ignored);
}

static int catch_up(struct sandbox *sandbox, bool as_step, bool is_quiet, struct err *err)
{
    struct history *history = sandbox->history;
    bool made = false;
    if (take(sandbox, history->last_step + as_step, is_quiet, &made, err) < 0)
        return -1;
    if (made && as_step)
        steps_add(history, history->current);
    if (made)
        history_follow_up(sandbox);
    return 0;
}

int steps_catch_up(struct sandbox *sandbox, bool as_step, struct err *err)
{
    if (sandbox->history->is_quiet)
        return 0;
    bool is_quiet = runs_nothing(sandbox);
    if (!is_quiet)
        flush(sandbox);
    return catch_up(sandbox, as_step, is_quiet, err);
}

/* A step runs without a checkpoint rather than not at all: it may be the `rm` that makes room. */
int history_begin_step(struct sandbox *sandbox, uint64_t *out_step, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, sandbox_call_deadline(), err);
    if (!history)
        return -1;
    if (sandbox->settings.undo && history->open_steps == 0 &&
        clock_monotonic_ms() - history->compared_ms >= BACK_TO_BACK_MS)
        steps_catch_up(sandbox, true, err);

    *out_step = steps_add(history, sandbox->settings.undo ? TREE_PENDING : TREE_GONE);
    history->open_steps++;
    history->is_quiet = false;
    space_watch(sandbox);
    history_save_soon(sandbox);
    return 0;
}

int history_hold(struct sandbox *sandbox, struct err *err)
{
    return history_lock(sandbox, sandbox_call_deadline(), err) ? 0 : -1;
}

void history_let_go(struct sandbox *sandbox)
{
    struct history *history = sandbox->history;
    history->is_quiet = false;
    history->compared_ms = 0;
    space_watch(sandbox);
    history_unlock(&history);
}

static int finish_step(struct sandbox *sandbox, uint64_t step, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    if (!history || steps_tree(history, step) != TREE_PENDING)
        return 0;

    /* On btrfs, comparing again later is as cheap as asking init now, and holds up no call. */
    bool made;
    bool is_quiet = !sandbox->runtime->facts.btrfs && runs_nothing(sandbox);
    if (!is_quiet)
        flush(sandbox);
    if (take(sandbox, step, is_quiet, &made, err) < 0) {
        history->trees[step % STEPS_KEPT] = TREE_GONE;
        history_follow_up(sandbox);
        return -1;
    }
    history->trees[step % STEPS_KEPT] = history->current;
    if (!made) {
        history_save_soon(sandbox);
        return 0;
    }

    /* The next step waits for these: recovery relies on the first, and it may need the room. */
    int result = history_save_steps(sandbox, err) < 0 ? -1 : space_review(sandbox, err);
    history_follow_up(sandbox);
    return result;
}

/* Spares the next step its own look for changes. */
static int confirm_quiet(struct sandbox *sandbox, uint64_t step, struct err *err)
{
    if (sandbox->history->is_quiet || !sandbox->runtime->facts.btrfs)
        return 0;
    fiber_sleep(BACK_TO_BACK_MS);
    if (sandbox->history->last_step != step || !runs_nothing(sandbox))
        return 0;
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    return history && history->last_step == step && !history->is_quiet
               ? catch_up(sandbox, true, true, err)
               : 0;
}

static void end_main(void *context)
{
    OWNED struct ending *ending = context;
    OWNED_SANDBOX *sandbox = ending->sandbox;
    struct err err;
    if ((finish_step(sandbox, ending->step, &err) < 0 ||
         confirm_quiet(sandbox, ending->step, &err) < 0) &&
        !sandbox->deleted)
        log_line("step %" PRIu64 " of %s: %s", ending->step, sandbox->id.text, err.message);
}

/* The fiber runs before any new call does, so it is the first to ask for the lock. */
void history_end_step(struct sandbox *sandbox, uint64_t step)
{
    struct history *history = sandbox->history;
    history->open_steps--;
    if (steps_tree(history, step) != TREE_PENDING)
        return;

    struct err ignored;
    struct ending *ending = malloc(sizeof(*ending));
    if (ending && fiber_start(end_main, ending, NULL, &ignored) == 0) {
        *ending = (struct ending){sandbox_hold(sandbox), step};
        return;
    }
    free(ending);
    history->trees[step % STEPS_KEPT] = TREE_GONE;
}

static int explain_gone(const struct sandbox *sandbox, uint64_t step, struct err *err)
{
    const struct history *history = sandbox->history;
    OWNED_BUF kept = {0};
    for (uint64_t at = 0; at <= history->last_step; at = MAX(at + 1, steps_first(history))) {
        if (steps_tree(history, at) >= TREE_PENDING)
            continue;
        uint64_t first = at;
        while (at < history->last_step && steps_tree(history, at + 1) < TREE_PENDING)
            at++;
        buf_printf(&kept, "%s%" PRIu64, kept.length > 0 ? ", " : "", first);
        if (at > first)
            buf_printf(&kept, " to %" PRIu64, at);
    }
    return err_set(err, ERR_NOT_FOUND,
                   "Sandbox \"%s\" has no checkpoint of step %" PRIu64 ": %s. Steps that are kept: "
                   "%.500s. snapshot_create keeps files for good.",
                   sandbox->name, step,
                   !sandbox->settings.undo ? "its undo is off"
                   : history->failure      ? history->failure
                                      : "old ones make way for new ones, and archiving drops them",
                   kept.length > 0 ? buf_string(&kept) : "none");
}

int history_pin_step(struct sandbox *sandbox, uint64_t step, struct pin *out_pin, struct err *err)
{
    HISTORY_LOCKED *history = history_lock_files(sandbox, err);
    if (!history)
        return -1;
    if (step > history->last_step)
        return err_set(err, ERR_NOT_FOUND,
                       "Sandbox \"%s\" has no step %" PRIu64 " yet. Its latest is %" PRIu64 ".",
                       sandbox->name, step, history->last_step);

    uint32_t serial = steps_tree(history, step);
    if (serial == TREE_PENDING)
        return err_set(err, ERR_CONFLICT,
                       "Step %" PRIu64 " is still under way. Wait for it, or name an earlier one.",
                       step);
    if (serial == TREE_GONE)
        return explain_gone(sandbox, step, err);
    checkpoint_pin(sandbox, serial, out_pin);
    return 0;
}

static int pin_current(struct sandbox *sandbox, struct pin *out_pin, struct err *err)
{
    if (space_count_if_due(sandbox, err) < 0)
        return -1;
    checkpoint_pin(sandbox, sandbox->history->current, out_pin);
    out_pin->size_bytes = space_files_bound(sandbox);
    return 0;
}

int history_pin_now(struct sandbox *sandbox, struct pin *out_pin, struct err *err)
{
    HISTORY_LOCKED *history = history_lock_files(sandbox, err);
    if (!history ||
        steps_catch_up(sandbox, sandbox->settings.undo && history->open_steps == 0, err) < 0)
        return -1;
    return pin_current(sandbox, out_pin, err);
}

int history_pin_still(struct sandbox *sandbox, struct pin *out_pin, struct err *err)
{
    bool as_step = sandbox->settings.undo && sandbox->history->open_steps == 0;
    return catch_up(sandbox, as_step, false, err) ?: pin_current(sandbox, out_pin, err);
}

void history_note_process(struct sandbox *sandbox)
{
    sandbox->history->is_quiet = false;
}

int history_start_from(struct sandbox *sandbox, const struct pin *origin, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    if (!history || checkpoint_adopt(sandbox, origin, &history->origin, err) < 0 ||
        checkpoint_thaw(sandbox, history->origin, 0, err) < 0)
        return -1;
    history_follow_up(sandbox);
    return history_save(sandbox, err);
}

int history_mark_creation(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    if (!history)
        return -1;
    history->is_quiet = false;
    bool is_kept = sandbox->settings.undo && steps_catch_up(sandbox, false, err) == 0;
    history->origin = is_kept ? history->current : TREE_GONE;
    return history_save(sandbox, err);
}

int history_settle(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    return history && history->last_step > 0 ? history_save_steps(sandbox, err) : 0;
}
