/* Turns a plan into folders and files. */
#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/image/plan.h"
#include "runtime/image/scrub.h"

#define COPY_MAX_BYTES (256 * MIB)

/* These return -1 with errno set. */

/* The image holds links copied from the host. Writing through one would write to the host. */
static int open_beneath(int dir_fd, const char *path, int flags)
{
    return fd_open_resolved(dir_fd, path, flags, 0, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

static int write_folder(int dir_fd, const char *name, mode_t mode)
{
    return mkdirat(dir_fd, name, 0700) < 0 ? -1 : fchmodat(dir_fd, name, mode, 0);
}

/* Rootless, the account has no id on the disk that we could give it to, so it is open like /tmp. */
static int write_home(int dir_fd, const char *name, mode_t mode, bool rootless)
{
    if (write_folder(dir_fd, name, mode) < 0)
        return -1;
    if (!rootless && fchownat(dir_fd, name, PLAN_USER_ID, PLAN_USER_ID, 0) == 0)
        return 0;
    return fchmodat(dir_fd, name, 01777, 0);
}

static int write_file(int dir_fd, const char *name, mode_t mode, struct span content)
{
    OWNED_FD fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 || fd_write_all(fd, content) < 0 ? -1 : fchmod(fd, mode);
}

static int write_copy(int dir_fd, const char *name, const struct plan_entry *entry, int host_fd)
{
    struct stat status;
    OWNED_FD fd = open_beneath(host_fd, entry->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT ? 0 : -1;
    /* Packages may be changing. If so, the next refresh sees it and builds again. */
    if (!S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH))
        return 0;

    OWNED_BUF original = {0};
    OWNED_BUF copy = {0};
    if (fd_read_all(fd, COPY_MAX_BYTES, &original) < 0)
        return -1;
    scrub_urls(&copy, buf_span(&original));
    errno = ENOMEM;
    return copy.failed ? -1 : write_file(dir_fd, name, entry->mode, buf_span(&copy));
}

static int write_entry(const struct plan_entry *entry, int layer_fd, int host_fd, bool rootless)
{
    const char *name = basename(entry->path);
    OWNED char *parent = strndup(entry->path, (size_t)(name - entry->path));
    OWNED_FD dir_fd = parent ? open_beneath(layer_fd, *parent ? parent : ".", O_PATH) : -1;
    if (dir_fd < 0)
        return -1;

    switch (entry->kind) {
    case PLAN_FOLDER:
        return write_folder(dir_fd, name, entry->mode);
    case PLAN_HOME:
        return write_home(dir_fd, name, entry->mode, rootless);
    case PLAN_FILE:
        return write_file(dir_fd, name, entry->mode, entry->data);
    case PLAN_COPY:
        return write_copy(dir_fd, name, entry, host_fd);
    case PLAN_LINK:
        return symlinkat((const char *)entry->data.data, dir_fd, name);
    case PLAN_WHITEOUT:
        return mknodat(dir_fd, name, S_IFCHR, makedev(0, 0));
    }
    errno = EINVAL;
    return -1;
}

int plan_write(const struct plan *plan, int host_fd, bool rootless, int image_fd, struct err *err)
{
    if (write_folder(image_fd, "root", 0755) < 0 || write_folder(image_fd, "usr", 0755) < 0)
        return err_from_errno(err, "create the layers");
    OWNED_FD root_fd = open_beneath(image_fd, "root", O_PATH);
    if (root_fd < 0)
        return err_from_errno(err, "open the root layer");

    for (size_t i = 0; i < plan->count; i++) {
        const struct plan_entry *entry = &plan->entries[i];
        bool in_usr = span_starts_with(span_of_string(entry->path), "usr/");
        if (write_entry(entry, in_usr ? image_fd : root_fd, host_fd, rootless) == 0)
            continue;
        if (entry->kind == PLAN_WHITEOUT && errno == EPERM)
            return err_set(err, ERR_UNSUPPORTED,
                           "/%s can't be hidden, since whiteouts are refused in the state folder. "
                           "If that is on an overlay, as in a container, move it to a volume.",
                           entry->path);
        return err_from_errno(err, "write /%s", entry->path);
    }
    return 0;
}
