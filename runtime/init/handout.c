#include "runtime/init/handout.h"

#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/init/events.h"

#define ACCEPT_RETRY_MS 100

static struct {
    struct watch listener;
    struct timer accept_retry;
    int fds[PLAN_SOCKET_COUNT];
    size_t count;
} handout;

static void on_listener_ready(struct watch *watch)
{
    OWNED_FD fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        fd_send(fd, span_of("", 1), handout.fds, handout.count);
        return;
    }
    /* Out of descriptors or memory, the listener stays ready, and the loop would spin. */
    watch_set(watch, 0);
    timer_start(&handout.accept_retry, ACCEPT_RETRY_MS);
}

static void on_accept_retry(struct timer *timer)
{
    if (watch_set(&handout.listener, EPOLLIN) < 0)
        timer_start(timer, ACCEPT_RETRY_MS);
}

int handout_listen(int listen_fd, const int socket_fds[PLAN_SOCKET_COUNT], struct err *err)
{
    if (listen_fd < 0)
        return 0;
    for (size_t i = 0; i < PLAN_SOCKET_COUNT && socket_fds[i] >= 0; i++)
        handout.fds[handout.count++] = socket_fds[i];

    handout.listener = watch_of(listen_fd, on_listener_ready);
    timer_init(&handout.accept_retry, on_accept_retry);
    if (fd_set_nonblocking(listen_fd) < 0 || watch_set(&handout.listener, EPOLLIN) < 0)
        return err_from_errno(err, "listen for the gateway");
    return 0;
}
