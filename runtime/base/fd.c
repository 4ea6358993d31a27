#include "runtime/base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define READ_CHUNK_BYTES (16 * KIB)

void fd_close(int *fd)
{
    if (*fd < 0)
        return;
    int errnum = errno;
    close(fd_take(fd));
    errno = errnum;
}

/* An inherited descriptor may be non-blocking, and its flags are not ours to change. */
static bool may_retry(int fd, short events)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){.fd = fd, .events = events}, 1, -1) >= 0 || errno == EINTR;
    return errno == EINTR;
}

int fd_if_open(int fd)
{
    return fcntl(fd, F_GETFD) < 0 ? -1 : fd;
}

int fd_write_all(int fd, struct span data)
{
    while (data.length > 0) {
        ssize_t written = write(fd, data.data, data.length);
        if (written >= 0)
            data = span_slice(data, (size_t)written, SIZE_MAX);
        else if (!may_retry(fd, POLLOUT))
            return -1;
    }
    return 0;
}

int fd_read_all(int fd, size_t max_bytes, struct buf *out)
{
    for (size_t total = 0; total <= max_bytes;) {
        size_t wanted = MAX(READ_CHUNK_BYTES, total / 4);
        uint8_t *room = buf_reserve(out, wanted);
        if (!room) {
            errno = ENOMEM;
            return -1;
        }

        ssize_t got = read(fd, room, wanted);
        if (got == 0)
            return 0;
        if (got < 0 && !may_retry(fd, POLLIN))
            return -1;
        if (got > 0) {
            buf_commit(out, (size_t)got);
            total += (size_t)got;
        }
    }
    errno = EFBIG;
    return -1;
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 ? -1 : fcntl(fd, F_SETFL, flags | O_NONBLOCK);
}

int fd_open_resolved(int dir_fd, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC), .mode = mode, .resolve = resolve};
    return (int)syscall(SYS_openat2, dir_fd, path, &how, sizeof(how));
}

void fd_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

int fd_arrange(const int *fds, size_t count)
{
    int moved[FD_ARRANGE_MAX];
    if (count > FD_ARRANGE_MAX) {
        errno = EINVAL;
        return -1;
    }

    /* First out of the way, since a source may sit on another's target. */
    for (size_t i = 0; i < count; i++) {
        moved[i] = fds[i] < 0 ? -1 : fcntl(fds[i], F_DUPFD_CLOEXEC, (int)count);
        if (fds[i] >= 0 && moved[i] < 0)
            return -1;
    }
    for (size_t i = 0; i < count; i++) {
        if (moved[i] < 0)
            close((int)i);
        else if (dup2(moved[i], (int)i) < 0)
            return -1;
    }
    return close_range((unsigned)count, UINT_MAX, 0);
}

union passed_fds {
    struct cmsghdr header;
    char space[CMSG_SPACE(FD_PASS_MAX * sizeof(int))];
};

int fd_send(int socket_fd, struct span data, const int *fds, size_t fd_count)
{
    union passed_fds control = {.space = {0}};
    struct iovec part = {(void *)data.data, data.length};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (fd_count > FD_PASS_MAX) {
        errno = EINVAL;
        return -1;
    }

    if (fd_count > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        memcpy(control.space + CMSG_LEN(0), fds, fd_count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &message, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

ssize_t fd_receive(int socket_fd, void *out, size_t size, int *out_fds, size_t fd_count)
{
    union passed_fds control;
    struct iovec part = {out, size};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    for (size_t i = 0; i < fd_count; i++)
        out_fds[i] = -1;

    ssize_t length = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC));
    if (length < 0)
        return -1;

    int fds[FD_PASS_MAX];
    size_t count = 0;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds, control.space + CMSG_LEN(0), count * sizeof(int));
    }

    bool fits = count <= fd_count && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
    for (size_t i = 0; i < count; i++) {
        if (fits)
            out_fds[i] = fds[i];
        else
            close(fds[i]);
    }
    if (!fits)
        errno = (message.msg_flags & MSG_CTRUNC) && count < FD_PASS_MAX ? EMFILE : EMSGSIZE;
    return fits ? length : -1;
}

int file_read_at(int dir_fd, const char *name, size_t max_bytes, struct buf *out, struct err *err)
{
    OWNED_FD fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0 || fd_read_all(fd, max_bytes, out) < 0)
        return err_from_errno(err, "read %s", name);
    return 0;
}

int file_printf_at(int dir_fd, const char *name, struct err *err, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof(text))
        return err_set(err, ERR_INTERNAL, "write %s: the value is too long", name);

    OWNED_FD fd = openat(dir_fd, name, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0 || write(fd, text, (size_t)length) < 0)
        return err_from_errno(err, "write \"%s\" to %s", text, name);
    return 0;
}

int file_replace_at(int dir_fd, const char *name, struct span data, mode_t mode, struct err *err)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof(draft), "%s.new", name);
    unlinkat(dir_fd, draft, 0);

    OWNED_FD fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_from_errno(err, "create %s", draft);
    if (fd_write_all(fd, data) < 0 || fchmod(fd, mode) < 0 || fsync(fd) < 0 ||
        renameat(dir_fd, draft, dir_fd, name) < 0) {
        err_from_errno(err, "write %s", name);
        unlinkat(dir_fd, draft, 0);
        return -1;
    }
    return 0;
}

int folder_make_at(int dir_fd, const char *name, mode_t mode, int *out_fd, struct err *err)
{
    if (mkdirat(dir_fd, name, mode) < 0 && errno != EEXIST)
        return err_from_errno(err, "create the folder %s", name);

    int fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open the folder %s", name);
    *out_fd = fd;
    return 0;
}

int folder_make_path(const char *path, mode_t mode, int *out_fd, struct err *err)
{
    OWNED char *parent = strdup(path);
    if (!parent)
        return err_no_memory(err);

    /* Only the last mkdir's failure matters: a parent may exist where we can't write. */
    for (char *slash = strchr(parent, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (slash[1] != '\0')
            mkdir(parent, 0755);
        *slash = '/';
    }
    if (mkdir(path, mode) < 0 && errno != EEXIST)
        return err_from_errno(err, "create the folder %s", path);

    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open the folder %s", path);
    *out_fd = fd;
    return 0;
}

DIR *folder_list(int dir_fd)
{
    OWNED_FD fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing)
        fd_take(&fd);
    return listing;
}

struct dirent *folder_next(DIR *listing)
{
    struct dirent *entry;
    do
        entry = readdir(listing);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry;
}

void folder_list_close(DIR **listing)
{
    if (*listing)
        closedir(TAKE(*listing));
}
