#include "runtime/pid1/dial.h"

#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/pid1/ports.h"

/* Returns the socket, or -1 with errno set. */
static int begin(const union ports_address *address)
{
    int family = address->any.sa_family;
    OWNED_FD fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    socklen_t size = family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
    if (fd < 0 || (connect(fd, &address->any, size) < 0 && errno != EINPROGRESS))
        return -1;
    return fd_take(&fd);
}

/* A socket that happens to get the very port that it dials is connected to itself. */
static bool is_connected(int fd)
{
    union ports_address own = {0};
    union ports_address peer = {0};
    return getpeername(fd, &peer.any, &(socklen_t){sizeof(peer)}) == 0 &&
           getsockname(fd, &own.any, &(socklen_t){sizeof(own)}) == 0 &&
           own.v4.sin_port != peer.v4.sin_port;
}

int dial_port(uint16_t port, int *out_fd, struct err *err)
{
    /* On loopback the handshake is nearly always over when connect() returns. */
    const union ports_address usual[] = {
        {.v4 = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}}},
        {.v6 = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0}},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(usual); i++) {
        OWNED_FD fd = begin(&usual[i]);
        if (fd >= 0 && is_connected(fd)) {
            *out_fd = fd_take(&fd);
            return 0;
        }
    }

    /* The kernel's tables are slow to read, but they know of other addresses and of full queues. */
    union ports_address listening;
    if (!ports_find(port, &listening))
        return err_set(err, ERR_NOT_FOUND, "Nothing listens on port %u.", port);
    *out_fd = begin(&listening);
    return *out_fd < 0 ? err_from_errno(err, "connect to port %u", port) : 0;
}
