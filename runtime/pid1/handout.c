#include "runtime/pid1/handout.h"

#include "runtime/base/fd.h"
#include "runtime/pid1/listener.h"

static struct {
    struct listener listener;
    int fds[PLAN_SOCKET_COUNT];
    size_t count;
} handout;

static void on_accepted(int fd)
{
    fd_send(fd, span_of("", 1), handout.fds, handout.count);
    fd_close(&fd);
}

int handout_listen(int listen_fd, const int socket_fds[PLAN_SOCKET_COUNT], struct err *err)
{
    if (listen_fd < 0)
        return 0;
    for (size_t i = 0; i < PLAN_SOCKET_COUNT && socket_fds[i] >= 0; i++)
        handout.fds[handout.count++] = socket_fds[i];

    if (listener_start(&handout.listener, listen_fd, on_accepted) < 0)
        return err_from_errno(err, "listen for the gateway");
    return 0;
}
