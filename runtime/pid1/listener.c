#include "runtime/pid1/listener.h"

#include <sys/socket.h>

#include "runtime/base/fd.h"

#define PAUSE_MS 100

static void on_ready(struct watch *watch)
{
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        listener->on_accepted(fd);
        return;
    }
    /* Out of descriptors or memory, the listener stays ready, and the loop would spin. */
    watch_set(watch, 0);
    timer_start(&listener->pause, PAUSE_MS);
}

static void on_pause_over(struct timer *pause)
{
    if (watch_set(&CONTAINER_OF(pause, struct listener, pause)->watch, EPOLLIN) < 0)
        timer_start(pause, PAUSE_MS);
}

int listener_start(struct listener *listener, int listen_fd, void (*on_accepted)(int fd))
{
    listener->watch = watch_of(listen_fd, on_ready);
    listener->on_accepted = on_accepted;
    timer_init(&listener->pause, on_pause_over);
    return fd_set_nonblocking(listen_fd) < 0 ? -1 : watch_set(&listener->watch, EPOLLIN);
}
