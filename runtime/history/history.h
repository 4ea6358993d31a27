/*
 * A sandbox's history: its steps, and the checkpoints that they can be undone by.
 *
 * Each call that can change files is a step. Its checkpoint is taken after the reply, and the next
 * step waits for it. A step that changed nothing shares the checkpoint before. What processes
 * change between two calls becomes a step of its own, so undoing a call never loses more than that
 * call.
 *
 * Whatever takes a `struct err` runs on a fiber.
 */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* steps.c */

struct history *history_new(void);
void history_free(struct history *history);

/* Each beginning needs its end, also after the sandbox is deleted. */
int history_begin_step(struct sandbox *sandbox, uint64_t *out_step, struct err *err);
void history_end_step(struct sandbox *sandbox, uint64_t step);

/*
 * For a change that is no call's: no step begins and no checkpoint is taken between these two. What
 * it changes becomes a step of its own when the next one begins.
 */
int history_hold(struct sandbox *sandbox, struct err *err);
void history_let_go(struct sandbox *sandbox);

/* Before a process starts, which need not be in a step. */
void history_note_process(struct sandbox *sandbox);

/* The latest that has begun. Creation is step 0. */
uint64_t history_last_step(const struct sandbox *sandbox);
/* Beside step 0, the oldest that can be returned to; 0 if there is none. */
uint64_t history_oldest_step(const struct sandbox *sandbox);
/* Why the latest checkpoint couldn't be taken, or NULL. */
const char *history_failure(const struct sandbox *sandbox);

/* A frozen tree that stays until this is released. Start with a zeroed one. */
struct pin {
    struct frozen_id tree; /* its serial may be FROZEN_EMPTY */
    uint64_t size_bytes;   /* at most; 0 for an earlier step */
    struct sandbox_id written_by;
    void (*release)(struct pin *pin);
    void *holder;
};

static inline void pin_release(struct pin *pin)
{
    if (pin->release)
        pin->release(pin);
    *pin = (struct pin){0};
}
#define OWNED_PIN CLEANUP(pin_release) struct pin

/* These two restore an archived sandbox. */

/* The files as they were just after a step. The error says which steps are kept. */
int history_pin_step(struct sandbox *sandbox, uint64_t step, struct pin *out_pin, struct err *err);
/* The files as they are now, in any state and with undo off too. */
int history_pin_now(struct sandbox *sandbox, struct pin *out_pin, struct err *err);

/* The same, between history_hold() and its end, for a VM that stands still and can't be asked. */
int history_pin_still(struct sandbox *sandbox, struct pin *out_pin, struct err *err);

/* rollback.c */

struct rollback {
    bool dropped_memory; /* it was paused to disk, and is stopped */
    uint64_t step;       /* its own */
    uint64_t undo_step;  /* has the files as they were just before it */
    uint32_t instance;   /* that it ended */
    struct buf reply;    /* what `status` points into; the caller frees it */
    struct init_status status;
};

/* Whether it runs, or did when that same call began under an earlier daemon. */
bool history_rollback_restarts(const struct sandbox *sandbox, const struct request_id *request);
/* A sandbox that was running is started anew. Upon a failure, its files are as they were. */
int history_roll_back(struct sandbox *sandbox, const struct pin *target,
                      const struct request_id *request, struct rollback *out, struct err *err);

/* space.c */

/* Corrects `disk_mb` for what is not its present files. The caller must give that to the kernel. */
struct limits history_kernel_limits(struct sandbox *sandbox, const struct limits *limits);

struct disk_usage {
    uint64_t files_bytes;
    uint64_t history_bytes; /* what only checkpoints still have */
};
int history_disk_usage(struct sandbox *sandbox, struct disk_usage *out_usage, struct err *err);

/* archive.c */

/* Waits for the checkpoint that is being taken, if any. Unlike a pin, it restores no archive. */
void history_await_checkpoint(struct sandbox *sandbox);
/* Whether the files were last frozen to that tree, or thawed from it. */
bool history_is_at(const struct sandbox *sandbox, uint32_t serial);
/* Nothing uses its checkpoints, or is about to. The wait also ends if the fiber is cancelled. */
bool history_is_idle(const struct sandbox *sandbox);
void history_await_idle(struct sandbox *sandbox);
/* For an archived one, whose trees the caller then removes. Only an empty step 0 stays. */
int history_forget_files(struct sandbox *sandbox, struct err *err);
/* For a new one that doesn't start out empty, and is yet to be restored. */
void history_lose_origin(struct sandbox *sandbox);
/* After a restore: makes the files the latest step's checkpoint. */
int history_adopt_files(struct sandbox *sandbox, struct err *err);

/* record.c: for an archived one that changes runners. */

/* A new object. */
json_t *history_encode(const struct sandbox *sandbox);
/* For one that has had no step here. */
int history_adopt(struct sandbox *sandbox, const json_t *encoded, struct err *err);
int history_forget(const struct sandbox *sandbox, struct err *err);

/* For runtime/sandbox/, which calls these under the sandbox's lock. */

/* Before the first instance: gives it the files of a snapshot or of another sandbox. */
int history_start_from(struct sandbox *sandbox, const struct pin *origin, struct err *err);
/* Makes the files as they are now step 0's. */
int history_mark_creation(struct sandbox *sandbox, struct err *err);
/* After a stop: waits for the last checkpoint, and records all, as of the next commit. */
int history_settle(struct sandbox *sandbox, struct err *err);
/* In a new daemon: the first for all, before any is used; the second for each. */
int history_load_all(struct runtime *runtime, struct err *err);
int history_recover(struct sandbox *sandbox, struct err *err);
/* For a deleted one: has its files removed, once nothing uses its checkpoints. */
void history_discard(struct sandbox *sandbox);
