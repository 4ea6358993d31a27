/*
 * Keeps a sandbox's files and its history within disk_mb together, without letting the history
 * take room that the files need.
 *
 * The storage counts all that a sandbox has written and that still exists. A walk tells how much of
 * that is its present files, and the rest is history. Checkpoints are dropped until the next step
 * is likely to fit too. But a step may write more than the last did, and btrfs frees space late, so
 * the kernel's limit is also raised by the history's size: the files alone always get disk_mb.
 *
 * With simple quotas, data counts for whoever wrote it. So a fork's count lacks what it inherited,
 * and its source's includes what only the fork still has. `base_bytes` corrects for both. It starts
 * as an estimate, and is put right whenever a walk shows it to be wrong.
 */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/catalog.h"
#include "runtime/history/state.h"
#include "runtime/sandbox/frozen.h"
#include "runtime/sandbox/locked.h"
#include "runtime/trace/trace.h"

/* Less than this share of the limit is not worth a walk, or the loss of a checkpoint. */
#define SMALL_SHARE 16
/* The next step waits for a walk that takes no longer than this. */
#define QUICK_WALK_MS 20
/* Other walks take at most this share of the time. */
#define WALK_SHARE 10
#define STEP_POLL_MS 100
#define BACKGROUND_POLL_MS 1000
#define PIN_WAIT_MS 5000

static uint64_t limit_of(const struct sandbox *sandbox)
{
    return sandbox->settings.limits.disk_mb * MIB;
}

static uint64_t less(uint64_t from, uint64_t amount)
{
    return from - MIN(from, amount);
}

static uint64_t total_of(const struct space *space)
{
    return (uint64_t)MAX((int64_t)space->counted_bytes + space->base_bytes, 0);
}

static bool is_small(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    return MAX(total_of(space), space->counted_bytes) <= limit_of(sandbox) / SMALL_SHARE;
}

/* What the history may take. */
static uint64_t budget_of(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    uint64_t limit = limit_of(sandbox);
    uint64_t next_step = MIN(space->growth_bytes + limit / SMALL_SHARE, limit / 4);
    return MAX(less(limit, space->files_bytes + next_step), limit / SMALL_SHARE);
}

/* Whatever a walk would find, no checkpoint must go, and the files have room for a while. */
static bool is_roomy(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    return MAX(total_of(space), space->counted_bytes) <= limit_of(sandbox) / 2;
}

static bool walks_quickly(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    return is_small(sandbox) || (space->walk_ms <= QUICK_WALK_MS && !space->has_unwalked_files);
}

/* Growth is another reason: see needs_walk(). */
static bool wants_walk(const struct sandbox *sandbox)
{
    return sandbox->history->space.is_stale && (walks_quickly(sandbox) || !is_roomy(sandbox));
}

static bool is_nearly_full(const struct sandbox *sandbox)
{
    return total_of(&sandbox->history->space) > limit_of(sandbox) / 4 * 3;
}

bool space_counts_for_writer(const struct sandbox *sandbox)
{
    return sandbox->runtime->facts.btrfs && !sandbox->runtime->facts.freezes_trees_slowly;
}

uint64_t space_files_bound(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    return MIN(less(total_of(space), space->is_stale ? 0 : space->history_bytes),
               limit_of(sandbox));
}

static int64_t extra_mb_of(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    uint64_t history_bytes = MIN(space->history_bytes, limit_of(sandbox));
    return ((int64_t)history_bytes - space->base_bytes) / (int64_t)MIB;
}

struct limits history_kernel_limits(struct sandbox *sandbox, const struct limits *limits)
{
    struct limits corrected = *limits;
    int64_t extra_mb = sandbox->history->space.applied_extra_mb = extra_mb_of(sandbox);
    corrected.disk_mb = (uint64_t)MAX((int64_t)limits->disk_mb + extra_mb, 1);
    return corrected;
}

static int count(struct sandbox *sandbox, struct err *err)
{
    return runtime_disk_used(sandbox->runtime, &sandbox->id, &sandbox->history->space.counted_bytes,
                             err);
}

int space_count_if_due(struct sandbox *sandbox, struct err *err)
{
    struct history *history = sandbox->history;
    if (history->space.reviewed_serial == history->current)
        return 0;
    history->space.is_stale = true;
    return count(sandbox, err);
}

