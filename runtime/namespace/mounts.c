#include "runtime/namespace/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"

int mount_new(const char *type, const char *target, unsigned long flags, const char *options,
              struct err *err)
{
    if (mount(type, target, type, flags, options) < 0)
        return err_from_errno(err, "mount %s on %s", type, target);
    return 0;
}

int mount_bind(const char *source, const char *target, unsigned tree_flags,
               struct mount_attr attributes, struct err *err)
{
    OWNED_FD fd = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | tree_flags);
    if (fd < 0 ||
        mount_setattr(fd, "", AT_EMPTY_PATH | tree_flags, &attributes, sizeof(attributes)) < 0 ||
        move_mount(fd, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return err_from_errno(err, "mount %s on %s", source, target);
    return 0;
}

int mount_point_make(const char *path, struct err *err)
{
    struct stat info;
    if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return 0;
    if ((unlink(path) < 0 && errno != ENOENT) || mkdir(path, 0755) < 0)
        return err_from_errno(err, "make %s a folder", path);
    return 0;
}
