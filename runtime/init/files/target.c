#include "runtime/init/files/target.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/clock.h"

#define LINKS_MAX 40
#define LOCK_FIRST_RETRY_US 250
#define LOCK_LAST_RETRY_US 32000

static size_t name_start(const struct buf *path)
{
    const char *slash = strrchr(buf_string(path), '/');
    return slash ? (size_t)(slash + 1 - buf_string(path)) : 0;
}

/* Follows the last part for as long as it is a link, even to a name that is not there yet. */
static int follow_links(struct buf *path)
{
    for (int count = 0; count < LINKS_MAX; count++) {
        char link[PATH_MAX];
        ssize_t length = readlink(buf_string(path), link, sizeof(link));
        if (length <= 0)
            return 0;
        buf_truncate(path, link[0] == '/' ? 0 : name_start(path));
        buf_append(path, link, (size_t)length);
    }
    errno = ELOOP;
    return -1;
}

/* Unlike folder_make_path(), it stops at the first refusal, whose reason the caller needs. */
static int make_folders(const char *folder)
{
    OWNED char *path = strdup(folder);
    if (!path)
        return -1;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0777) < 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return 0;
}

/* `folder` ends with a slash. */
static int open_folder(const char *folder, bool create)
{
    if (create && access(folder, F_OK) < 0 && errno == ENOENT && make_folders(folder) < 0)
        return -1;
    return open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/*
 * Models send several edits of one file at once, and each must see the one before. The lock is for
 * the folder because the file gets replaced. It is the name of an abstract socket, which ends with
 * its holder as flock() does, but which none of the sandbox's programs has a reason to hold.
 */
static int lock_folder(struct target *target, int64_t deadline_ms, struct err *err)
{
    struct stat folder;
    target->lock_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (target->lock_fd < 0 || fstat(target->folder_fd, &folder) < 0)
        return path_explain(target->path, "lock", errno, err);

    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "paddock-folder-%" PRIx64 "-%" PRIx64,
             (uint64_t)folder.st_dev, (uint64_t)folder.st_ino);
    for (useconds_t delay_us = LOCK_FIRST_RETRY_US;;
         delay_us = MIN(2 * delay_us, LOCK_LAST_RETRY_US)) {
        if (bind(target->lock_fd, (struct sockaddr *)&name, sizeof(name)) == 0)
            return 0;
        if (errno != EADDRINUSE)
            return path_explain(target->path, "lock", errno, err);
        if (clock_monotonic_ms() >= deadline_ms)
            break;
        usleep(delay_us);
    }
    return err_set_retry(
        err, ERR_UNAVAILABLE, 1,
        "Other changes in the folder of %s are still under way, so it is unchanged. Try again.",
        path_show(target->path).text);
}

static int check_file(struct target *target, bool create, struct err *err)
{
    int flags = target->replaces_link ? AT_SYMLINK_NOFOLLOW : 0;
    target->exists = fstatat(target->folder_fd, target->name, &target->status, flags) == 0;
    if (target->exists && S_ISLNK(target->status.st_mode)) {
        target->exists = false;
        return 0;
    }
    if (!target->exists)
        return errno == ENOENT && create ? 0 : path_explain(target->path, "write", errno, err);
    if (!S_ISREG(target->status.st_mode))
        return path_explain_type(target->path, target->status.st_mode, err);

    /* A rename would get past a read-only mode. Opening would make an overlay copy the file. */
    if (faccessat(target->folder_fd, target->name, W_OK, AT_EACCESS) < 0)
        return path_explain(target->path, "write", errno, err);
    return 0;
}

int target_open(struct target *target, const char *path, bool create, int64_t deadline_ms,
                struct err *err)
{
    /* The kernel goes first: it alone can follow links such as /dev/stdout. */
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && (errno != ENOENT || !create))
        return path_explain(path, "write", errno, err);
    if (exists && !S_ISREG(status.st_mode))
        return path_explain_type(path, status.st_mode, err);

    OWNED_BUF resolved = {0};
    buf_append_string(&resolved, path);
    if (follow_links(&resolved) < 0)
        return path_explain(path, "write", errno, err);
    if (resolved.failed)
        return err_no_memory(err);

    size_t start = name_start(&resolved);
    const char *name = buf_string(&resolved) + start;
    if (name[0] == '\0' || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s names a folder. Add a file name; missing folders are made with it.",
                       path_show(path).text);
    if (strlen(name) > NAME_MAX)
        return path_explain(path, "write", ENAMETOOLONG, err);
    target->path = path;
    memcpy(target->name, name, strlen(name) + 1);

    buf_truncate(&resolved, start);
    target->folder_fd = open_folder(start > 0 ? buf_string(&resolved) : "./", create);
    if (target->folder_fd < 0)
        return path_explain(path, "write", errno, err);
    if (lock_folder(target, deadline_ms, err) < 0)
        return -1;
    return check_file(target, create, err);
}

int target_open_in(struct target *target, const char *folder, const char *name, const char *path,
                   int64_t deadline_ms, struct err *err)
{
    target->path = path;
    target->replaces_link = true;
    snprintf(target->name, sizeof(target->name), "%s", name);
    if (target_open_folder(folder, &target->folder_fd, err) < 0)
        return -1;
    return target_lock(target, deadline_ms, err);
}

int target_open_folder(const char *path, int *out_fd, struct err *err)
{
    OWNED_BUF folder = {0};
    buf_printf(&folder, "%s/", path);
    if (folder.failed)
        return err_no_memory(err);
    *out_fd = open_folder(buf_string(&folder), true);
    return *out_fd < 0 ? path_explain(path, "write", errno, err) : 0;
}

void target_unlock(struct target *target)
{
    fd_close(&target->lock_fd);
}

int target_lock(struct target *target, int64_t deadline_ms, struct err *err)
{
    return lock_folder(target, deadline_ms, err) < 0 ? -1 : check_file(target, true, err);
}

void target_close(struct target *target)
{
    fd_close(&target->lock_fd);
    fd_close(&target->folder_fd);
}
