#include "mcp-server/edge/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "mcp-server/edge/connection.h"
#include "mcp-server/edge/seats.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"

#define ACCEPTS_PER_TURN (SEATS_SPARE / 4)
#define RETRY_MS 100
#define COMPLAINT_INTERVAL_MS 60000

struct listener {
    struct socket *socket;
    const struct site *site;
    struct listener *next;
};

static struct listener *listeners;

static const struct {
    int level;
    int name;
    int value;
} options[] = {
    {IPPROTO_TCP, TCP_NODELAY, 1},
    /* Else the kernel takes megabytes for a client that doesn't read, and hides its progress. */
    {IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 * KIB},
    /* A quiet connection whose peer has vanished ends within two minutes. */
    {SOL_SOCKET, SO_KEEPALIVE, 1},
    {IPPROTO_TCP, TCP_KEEPIDLE, 60},
    {IPPROTO_TCP, TCP_KEEPINTVL, 15},
    {IPPROTO_TCP, TCP_KEEPCNT, 4},
};

int listener_port(int fd, uint16_t *out_port, struct err *err)
{
    struct sockaddr_storage name;
    struct address address;
    if (getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof(name)}) < 0)
        return err_from_errno(err, "find the listener's port");
    if (address_from_socket((struct sockaddr *)&name, &address, out_port) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The listener is no TCP socket.");
    return 0;
}

static int accept_one(struct listener *listener, struct err *err)
{
    struct sockaddr_storage name;
    int fd = accept4(socket_fd(listener->socket), (struct sockaddr *)&name,
                     &(socklen_t){sizeof(name)}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == ECONNABORTED || errno == EINTR))
        return 0;
    if (fd < 0 && errno == EAGAIN && socket_await_readable(listener->socket, FIBER_FOREVER) == 0)
        return 0;
    if (fd < 0)
        return err_from_errno(err, "accept a client");

    struct address peer = {0};
    address_from_socket((struct sockaddr *)&name, &peer, NULL);
    return connection_start(fd, &peer, listener->site, err);
}

static void accept_all(void *context)
{
    struct listener *listener = context;
    int64_t quiet_until_ms = 0;
    for (unsigned count = 1;; count++) {
        struct err err;
        if (accept_one(listener, &err) < 0) {
            if (socket_is_aborted(listener->socket))
                break;
            if (clock_monotonic_ms() >= quiet_until_ms) {
                log_line("%s", err.message);
                quiet_until_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
            }
            fiber_sleep(RETRY_MS);
        } else if (count % ACCEPTS_PER_TURN == 0) {
            fiber_sleep(0);
        }
    }
    socket_close(&listener->socket);
}

int listener_open(int fd, const struct site *site, struct err *err)
{
    OWNED_SOCKET *socket = NULL;
    if (socket_new(fd, &socket, err) < 0)
        return -1;
    if (fd_set_nonblocking(fd) < 0)
        return err_from_errno(err, "set up the listener");
    /* Connections inherit these. */
    for (size_t i = 0; i < ARRAY_LENGTH(options); i++)
        if (setsockopt(fd, options[i].level, options[i].name, &options[i].value, sizeof(int)) < 0)
            return err_from_errno(err, "set up the listener");

    OWNED struct listener *listener = malloc(sizeof(*listener));
    if (!listener)
        return err_no_memory(err);
    if (fiber_start(accept_all, listener, NULL, err) < 0)
        return -1;
    *listener = (struct listener){TAKE(socket), site, listeners};
    listeners = TAKE(listener);
    return 0;
}

void listener_close_all(void)
{
    for (struct listener *listener = listeners; listener; listener = listener->next)
        if (listener->socket)
            socket_abort(listener->socket);
}
