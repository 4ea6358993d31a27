/*
 * Fibers on libuv's default loop. The daemon has one thread for all its state. An operation of many
 * steps is a plain function on a fiber: where it waits, the others run, and nowhere else. So it
 * needs no mutex, but after each wait it must expect that anything it hasn't locked has changed.
 *
 * Deadlines are in clock_monotonic_ms()'s time.
 */
#pragma once

#include <uv.h>

#include "runtime/base/err.h"
#include "runtime/base/list.h"

#define FIBER_FOREVER INT64_MAX

struct fiber;
typedef void fiber_main(void *context);

/* It runs once the caller waits. `out_fiber` is optional, and valid until `function` returns. */
int fiber_start(fiber_main *function, void *context, struct fiber **out_fiber, struct err *err);

struct fiber *fiber_self(void);

/* Runs the loop and the fibers until fiber_stop_loop(). */
void fiber_run_loop(void);
void fiber_stop_loop(void);

/* The fibers that wait for one thing. */
struct fiber_queue {
    struct list waiting;
};

static inline void fiber_queue_init(struct fiber_queue *queue)
{
    list_init(&queue->waiting);
}

/* Both return whether the fiber was woken. The second also gives up once it is cancelled. */
bool fiber_wait(struct fiber_queue *queue, int64_t deadline_ms);
bool fiber_wait_cancellable(struct fiber_queue *queue, int64_t deadline_ms);
void fiber_sleep(int64_t duration_ms);

void fiber_wake_one(struct fiber_queue *queue);
void fiber_wake_all(struct fiber_queue *queue);

/* Says that nobody wants the fiber's result any more. It is for the fiber to act on that. */
void fiber_cancel(struct fiber *fiber);
bool fiber_is_cancelled(void);

/* A lock that is handed on in the order of asking. */
struct fiber_lock {
    bool held;
    struct fiber_queue queue;
};

void fiber_lock_init(struct fiber_lock *lock);
/* Returns whether it got the lock in time. */
bool fiber_lock(struct fiber_lock *lock, int64_t deadline_ms);
void fiber_unlock(struct fiber_lock *lock);
