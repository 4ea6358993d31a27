/*
 * swapcontext() makes a system call to switch the signal mask, which no fiber has a use for. So a
 * fiber is entered that way once, and after that the switches are _setjmp() and _longjmp(). Where
 * something follows the stacks (ASan, or the processor's shadow stack), all are swapcontext().
 */
#undef _FORTIFY_SOURCE /* its _longjmp() takes a jump to another stack for corruption */

#include "runtime/loop/fiber.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "runtime/base/clock.h"

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

/* ASan has to be told of each change of stack. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(save, bottom, size) \
    ((void)(save), (void)(bottom), (void)(size))
#define __sanitizer_finish_switch_fiber(save, bottom, size) \
    ((void)(save), (void)(bottom), (void)(size))
#endif

/* Only the pages that are used take memory. The lowest is a guard. */
#define STACK_BYTES (512 * KIB)
#define IDLE_FIBERS_MAX 64

/* Where a stack was left. */
struct place {
    bool has_jump;
    jmp_buf jump;
    ucontext_t registers;
};

struct fiber {
    struct list link; /* in a queue, or among the ready or the idle */
    void *stack;
    uv_timer_t timer;

    fiber_main *function;
    void *context;
    bool returned;
    bool woken;
    bool cancelled;
    bool cancellable; /* it waits now, and a cancellation ends that */
    bool entered;
    struct place place;
};

static struct {
    struct place place;
    bool may_jump;
    const void *stack;
    size_t stack_bytes;
    struct fiber *current;
    struct list ready;
    struct list idle;
    size_t idle_count;
    bool stopping;
} scheduler = {
    .ready = {&scheduler.ready, &scheduler.ready},
    .idle = {&scheduler.idle, &scheduler.idle},
};

/* Both instructions do nothing where there is no shadow stack. */
static bool are_stacks_followed(void)
{
#if defined(__SANITIZE_ADDRESS__)
    return true;
#elif defined(__x86_64__)
    uint64_t shadow_stack = 0;
    __asm__ volatile("rdsspq %0" : "+r"(shadow_stack));
    return shadow_stack != 0;
#elif defined(__aarch64__)
    register uint64_t missing __asm__("x16") = 1; /* the bit for the guarded control stack */
    __asm__ volatile("hint #40" : "+r"(missing)); /* CHKFEAT, which clears it if that is on */
    return missing == 0;
#else
    return true;
#endif
}

static void switch_places(struct place *from, struct place *to)
{
    if (!scheduler.may_jump) {
        swapcontext(&from->registers, &to->registers);
        return;
    }
    from->has_jump = true;
    if (_setjmp(from->jump) != 0)
        return;
    if (to->has_jump)
        _longjmp(to->jump, 1);
    setcontext(&to->registers);
}

static void yield(void)
{
    void *saved = NULL;
    __sanitizer_start_switch_fiber(&saved, scheduler.stack, scheduler.stack_bytes);
    switch_places(&scheduler.current->place, &scheduler.place);
    __sanitizer_finish_switch_fiber(saved, &scheduler.stack, &scheduler.stack_bytes);
}

/* A fiber runs one function after another, for as long as it is kept. */
static void fiber_entry(void)
{
    __sanitizer_finish_switch_fiber(NULL, &scheduler.stack, &scheduler.stack_bytes);
    for (struct fiber *self = scheduler.current;; yield()) {
        self->function(self->context);
        self->returned = true;
    }
}

static void fiber_free(uv_handle_t *timer)
{
    struct fiber *fiber = CONTAINER_OF(timer, struct fiber, timer);
    munmap(fiber->stack, STACK_BYTES);
    free(fiber);
}

static void point_at_entry(ucontext_t *registers, void *stack)
{
    getcontext(registers);
    registers->uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(registers, fiber_entry, 0);
}

static struct fiber *fiber_new(void)
{
    OWNED struct fiber *fiber = calloc(1, sizeof(*fiber));
    if (!fiber)
        return NULL;
    fiber->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (fiber->stack == MAP_FAILED)
        return NULL;
    if (mprotect(fiber->stack, (size_t)getpagesize(), PROT_NONE) < 0) {
        munmap(fiber->stack, STACK_BYTES);
        return NULL;
    }

    list_init(&fiber->link);
    uv_timer_init(uv_default_loop(), &fiber->timer);
    return TAKE(fiber);
}