/* The most that snapshots and other sandboxes can be keeping of what it wrote. */
static int64_t lent_bytes_of(const struct sandbox *sandbox)
{
    uint64_t bytes = 0;
    list_for_each(struct catalog_entry, entry, &sandbox->runtime->catalog->entries, link)
        if (entry->kind != ENTRY_VOLUME &&
            strcmp(entry->snapshot.source.text, sandbox->id.text) == 0)
            bytes += entry->snapshot.size_bytes;
    list_for_each(struct sandbox, other, &sandbox->runtime->sandboxes, link)
        if (strcmp(other->history->space.lender.text, sandbox->id.text) == 0)
            bytes += other->history->space.lent_bytes;
    return space_counts_for_writer(sandbox) ? (int64_t)bytes : 0;
}

/* The count comes first, so that what is written meanwhile is never taken for history. */
static int measure(struct sandbox *sandbox, struct err *err)
{
    struct history *history = sandbox->history;
    struct space *space = &history->space;
    uint32_t thaws = history->thaws;
    if (space->base_bytes < 0)
        space->base_bytes = MAX(space->base_bytes, -lent_bytes_of(sandbox));
    uint64_t total = total_of(space);
    uint64_t files = total;
    int64_t began_ms = clock_monotonic_ms();
    space->measured_bytes = space->counted_bytes;
    space->is_stale = false;
    if (!is_small(sandbox) && runtime_disk_measure(sandbox->runtime, &sandbox->id, &files, err) < 0)
        return -1;
    space->walked_ms = clock_monotonic_ms();
    space->walk_ms = space->walked_ms - began_ms;
    space->has_unwalked_files &= is_small(sandbox);
    if (thaws != history->thaws)
        return 0;

    if (files > total && (space->lent_bytes > 0 || space->base_bytes < 0) &&
        history->open_steps == 0)
        space->base_bytes += (int64_t)(files - total);
    space->files_bytes = files;
    space->history_bytes = list_is_empty(&history->checkpoints) ? 0 : less(total, files);
    return 0;
}

/*
 * With no checkpoint left to drop, the rest must be what snapshots and forks still have. It could
 * also be deleted files that are still open, so no more is excused than those can have.
 */
static void excuse_rest(struct sandbox *sandbox)
{
    struct space *space = &sandbox->history->space;
    int64_t least = MIN(space->base_bytes, -lent_bytes_of(sandbox));
    int64_t base = MAX(space->base_bytes - (int64_t)space->history_bytes, least);
    space->history_bytes = less(space->history_bytes, (uint64_t)(space->base_bytes - base));
    space->base_bytes = base;
}

/* The trace holds checkpoints for a moment. What holds them longer is waited for only once. */
static void await_pins(struct sandbox *sandbox, bool with_previous)
{
    struct history *history = sandbox->history;
    int64_t deadline_ms = clock_monotonic_ms() + PIN_WAIT_MS;
    trace_merge_changes(sandbox);
    while (!history->is_pinned_for_long && checkpoints_pinned(history, with_previous) > 0)
        history->is_pinned_for_long = !fiber_wait(&history->unpinned, deadline_ms);
}

/* The previous checkpoint is what undoes the latest step, so only the limit itself takes that. */
static int prune(struct sandbox *sandbox, struct err *err)
{
    struct history *history = sandbox->history;
    struct space *space = &history->space;
    uint64_t limit = limit_of(sandbox);
    while (space->history_bytes > budget_of(sandbox) && !sandbox->deleted) {
        await_pins(sandbox, false);
        bool is_over = total_of(space) > limit + limit / SMALL_SHARE;
        bool with_previous = is_over && checkpoints_spare(history, false) == 0 &&
                             checkpoints_pinned(history, false) == 0;
        await_pins(sandbox, with_previous);
        size_t spare = checkpoints_spare(history, with_previous);
        if (spare == 0) {
            if (with_previous && !history->is_pinned_for_long && history->open_steps == 0)
                excuse_rest(sandbox);
            return 0;
        }

        /* How much each one holds is unknown, so they are taken to hold the same. */
        uint64_t excess_mb = (space->history_bytes - budget_of(sandbox)) / MIB;
        size_t wanted = 1 + spare * excess_mb / (space->history_bytes / MIB + 1);
        if (checkpoints_drop_oldest(sandbox, wanted, with_previous, err) < 0 ||
            frozen_reclaim(sandbox->runtime, &sandbox->id, err) < 0 || count(sandbox, err) < 0 ||
            measure(sandbox, err) < 0)
            return -1;
    }
    return 0;
}

/* It needs the sandbox's lock, since a limit that is set during a start can spoil the mount. */
static int apply_limit(struct sandbox *sandbox, struct err *err)
{
    struct space *space = &sandbox->history->space;
    if (!sandbox->runtime->facts.limits_disk || extra_mb_of(sandbox) == space->applied_extra_mb)
        return 0;
    if (sandbox->lock.held) {
        space->is_stale = true;
        return 0;
    }

    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked)
        return -1;
    struct limits limits = history_kernel_limits(sandbox, &sandbox->settings.limits);
    return runtime_set_disk_limit(sandbox->runtime, &sandbox->id, &limits, err);
}

