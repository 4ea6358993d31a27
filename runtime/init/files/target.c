#include "runtime/init/files/target.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "runtime/base/clock.h"

#define LINKS_MAX 40
#define LOCK_WAIT_MS 5000
#define LOCK_RETRY_US 500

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

    /* A lock needs more than O_PATH, but a folder may allow writing and not listing. */
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 && errno == EACCES ? open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC) : fd;
}

/*
 * Models send several edits of one file at once, and each must see the one before. The lock is on
 * the folder because the file gets replaced. A program that holds it for good only delays us.
 */
static void lock_folder(int folder_fd)
{
    int64_t deadline_ms = clock_monotonic_ms() + LOCK_WAIT_MS;
    while (flock(folder_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
           clock_monotonic_ms() < deadline_ms)
        usleep(LOCK_RETRY_US);
}

static int check_file(struct target *target, bool create, struct err *err)
{
    target->exists = fstatat(target->folder_fd, target->name, &target->status, 0) == 0;
    if (!target->exists)
        return errno == ENOENT && create ? 0 : path_explain(target->path, "write", errno, err);
    if (!S_ISREG(target->status.st_mode))
        return path_explain_type(target->path, target->status.st_mode, err);

    /* A rename would get past a read-only mode. Opening would make an overlay copy the file. */
    if (faccessat(target->folder_fd, target->name, W_OK, AT_EACCESS) < 0)
        return path_explain(target->path, "write", errno, err);
    return 0;
}

int target_open(struct target *target, const char *path, bool create, struct err *err)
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
    lock_folder(target->folder_fd);
    return check_file(target, create, err);
}

void target_close(struct target *target)
{
    fd_close(&target->folder_fd);
}
