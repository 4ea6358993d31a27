#include "integrations/cli/outlet.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

struct outlet outlet_open(int fd)
{
    struct stat status = {0};
    fstat(fd, &status);
    if (S_ISSOCK(status.st_mode))
        return (struct outlet){fd, OUTLET_SOCKET};
    if (S_ISREG(status.st_mode) || (S_ISCHR(status.st_mode) && !isatty(fd)))
        return (struct outlet){fd, OUTLET_DIRECT};

    /* This fails for a pipe that another user made. */
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    int own_fd = S_ISFIFO(status.st_mode) ? open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (own_fd >= 0)
        return (struct outlet){own_fd, OUTLET_DIRECT};
    return (struct outlet){fd, OUTLET_POLLING};
}

ssize_t outlet_write(const struct outlet *outlet, struct span data)
{
    ssize_t written = 0;
    if (outlet->kind == OUTLET_SOCKET)
        written = send(outlet->fd, data.data, data.length, MSG_DONTWAIT);
    else if (outlet->kind == OUTLET_DIRECT)
        written = write(outlet->fd, data.data, data.length);
    else if (poll(&(struct pollfd){.fd = outlet->fd, .events = POLLOUT}, 1, 0) > 0)
        written = write(outlet->fd, data.data, MIN(data.length, PIPE_BUF));
    return written < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : written;
}