static void make_ready(struct fiber *fiber, bool woken)
{
    fiber->woken = woken;
    fiber->cancellable = false;
    uv_timer_stop(&fiber->timer);
    list_remove(&fiber->link);
    list_append(&scheduler.ready, &fiber->link);
    /* libuv runs timers before it polls, and must not go on to sleep. */
    if (!scheduler.current)
        uv_stop(uv_default_loop());
}

int fiber_start(fiber_main *function, void *context, struct fiber **out_fiber, struct err *err)
{
    struct fiber *fiber = list_first(&scheduler.idle, struct fiber, link);
    if (fiber)
        scheduler.idle_count--;
    else if (!(fiber = fiber_new()))
        return err_no_memory(err);

    fiber->function = function;
    fiber->context = context;
    fiber->returned = false;
    fiber->cancelled = false;
    make_ready(fiber, true);
    if (out_fiber)
        *out_fiber = fiber;
    return 0;
}

struct fiber *fiber_self(void)
{
    return scheduler.current;
}

static void resume(struct fiber *fiber)
{
    void *saved = NULL;
    list_remove(&fiber->link);
    /* Not earlier, or entering it would bring back the signal mask of that time. */
    if (!fiber->entered)
        point_at_entry(&fiber->place.registers, fiber->stack);
    fiber->entered = true;
    scheduler.current = fiber;
    __sanitizer_start_switch_fiber(&saved, fiber->stack, STACK_BYTES);
    switch_places(&scheduler.place, &fiber->place);
    __sanitizer_finish_switch_fiber(saved, NULL, NULL);
    scheduler.current = NULL;

    if (!fiber->returned)
        return;
    if (scheduler.idle_count == IDLE_FIBERS_MAX) {
        uv_close((uv_handle_t *)&fiber->timer, fiber_free);
        return;
    }
    /* In front, so that the stack that is still in the cache is used next. */
    list_append(scheduler.idle.next, &fiber->link);
    scheduler.idle_count++;
}

void fiber_run_loop(void)
{
    scheduler.may_jump = !are_stacks_followed();
    for (scheduler.stopping = false;; uv_run(uv_default_loop(), UV_RUN_ONCE)) {
        for (struct fiber *fiber; (fiber = list_first(&scheduler.ready, struct fiber, link));)
            resume(fiber);
        if (scheduler.stopping)
            return;
    }
}

void fiber_stop_loop(void)
{
    scheduler.stopping = true;
}

static void on_deadline(uv_timer_t *timer)
{
    make_ready(CONTAINER_OF(timer, struct fiber, timer), false);
}

bool fiber_wait(struct fiber_queue *queue, int64_t deadline_ms)
{
    struct fiber *self = scheduler.current;
    list_append(&queue->waiting, &self->link);
    if (deadline_ms != FIBER_FOREVER) {
        uv_update_time(uv_default_loop());
        int64_t left_ms = deadline_ms - clock_monotonic_ms();
        uv_timer_start(&self->timer, on_deadline, left_ms > 0 ? (uint64_t)left_ms : 0, 0);
    }
    yield();
    return self->woken;
}

bool fiber_wait_cancellable(struct fiber_queue *queue, int64_t deadline_ms)
{
    if (scheduler.current->cancelled)
        return false;
    scheduler.current->cancellable = true;
    return fiber_wait(queue, deadline_ms);
}

void fiber_sleep(int64_t duration_ms)
{
    struct fiber_queue nobody;
    fiber_queue_init(&nobody);
    fiber_wait(&nobody, clock_monotonic_ms() + duration_ms);
}

void fiber_wake_one(struct fiber_queue *queue)
{
    struct fiber *fiber = list_first(&queue->waiting, struct fiber, link);
    if (fiber)
        make_ready(fiber, true);
}

void fiber_wake_all(struct fiber_queue *queue)
{
    while (!list_is_empty(&queue->waiting))
        fiber_wake_one(queue);
}

void fiber_cancel(struct fiber *fiber)
{
    fiber->cancelled = true;
    if (fiber->cancellable)
        make_ready(fiber, false);
}

bool fiber_is_cancelled(void)
{
    return scheduler.current->cancelled;
}

void fiber_lock_init(struct fiber_lock *lock)
{
    lock->held = false;
    fiber_queue_init(&lock->queue);
}

bool fiber_lock(struct fiber_lock *lock, int64_t deadline_ms)
{
    if (lock->held)
        return fiber_wait(&lock->queue, deadline_ms);
    lock->held = true;
    return true;
}

void fiber_unlock(struct fiber_lock *lock)
{
    lock->held = !list_is_empty(&lock->queue.waiting);
    fiber_wake_one(&lock->queue);
}
