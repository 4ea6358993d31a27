/*
 * All sockets share one edge-triggered epoll set, which libuv watches as a single descriptor. So a
 * socket is registered once, where uv_poll_t would take two system calls for each wait.
 */
#include "runtime/loop/socket.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"

#define EVENTS_PER_TURN 128
/* A peer that is always ready would otherwise keep its fiber running, and all others waiting. */
#define CALLS_PER_TURN 16

struct socket {
    int fd;
    bool registered;
    bool aborted;
    bool hung_up;
    bool skips_empty_reads;
    bool drained;             /* by a short read, and no event has come since */
    unsigned calls;           /* since a fiber last waited on it */
    struct socket *dependant; /* aborted on a hang-up */
    struct fiber_queue readers;
    struct fiber_queue writers;
    socket_changed *changed;
    void *context;
};

static struct {
    int fd;
    uv_poll_t watch;
    struct epoll_event events[EVENTS_PER_TURN];
    int count; /* of `events`, while they are being handed out */
} poller = {.fd = -1};

// NOLINTBEGIN(misc-no-recursion): each step uses up a link
static void pass_on_hangup(struct socket *socket)
{
    if (socket->hung_up && socket->dependant)
        socket_abort(TAKE(socket->dependant));
}

static void notify(struct socket *socket, uint32_t events)
{
    if (events & (EPOLLIN | EPOLLERR | EPOLLHUP)) {
        socket->drained = false;
        fiber_wake_all(&socket->readers);
    }
    if (events & (EPOLLOUT | EPOLLERR | EPOLLHUP))
        fiber_wake_all(&socket->writers);
    socket->hung_up |= (events & (EPOLLRDHUP | EPOLLERR | EPOLLHUP)) != 0;
    pass_on_hangup(socket);
    if (socket->changed)
        socket->changed(socket->context, events);
}

void socket_abort(struct socket *socket)
{
    socket->aborted = true;
    notify(socket, EPOLLERR);
}
// NOLINTEND(misc-no-recursion)

static void on_events(uv_poll_t *watch UNUSED, int status UNUSED, int ready UNUSED)
{
    poller.count = epoll_wait(poller.fd, poller.events, EVENTS_PER_TURN, 0);
    for (int i = 0; i < poller.count; i++)
        if (poller.events[i].data.ptr)
            notify(poller.events[i].data.ptr, poller.events[i].events);
    poller.count = 0;
}

int socket_prepare(struct err *err)
{
    if (poller.fd >= 0)
        return 0;
    OWNED_FD fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "watch sockets");
    int result = uv_poll_init(uv_default_loop(), &poller.watch, fd);
    if (result < 0)
        return err_set(err, ERR_INTERNAL, "watch sockets: %s", uv_strerror(result));
    uv_poll_start(&poller.watch, UV_READABLE, on_events);
    poller.fd = fd_take(&fd);
    return 0;
}

int socket_new(int fd, struct socket **out_socket, struct err *err)
{
    OWNED_FD owned_fd = fd;
    if (socket_prepare(err) < 0)
        return -1;
    struct socket *socket = calloc(1, sizeof(*socket));
    if (!socket)
        return err_no_memory(err);

    socket->fd = fd_take(&owned_fd);
    fiber_queue_init(&socket->readers);
    fiber_queue_init(&socket->writers);
    *out_socket = socket;
    return 0;
}

int socket_adopt(int fd, struct socket **out_socket, struct err *err)
{
    OWNED_FD owned_fd = fd;
    if (fd_set_nonblocking(fd) < 0)
        return err_from_errno(err, "make a socket non-blocking");
    return socket_new(fd_take(&owned_fd), out_socket, err);
}

void socket_close(struct socket **socket)
{
    OWNED struct socket *closing = TAKE(*socket);
    if (!closing)
        return;

    int saved_errno = errno;
    /* Closing alone leaves it in the set, if another process holds the same socket. */
    if (closing->registered)
        epoll_ctl(poller.fd, EPOLL_CTL_DEL, closing->fd, NULL);
    for (int i = 0; i < poller.count; i++)
        if (poller.events[i].data.ptr == closing)
            poller.events[i].data.ptr = NULL;
    fd_close(&closing->fd);
    errno = saved_errno;
}

int socket_fd(const struct socket *socket)
{
    return socket->fd;
}

bool socket_is_aborted(const struct socket *socket)
{
    return socket->aborted;
}

void socket_skip_empty_reads(struct socket *socket)
{
    socket->skips_empty_reads = true;
}

static int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

