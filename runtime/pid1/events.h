/* A program's one loop: descriptors and timers. It sleeps for as long as neither has anything. */
#pragma once

#include <sys/epoll.h>

#include "runtime/base/err.h"
#include "runtime/base/list.h"

int events_open(struct err *err);

/*
 * Waits, serves at most one descriptor, and fires the timers that are due. With one at a time, a
 * callback may free any watch, and descriptors that stay ready take turns.
 */
void events_turn(void);

struct watch {
    int fd; /* owned, or -1 */
    uint32_t events;
    void (*on_ready)(struct watch *watch);
};

static inline struct watch watch_of(int fd, void (*on_ready)(struct watch *watch))
{
    return (struct watch){.fd = fd, .on_ready = on_ready};
}

/* With no `events`, not even a hang-up is reported. Returns -1 with errno set. */
int watch_set(struct watch *watch, uint32_t events);
/* Safe to repeat. */
void watch_close(struct watch *watch);

struct timer {
    struct list link;
    int64_t due_us;
    void (*on_due)(struct timer *timer);
};

/* `on_due` may be NULL, for an owner that asks timer_is_running() after each turn. */
void timer_init(struct timer *timer, void (*on_due)(struct timer *timer));
void timer_start(struct timer *timer, uint64_t delay_ms);
void timer_stop(struct timer *timer);
bool timer_is_running(const struct timer *timer);
uint64_t timer_remaining_ms(const struct timer *timer);
