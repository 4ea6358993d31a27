#include "runtime/base/unix_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/fd.h"

/* An address holds only 107 bytes, and there is no bindat(). */
static struct sockaddr_un address_at(int dir_fd, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir_fd, name);
    return address;
}

int unix_socket_bind(int dir_fd, const char *name, mode_t mode, int *out_fd, struct err *err)
{
    struct sockaddr_un address = address_at(dir_fd, name);
    unlinkat(dir_fd, name, 0);
    OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        fchmodat(dir_fd, name, mode, 0) < 0)
        return err_from_errno(err, "create the socket %s", name);
    *out_fd = fd_take(&fd);
    return 0;
}

int unix_socket_connect(int dir_fd, const char *name, int flags, int *out_fd, struct err *err)
{
    struct sockaddr_un address = address_at(dir_fd, name);
    OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
        return err_from_errno(err, "connect to %s", name);
    *out_fd = fd_take(&fd);
    return 0;
}