static int arm(struct socket *socket)
{
    struct epoll_event event = {
        .events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
        .data.ptr = socket,
    };
    int operation = socket->registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    if (epoll_ctl(poller.fd, operation, socket->fd, &event) < 0)
        return -1;
    socket->registered = true;
    return 0;
}

int socket_watch(struct socket *socket, socket_changed *changed, void *context)
{
    socket->changed = changed;
    socket->context = context;
    if (!changed)
        return 0;
    return socket->aborted ? fail_with(ECONNABORTED) : arm(socket);
}

int socket_abort_on_hangup(struct socket *socket, struct socket *other)
{
    if (other && !socket->registered && arm(socket) < 0)
        return -1;
    socket->dependant = other;
    pass_on_hangup(socket);
    return 0;
}

static int await(struct socket *socket, struct fiber_queue *queue, bool is_cancellable,
                 int64_t deadline_ms)
{
    if (socket->aborted)
        return fail_with(ECONNABORTED);
    if (!socket->registered && arm(socket) < 0)
        return -1;

    socket->calls = 0;
    bool woken = (is_cancellable ? fiber_wait_cancellable : fiber_wait)(queue, deadline_ms);
    if (socket->aborted)
        return fail_with(ECONNABORTED);
    if (is_cancellable && fiber_is_cancelled())
        return fail_with(ECANCELED);
    return woken ? 0 : fail_with(ETIMEDOUT);
}

int socket_await_readable(struct socket *socket, int64_t deadline_ms)
{
    return await(socket, &socket->readers, false, deadline_ms);
}

int socket_await_writable(struct socket *socket, int64_t deadline_ms)
{
    return await(socket, &socket->writers, false, deadline_ms);
}

int socket_await_writable_cancellable(struct socket *socket, int64_t deadline_ms)
{
    return await(socket, &socket->writers, true, deadline_ms);
}

static int take_turn(struct socket *socket)
{
    if (++socket->calls > CALLS_PER_TURN) {
        socket->calls = 0;
        fiber_sleep(0);
    }
    return socket->aborted ? fail_with(ECONNABORTED) : 0;
}

ssize_t socket_read(struct socket *socket, void *out, size_t size, int64_t deadline_ms)
{
    if (socket->drained && socket_await_readable(socket, deadline_ms) < 0)
        return -1;
    while (take_turn(socket) == 0) {
        ssize_t length = recv(socket->fd, out, size, MSG_DONTWAIT);
        /* An end that came with the last bytes has no event of its own. */
        socket->drained =
            socket->skips_empty_reads && !socket->hung_up && length > 0 && (size_t)length < size;
        if (length >= 0)
            return length;
        if (errno != EAGAIN || socket_await_readable(socket, deadline_ms) < 0)
            break;
    }
    return -1;
}

int socket_write_all(struct socket *socket, struct span data, int64_t deadline_ms)
{
    while (data.length > 0) {
        if (take_turn(socket) < 0)
            return -1;
        ssize_t sent = send(socket->fd, data.data, data.length, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0)
            data = span_slice(data, (size_t)sent, SIZE_MAX);
        else if (errno != EAGAIN || socket_await_writable(socket, deadline_ms) < 0)
            return -1;
    }
    return 0;
}

/* With a peer that is always ready, no wait would notice either. */
static int take_packet_turn(struct socket *socket, int64_t deadline_ms)
{
    if (take_turn(socket) < 0)
        return -1;
    if (fiber_is_cancelled())
        return fail_with(ECANCELED);
    return clock_monotonic_ms() < deadline_ms ? 0 : fail_with(ETIMEDOUT);
}

int socket_send_packet(struct socket *socket, struct span packet, int fd, int64_t deadline_ms)
{
    while (take_packet_turn(socket, deadline_ms) == 0) {
        if (fd_send(socket->fd, packet, &fd, fd >= 0) == 0)
            return 0;
        if (errno != EAGAIN || await(socket, &socket->writers, true, deadline_ms) < 0)
            break;
    }
    return -1;
}

ssize_t socket_receive_packet(struct socket *socket, void *out, size_t size, int *out_fd,
                              int64_t deadline_ms)
{
    while (take_packet_turn(socket, deadline_ms) == 0) {
        ssize_t length = fd_receive(socket->fd, out, size, out_fd, out_fd != NULL);
        if (length >= 0)
            return length;
        /* A peer that left packets unread shows as one reset, in front of its last words. */
        if (errno != ECONNRESET &&
            (errno != EAGAIN || await(socket, &socket->readers, true, deadline_ms) < 0))
            break;
    }
    return -1;
}
