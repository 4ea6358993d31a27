#include "runtime/base/buf.h"
#include "runtime/base/clock.h"
#include "tests/unit/daemon/fibers.h"

static struct buf events;
static struct fiber_lock lock;
static struct fiber_queue queue;

static void assert_events(const char *wanted)
{
    fiber_run_loop();
    assert_string_equal(buf_string(&events), wanted);
    buf_free(&events);
}

static void use_lock(void *name)
{
    fiber_lock(&lock, FIBER_FOREVER);
    buf_append_string(&events, name);
    fiber_sleep(5);
    buf_append_string(&events, name);
    fiber_unlock(&lock);
    if (!lock.held)
        fiber_stop_loop();
}

static void give_up_on_lock(void *context UNUSED)
{
    buf_append_string(&events, fiber_lock(&lock, clock_monotonic_ms()) ? "!" : "-");
}

static void a_lock_is_handed_on_in_order(void **state UNUSED)
{
    fiber_lock_init(&lock);
    start(use_lock, (char[]){"a"});
    start(give_up_on_lock, NULL);
    start(use_lock, (char[]){"b"});
    start(use_lock, (char[]){"c"});
    assert_events("a-abbcc");
}

static void wait_three_times(void *context UNUSED)
{
    buf_printf(&events, "%d", fiber_wait(&queue, FIBER_FOREVER));
    buf_printf(&events, "%d", fiber_wait_cancellable(&queue, FIBER_FOREVER));
    buf_printf(&events, "%d", fiber_is_cancelled());
    fiber_stop_loop();
}

static void cancel_then_wake(void *other)
{
    fiber_cancel(other);
    fiber_sleep(1);
    buf_append_string(&events, "w");
    fiber_wake_all(&queue);
}

static void cancelling_ends_only_waits_that_allow_it(void **state UNUSED)
{
    fiber_queue_init(&queue);
    start(cancel_then_wake, start(wait_three_times, NULL));
    assert_events("w101");
}

#define MANY 1000

static void count_down(void *left)
{
    bool fresh = !fiber_is_cancelled();
    fiber_sleep(1);
    if (!fresh || --*(int *)left == 0)
        fiber_stop_loop();
}

static void many_wait_at_once_and_start_fresh(void **state UNUSED)
{
    int left = MANY;
    for (int i = 0; i < MANY; i++)
        start(count_down, &left);
    fiber_run_loop();
    settle_loop();
    assert_int_equal(left, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lock_is_handed_on_in_order),
        cmocka_unit_test(cancelling_ends_only_waits_that_allow_it),
        cmocka_unit_test(many_wait_at_once_and_start_fresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
