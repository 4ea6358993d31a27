#include "integrations/cli/daemon_log.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/launch.h"
#include "runtime/base/fd.h"

#define LOG_MAX_BYTES ((off_t)MIB)
#define TAIL_MAX_BYTES 1200
#define LOG_FLAGS (O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC)

int daemon_log_open(const struct paths *paths, int *out_fd, struct err *err)
{
    /* Other users pass through root's PADDOCK_HOME on their way to the socket. */
    OWNED_FD state_fd = -1;
    mode_t mask = umask(022);
    int result = launch_make_state(paths, &state_fd, err);
    umask(mask);
    if (result < 0)
        return -1;

    int fd = openat(state_fd, PATHS_LOG_NAME, LOG_FLAGS | O_CREAT, 0600);
    if (fd < 0)
        return err_from_errno(err, "open %s/%s", paths->state, PATHS_LOG_NAME);
    *out_fd = fd;
    return 0;
}

/* The whole lines among the last `max_bytes` that come after `start`. */
static void read_last_lines(int fd, off_t start, off_t max_bytes, struct buf *out)
{
    off_t from = MAX(start, lseek(fd, 0, SEEK_END) - max_bytes);
    uint8_t *room = buf_reserve(out, (size_t)max_bytes);
    ssize_t length = room ? pread(fd, room, (size_t)max_bytes, from) : -1;
    if (length <= 0)
        return;

    const uint8_t *newline = from > start ? memchr(room, '\n', (size_t)length - 1) : NULL;
    size_t cut = newline ? (size_t)(newline + 1 - room) : 0;
    memmove(room, room + cut, (size_t)length - cut);
    buf_commit(out, (size_t)length - cut);
}

static bool is_too_long(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_size > LOG_MAX_BYTES;
}

/* It is emptied rather than renamed, because a daemon that runs goes on writing to it. */
void daemon_log_trim(const struct paths *paths)
{
    OWNED_FD state_fd = open(paths->state, O_PATH | O_DIRECTORY | O_CLOEXEC);
    OWNED_FD fd = state_fd < 0 ? -1 : openat(state_fd, PATHS_LOG_NAME, LOG_FLAGS);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || !is_too_long(fd))
        return;

    struct err ignored;
    OWNED_BUF newest = {0};
    read_last_lines(fd, 0, LOG_MAX_BYTES, &newest);
    if (ftruncate(fd, 0) == 0)
        file_replace_at(state_fd, PATHS_LOG_NAME ".old", buf_span(&newest), 0600, &ignored);
}

void daemon_log_tail(int log_fd, off_t start, struct buf *out)
{
    read_last_lines(log_fd, start, TAIL_MAX_BYTES, out);
    if (out->length > 0 && out->data[out->length - 1] == '\n')
        buf_truncate(out, out->length - 1);
}
