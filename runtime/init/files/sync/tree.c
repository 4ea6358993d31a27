#include "runtime/init/files/sync/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define READ_BITS (S_IRUSR | S_IRGRP | S_IROTH)
#define RUN_BITS (S_IXUSR | S_IXGRP | S_IXOTH)

bool tree_is_obstacle(int errnum)
{
    static const int obstacles[] = {EACCES, EBUSY,   EEXIST,    EISDIR, ELOOP, ENAMETOOLONG,
                                    ENOENT, ENOTDIR, ENOTEMPTY, EPERM,  EROFS, EXDEV};
    for (size_t i = 0; i < ARRAY_LENGTH(obstacles); i++)
        if (errnum == obstacles[i])
            return true;
    return false;
}

uint64_t tree_stamp(const struct stat *status)
{
    const int64_t fields[] = {(int64_t)status->st_ino, status->st_mode,
                              status->st_size,         status->st_mtim.tv_sec,
                              status->st_mtim.tv_nsec, status->st_ctim.tv_sec,
                              status->st_ctim.tv_nsec};
    struct sync_version version = sync_version_of(SYNC_FILE, span_of(fields, sizeof(fields)));
    uint64_t stamp;
    memcpy(&stamp, &version.hash, sizeof(stamp));
    return stamp ?: 1;
}

const char *tree_name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Best effort: a sandbox may have only one user. */
static void take_owner(int folder_fd, const char *name, const struct stat *model)
{
    if (model->st_uid != geteuid() || model->st_gid != getegid())
        (void)!fchownat(folder_fd, name, model->st_uid, model->st_gid, AT_SYMLINK_NOFOLLOW);
}

static int make_folders(int root_fd, char *folder)
{
    OWNED_FD fd = sync_path_open(root_fd, ".", O_PATH | O_DIRECTORY, 0);
    for (const char *name; fd >= 0 && (name = strsep(&folder, "/"));) {
        struct stat parent;
        OWNED_FD parent_fd = fd_take(&fd);
        fd = sync_path_open(parent_fd, name, O_PATH | O_DIRECTORY, 0);
        if (fd >= 0 || errno != ENOENT)
            continue;
        if (fstat(parent_fd, &parent) < 0 ||
            (mkdirat(parent_fd, name, 0755) < 0 && errno != EEXIST))
            return -1;
        take_owner(parent_fd, name, &parent);
        fd = sync_path_open(parent_fd, name, O_PATH | O_DIRECTORY, 0);
    }
    return fd_take(&fd);
}

static int open_parent(int root_fd, const char *path, bool makes)
{
    char folder[SYNC_PATH_MAX] = ".";
    const char *name = tree_name_of(path);
    if (name > path)
        snprintf(folder, sizeof(folder), "%.*s", (int)(name - path - 1), path);
    int fd = sync_path_open(root_fd, folder, O_PATH | O_DIRECTORY, 0);
    return fd < 0 && errno == ENOENT && makes ? make_folders(root_fd, folder) : fd;
}

int tree_open_parent(int root_fd, const char *path)
{
    return open_parent(root_fd, path, true);
}

int tree_remove(int root_fd, const char *path)
{
    OWNED_FD parent_fd = open_parent(root_fd, path, false);
    if (parent_fd >= 0 &&
        (unlinkat(parent_fd, tree_name_of(path), 0) == 0 ||
         (errno == EISDIR && unlinkat(parent_fd, tree_name_of(path), AT_REMOVEDIR) == 0)))
        return 0;
    return errno == ENOENT ? 0 : -1;
}

int tree_move_in(int from_fd, const char *from_name, int root_fd, const char *path,
                 struct stat *out_status)
{
    const char *name = tree_name_of(path);
    struct stat new;
    struct stat old;
    OWNED_FD parent_fd = tree_open_parent(root_fd, path);
    if (parent_fd < 0 || fstatat(from_fd, from_name, &new, AT_SYMLINK_NOFOLLOW) < 0 ||
        (fstatat(parent_fd, name, &old, AT_SYMLINK_NOFOLLOW) < 0 && fstat(parent_fd, &old) < 0))
        return -1;

    take_owner(from_fd, from_name, &old);
    if (S_ISREG(old.st_mode) && S_ISREG(new.st_mode)) {
        mode_t mode = old.st_mode & ACCESSPERMS & ~RUN_BITS;
        mode |= new.st_mode &S_IXUSR ? S_IXUSR | (mode & READ_BITS) >> 2 : 0;
        if (mode != (new.st_mode &ACCESSPERMS) && fchmodat(from_fd, from_name, mode, 0) < 0)
            return -1;
    }
    if (renameat(from_fd, from_name, parent_fd, name) < 0 &&
        (errno != EISDIR || unlinkat(parent_fd, name, AT_REMOVEDIR) < 0 ||
         renameat(from_fd, from_name, parent_fd, name) < 0))
        return -1;
    if (fstatat(parent_fd, name, out_status, AT_SYMLINK_NOFOLLOW) < 0)
        *out_status = (struct stat){0};
    return 0;
}