static int review(struct sandbox *sandbox, struct err *err)
{
    struct space *space = &sandbox->history->space;
    space->reviewed_serial = sandbox->history->current;
    bool is_quick = walks_quickly(sandbox);
    /* On folders, the count is a walk too. */
    if ((is_quick || sandbox->runtime->facts.btrfs || is_nearly_full(sandbox)) &&
        count(sandbox, err) < 0)
        return -1;
    space->growth_bytes =
        MAX(less(space->counted_bytes, space->reviewed_bytes), space->growth_bytes / 4 * 3);

    space->is_stale = true;
    if ((is_quick || is_nearly_full(sandbox)) &&
        (measure(sandbox, err) < 0 || prune(sandbox, err) < 0 || apply_limit(sandbox, err) < 0))
        return -1;
    space->reviewed_bytes = space->counted_bytes;
    return 0;
}

int space_review(struct sandbox *sandbox, struct err *err)
{
    int result = review(sandbox, err);
    space_watch(sandbox);
    return result;
}

/* A running command turns files into history as it deletes them, and needs that room at once. */
static bool may_need_room(const struct sandbox *sandbox)
{
    const struct history *history = sandbox->history;
    return sandbox->runtime->facts.limits_disk && sandbox->state == SANDBOX_STARTED &&
           !history->is_quiet && !list_is_empty(&history->checkpoints) && !is_small(sandbox);
}

static bool needs_walk(const struct sandbox *sandbox)
{
    const struct space *space = &sandbox->history->space;
    uint64_t limit = limit_of(sandbox);
    uint64_t room = less(limit + space->history_bytes, total_of(space));
    int64_t since_ms = clock_monotonic_ms() - space->walked_ms;
    if (less(space->counted_bytes, space->measured_bytes) > MIN(room, limit / SMALL_SHARE))
        return true;
    return since_ms >= space->walk_ms * WALK_SHARE && (wants_walk(sandbox) || room < limit / 8);
}

static int look(struct sandbox *sandbox, struct err *err)
{
    struct space *space = &sandbox->history->space;
    bool is_cheap = sandbox->runtime->facts.btrfs;
    if ((is_cheap || needs_walk(sandbox)) && count(sandbox, err) < 0)
        return -1;
    if (!needs_walk(sandbox))
        return 0;
    if (measure(sandbox, err) < 0 || apply_limit(sandbox, err) < 0)
        return -1;
    if (space->history_bytes <= budget_of(sandbox) ||
        checkpoints_spare(sandbox->history, true) == 0)
        return 0;

    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    return !history || prune(sandbox, err) < 0 ? -1 : apply_limit(sandbox, err);
}

static bool needs_watching(const struct sandbox *sandbox)
{
    return !sandbox->deleted && !sandbox->runtime->closing &&
           (wants_walk(sandbox) || may_need_room(sandbox));
}

static void watch_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct history *history = sandbox->history;
    struct err err;
    int result = 0;
    for (int64_t idle_ms = 0; result == 0 && needs_watching(sandbox); idle_ms += STEP_POLL_MS) {
        fiber_sleep(STEP_POLL_MS);
        bool is_due =
            history->open_steps > 0 || wants_walk(sandbox) || idle_ms >= BACKGROUND_POLL_MS;
        if (is_due && needs_watching(sandbox) && !history->lock.held) {
            idle_ms = 0;
            result = look(sandbox, &err);
        }
    }
    if (result < 0 && !sandbox->deleted)
        log_line("measure %s: %s", sandbox->id.text, err.message);
    history->space.is_watched = false;
}

void space_watch(struct sandbox *sandbox)
{
    struct space *space = &sandbox->history->space;
    struct err ignored;
    if (!space->is_watched && needs_watching(sandbox))
        space->is_watched = sandbox_start_fiber(sandbox, watch_main, &ignored) == 0;
}

int history_disk_usage(struct sandbox *sandbox, struct disk_usage *out_usage, struct err *err)
{
    HISTORY_LOCKED *locked = history_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked || count(sandbox, err) < 0)
        return -1;
    history_unlock(&locked); /* the walk may be long, and no step need wait for it */

    struct history *history = sandbox->history;
    uint64_t total = total_of(&history->space);
    uint64_t files = total;
    if (!list_is_empty(&history->checkpoints) &&
        runtime_disk_measure(sandbox->runtime, &sandbox->id, &files, err) < 0)
        return -1;
    *out_usage = (struct disk_usage){files, less(total, files)};
    return 0;
}
