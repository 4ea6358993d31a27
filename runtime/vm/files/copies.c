#include "runtime/vm/files/copies.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#define COPY_BYTES (256 * KIB)

int times_restore(int fd, const char *text, const struct statx *status)
{
    struct timespec times[] = {{status->stx_atime.tv_sec, status->stx_atime.tv_nsec},
                               {status->stx_mtime.tv_sec, status->stx_mtime.tv_nsec}};
    return checked(text[0] ? utimensat(fd, text, times, AT_SYMLINK_NOFOLLOW) : futimens(fd, times));
}

int status_restore(int fd, const struct statx *status)
{
    if (ftruncate(fd, (off_t)status->stx_size) < 0)
        return -errno;
    /* An owner that the namespace lacks can't be given, and root mustn't stand in for it. */
    mode_t mode = status->stx_mode & ALLPERMS;
    if (fchown(fd, status->stx_uid, status->stx_gid) < 0) {
        if (errno != EINVAL && errno != EPERM)
            return -errno;
        mode &= ~(S_ISUID | S_ISGID);
    }
    if (fchmod(fd, mode) < 0)
        return -errno;
    return times_restore(fd, "", status);
}

int extent_next(int fd, uint64_t size, struct extent *extent)
{
    off_t start = lseek(fd, (off_t)(extent->offset + extent->length), SEEK_DATA);
    off_t end = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
    if (end < 0)
        return errno == ENXIO ? 0 : -errno;
    if ((uint64_t)start >= size || end <= start)
        return 0;
    *extent = (struct extent){(uint64_t)start, MIN((uint64_t)end, size) - (uint64_t)start};
    return 1;
}

int extent_copy(int from_fd, struct extent from, int to_fd, uint64_t to_offset)
{
    OWNED uint8_t *bytes = malloc(COPY_BYTES);
    if (!bytes)
        return -ENOMEM;
    for (uint64_t done = 0; done < from.length;) {
        ssize_t length =
            pread(from_fd, bytes, MIN(from.length - done, COPY_BYTES), (off_t)(from.offset + done));
        if (length > 0)
            length = pwrite(to_fd, bytes, (size_t)length, (off_t)(to_offset + done));
        if (length <= 0)
            return length < 0 ? -errno : -EIO;
        done += (uint64_t)length;
    }
    return 0;
}

/* As many as the new place takes. */
static void copy_xattrs(int from_fd, int to_fd)
{
    OWNED char *names = malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
    if (!names)
        return;
    char *value = names + XATTR_LIST_MAX;
    ssize_t length = flistxattr(from_fd, names, XATTR_LIST_MAX);
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
        ssize_t size = fgetxattr(from_fd, names + at, value, XATTR_SIZE_MAX);
        if (size >= 0)
            fsetxattr(to_fd, names + at, value, (size_t)size, 0);
    }
}

int copy_file(int from_fd, int to_fd, bool empty)
{
    struct statx status;
    int result = status_at(from_fd, "", &status);
    if (result < 0)
        return result;
    if (empty)
        status.stx_size = 0;

    struct extent extent = {0};
    while ((result = extent_next(from_fd, status.stx_size, &extent)) > 0) {
        if ((result = extent_copy(from_fd, extent, to_fd, extent.offset)) < 0)
            break;
    }
    if (result < 0 || (result = status_restore(to_fd, &status)) < 0)
        return result;
    copy_xattrs(from_fd, to_fd);
    return 0;
}
