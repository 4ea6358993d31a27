/* What the files of this folder share. The history's lock is taken after the sandbox's. */
#pragma once

#include "runtime/history/history.h"

#define STEPS_KEPT 1000
#define CHECKPOINTS_KEPT 100

/* In place of a step's serial. */
#define TREE_GONE UINT32_MAX
#define TREE_PENDING (UINT32_MAX - 1)

struct checkpoint {
    struct list link;
    uint32_t serial;
    unsigned pins;
};

struct history {
    /* The record. */
    uint64_t last_step;
    uint32_t trees[STEPS_KEPT]; /* a ring: the serial of each recent step */
    struct list checkpoints;    /* oldest first */
    uint32_t last_serial;
    uint32_t origin;                  /* step 0's */
    uint32_t current;                 /* what the files were last frozen to, or thawed from */
    uint32_t previous;                /* what that was before */
    struct request_id rolled_back_by; /* the latest rollback, and what undoes it */
    uint64_t undo_step;
    struct request_id restart_owed_by; /* a rollback that found it running, until it runs again */
    struct space {
        struct sandbox_id lender; /* who wrote the last tree that it took from another */
        uint64_t lent_bytes;
        int64_t base_bytes; /* added to the storage's count: see space.c */
        uint64_t history_bytes;

        /* Not recorded. */
        uint64_t counted_bytes;  /* the storage's count, as last read */
        uint64_t measured_bytes; /* the same, at the last walk */
        uint64_t reviewed_bytes; /* the same, after the last checkpoint */
        uint64_t files_bytes;
        uint64_t growth_bytes; /* what a step has lately added */
        uint32_t reviewed_serial;
        int64_t applied_extra_mb;
        int64_t walked_ms;
        int64_t walk_ms;
        bool is_stale;
        bool has_unwalked_files; /* it took them from another, so `walk_ms` says nothing */
        bool is_watched;
    } space;

    struct fiber_lock lock; /* held while trees are made, thawed or dropped */
    unsigned open_steps;
    unsigned pins;
    struct fiber_queue unpinned;
    bool is_quiet; /* nothing has run since the files were last compared with `current` */
    int64_t compared_ms;
    uint32_t thaws;
    struct buf saved; /* the record as the store has it; empty while one is being written */
    uint64_t saves;
    bool is_save_due;
    bool is_pinned_for_long;
    char *failure;
};

/* steps.c */

struct history *history_lock(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
void history_unlock(struct history **history);
#define HISTORY_LOCKED CLEANUP(history_unlock) struct history

/* The lowest step that the ring has. */
uint64_t steps_first(const struct history *history);
/* The serial of a step that has begun, or one of the two that stand in for it. */
uint32_t steps_tree(const struct history *history, uint64_t step);
uint64_t steps_add(struct history *history, uint32_t serial);
void steps_replace(struct history *history, uint32_t old_serial, uint32_t new_serial);
/* Brings `current` up to date. If that takes a checkpoint and `as_step` is set, it gets a step. */
int steps_catch_up(struct sandbox *sandbox, bool as_step, struct err *err);

/* checkpoints.c. All but the first two need the lock. */

struct checkpoint *checkpoint_find(struct history *history, uint32_t serial);
struct checkpoint *checkpoint_add(struct history *history, uint32_t serial, struct err *err);
/* Freezes the files, unless they are as `current` has them. They count as `step`'s work. */
int checkpoint_take(struct sandbox *sandbox, uint64_t step, bool *out_made, struct err *err);
/* Makes the pinned tree one of the sandbox's own, if it isn't. */
int checkpoint_adopt(struct sandbox *sandbox, const struct pin *pin, uint32_t *out_serial,
                     struct err *err);
int checkpoint_thaw(struct sandbox *sandbox, uint32_t serial, uint64_t step, struct err *err);
void checkpoint_pin(struct sandbox *sandbox, uint32_t serial, struct pin *out_pin);

/* How many could be dropped: all but step 0's, the current, the pinned and maybe the previous. */
size_t checkpoints_spare(struct history *history, bool with_previous);
/* How many more could be, but for their pins. */
size_t checkpoints_pinned(struct history *history, bool with_previous);
int checkpoints_drop_oldest(struct sandbox *sandbox, size_t count, bool with_previous,
                            struct err *err);
/* Drops those that no step has, and those beyond CHECKPOINTS_KEPT. */
int checkpoints_tidy(struct sandbox *sandbox, struct err *err);

/* space.c */

/* With the lock, after the checkpoints have changed: prunes them, and corrects the limit. */
int space_review(struct sandbox *sandbox, struct err *err);
/* Goes on with that in the background, for as long as the files may change. */
void space_watch(struct sandbox *sandbox);
/* Whether data counts for whoever wrote it, rather than for all who have it. */
bool space_counts_for_writer(const struct sandbox *sandbox);
/* Reads the storage's count, if the current checkpoint has not been reviewed yet. */
int space_count_if_due(struct sandbox *sandbox, struct err *err);
/* At least the size of the present files. */
uint64_t space_files_bound(const struct sandbox *sandbox);

/* archive.c */

/* Takes the lock for a call, once the sandbox is not archived. */
struct history *history_lock_files(struct sandbox *sandbox, struct err *err);

/* record.c */

int history_save(struct sandbox *sandbox, struct err *err);
/* As store_put_soon(), and nothing if the store has the same. */
int history_save_steps(struct sandbox *sandbox, struct err *err);
/* In the background, and after a moment, so that many steps share a commit. */
void history_save_soon(struct sandbox *sandbox);
/* Without the lock, and without waiting: tidies, reviews and saves. */
void history_follow_up(struct sandbox *sandbox);
