#include "runtime/pid1/events.h"

#include <limits.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

/* Over a century, and far from overflow. */
#define DELAY_MAX_MS ((uint64_t)1 << 42)

static int epoll_fd = -1;
static struct list timers = {&timers, &timers}; /* the soonest first */

int events_open(struct err *err)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd < 0 ? err_from_errno(err, "create an epoll set") : 0;
}

int watch_set(struct watch *watch, uint32_t events)
{
    if (watch->fd < 0 || events == watch->events)
        return 0;

    int operation = events == 0 ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(epoll_fd, operation, watch->fd, &event) < 0)
        return -1;
    watch->events = events;
    return 0;
}

void watch_close(struct watch *watch)
{
    /* Closing alone would leave it in the set while a new keeper still has a copy. */
    watch_set(watch, 0);
    fd_close(&watch->fd);
}

void timer_init(struct timer *timer, void (*on_due)(struct timer *timer))
{
    *timer = (struct timer){.on_due = on_due};
    list_init(&timer->link);
}

void timer_start(struct timer *timer, uint64_t delay_ms)
{
    timer_stop(timer);
    timer->due_us = clock_read_us(CLOCK_MONOTONIC) + (int64_t)MIN(delay_ms, DELAY_MAX_MS) * 1000;

    struct list *later = &timers;
    while (later->previous != &timers &&
           CONTAINER_OF(later->previous, struct timer, link)->due_us > timer->due_us)
        later = later->previous;
    list_append(later, &timer->link);
}

void timer_stop(struct timer *timer)
{
    list_remove(&timer->link);
}

bool timer_is_running(const struct timer *timer)
{
    return !list_is_empty(&timer->link);
}

uint64_t timer_remaining_ms(const struct timer *timer)
{
    int64_t remaining_us = timer->due_us - clock_read_us(CLOCK_MONOTONIC);
    return remaining_us > 0 ? (uint64_t)(remaining_us + 999) / 1000 : 0;
}

void events_turn(void)
{
    struct timer *timer = list_first(&timers, struct timer, link);
    int wait_ms = timer ? (int)MIN(timer_remaining_ms(timer), INT_MAX) : -1;

    struct epoll_event event;
    if (epoll_wait(epoll_fd, &event, 1, wait_ms) == 1) {
        struct watch *watch = event.data.ptr;
        watch->on_ready(watch);
    }

    while ((timer = list_first(&timers, struct timer, link)) && timer_remaining_ms(timer) == 0) {
        timer_stop(timer);
        if (timer->on_due)
            timer->on_due(timer);
    }
}
