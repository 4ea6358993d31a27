#include "runtime/storage/tree_file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/buf.h"

#define COMPARE_BYTES (64 * KIB)

/* Where the next data is, or `size` if there is none before that. */
static off_t next_data(int fd, off_t offset, off_t size)
{
    off_t found = lseek(fd, offset, SEEK_DATA);
    return found < 0 && errno == ENXIO ? size : MIN(found, size);
}

static int copy_data(int from_fd, int to_fd, off_t size)
{
    for (off_t offset = 0; offset < size;) {
        offset = next_data(from_fd, offset, size);
        if (offset < 0 || offset == size)
            return offset < 0 ? -1 : 0;
        off_t end = lseek(from_fd, offset, SEEK_HOLE);
        if (end < 0)
            return errno == ENXIO ? 0 : -1;

        end = MIN(MAX(end, offset + 1), size);
        for (off_t to_offset = offset; offset < end;) {
            ssize_t length =
                copy_file_range(from_fd, &offset, to_fd, &to_offset, (size_t)(end - offset), 0);
            if (length <= 0) /* 0: it has shrunk */
                return (int)length;
        }
    }
    return 0;
}

int tree_file_copy_content(int from_fd, int to_fd, off_t size)
{
    if (size == 0)
        return 0;
    if (ioctl(to_fd, FICLONE, from_fd) < 0 && copy_data(from_fd, to_fd, size) < 0)
        return -1;
    /* It may end in a hole. */
    return lseek(to_fd, 0, SEEK_END) == size ? 0 : ftruncate(to_fd, size);
}

/* Before Linux 6.13, no call for extended attributes takes a folder and a name. */

static ssize_t list_xattrs(struct tree_file file, char *out, size_t size)
{
    if (!file.name)
        return flistxattr(file.fd, out, size);
    return fchdir(file.fd) < 0 ? -1 : llistxattr(file.name, out, size);
}

static ssize_t get_xattr(struct tree_file file, const char *key, void *out, size_t size)
{
    if (!file.name)
        return fgetxattr(file.fd, key, out, size);
    return fchdir(file.fd) < 0 ? -1 : lgetxattr(file.name, key, out, size);
}

static int set_xattr(struct tree_file file, const char *key, const void *value, size_t size)
{
    if (!file.name)
        return fsetxattr(file.fd, key, value, size, 0);
    return fchdir(file.fd) < 0 ? -1 : lsetxattr(file.name, key, value, size, 0);
}

/* The host's security module labels new files itself, and may let nobody else do it. */
static bool is_host_label(const char *key)
{
    return span_starts_with(span_of_string(key), "security.") &&
           strcmp(key, "security.capability") != 0;
}

static int copy_xattrs(struct tree_file from, struct tree_file to)
{
    /* The kernel allocates as much as it is offered, and most files have none. */
    ssize_t length = list_xattrs(from, NULL, 0);
    char keys[XATTR_LIST_MAX];
    if (length > 0)
        length = list_xattrs(from, keys, sizeof(keys));
    if (length < 0)
        return errno == ENOTSUP ? 0 : -1;

    for (const char *key = keys; key < keys + length; key += strlen(key) + 1) {
        char value[XATTR_SIZE_MAX];
        ssize_t size = get_xattr(from, key, value, sizeof(value));
        if (size < 0 && errno == ENODATA)
            continue;
        if (size < 0)
            return -1;
        if (set_xattr(to, key, value, (size_t)size) < 0 &&
            !(is_host_label(key) && (errno == EPERM || errno == EACCES || errno == ENOTSUP)))
            return -1;
    }
    return 0;
}

int tree_file_copy_attributes(struct tree_file from, struct tree_file to, const struct stat *status)
{
    /* The owner comes first, since a change of it clears capabilities and set-id bits. */
    if (fchownat(to.fd, to.name ? to.name : "", status->st_uid, status->st_gid,
                 AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0 ||
        copy_xattrs(from, to) < 0)
        return -1;

    mode_t mode = status->st_mode & ALLPERMS;
    const struct timespec times[] = {status->st_atim, status->st_mtim};
    if (!to.name)
        return fchmod(to.fd, mode) < 0 ? -1 : futimens(to.fd, times);
    if (!S_ISLNK(status->st_mode) && fchmodat(to.fd, to.name, mode, 0) < 0)
        return -1;
    return utimensat(to.fd, to.name, times, AT_SYMLINK_NOFOLLOW);
}

bool tree_file_has_same_content(int a_fd, int b_fd, off_t size)
{
    for (off_t offset = 0; offset < size; offset += (off_t)COMPARE_BYTES) {
        off_t a_data = next_data(a_fd, offset, size);
        off_t b_data = next_data(b_fd, offset, size);
        offset = MIN(a_data, b_data);
        if (offset < 0)
            return false;

        char a[COMPARE_BYTES];
        char b[COMPARE_BYTES];
        size_t length = MIN((size_t)(size - offset), COMPARE_BYTES);
        if (pread(a_fd, a, length, offset) != (ssize_t)length ||
            pread(b_fd, b, length, offset) != (ssize_t)length || memcmp(a, b, length) != 0)
            return false;
    }
    return true;
}

bool tree_file_may_change_unseen(int fd)
{
    /* On tmpfs, a write through a mapping need not set any time. */
    struct statfs filesystem;
    if (fstatfs(fd, &filesystem) < 0 || filesystem.f_type == TMPFS_MAGIC)
        return true;

    /* A read lease is refused while anyone has the file open, or mapped, for writing. */
    signal(SIGIO, SIG_IGN);
    return fcntl(fd, F_SETLEASE, F_RDLCK) < 0 || fcntl(fd, F_SETLEASE, F_UNLCK) < 0;
}
