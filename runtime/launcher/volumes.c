/*
 * The sandbox's tree is hostile but at rest, whereas other sandboxes may be writing to a volume. So
 * no path is ever resolved through a volume: they come last, and none is inside another.
 */
#include "runtime/launcher/volumes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define FILES_NAME "volume"

struct files_path {
    char text[SANDBOX_ID_LENGTH + sizeof("/" FILES_NAME)];
};

/* Relative to the folder of all holders. */
static struct files_path files_path(const struct sandbox_id *holder)
{
    struct files_path path;
    snprintf(path.text, sizeof(path.text), "%s/" FILES_NAME, holder->text);
    return path;
}

bool volumes_are_well_formed(const struct volume_mounts *mounts)
{
    if (mounts->count > VOLUMES_MAX)
        return false;
    for (uint32_t i = 0; i < mounts->count; i++) {
        const struct volume_mount *mount = &mounts->items[i];
        struct sandbox_id parsed;
        if (mount->volume.text[SANDBOX_ID_LENGTH] != '\0' ||
            sandbox_id_parse(mount->volume.text, &parsed) < 0 ||
            !memchr(mount->path, '\0', sizeof(mount->path)) || volume_path_problem(mount->path))
            return false;
        for (uint32_t other = 0; other < i; other++)
            if (volume_paths_overlap(mount->path, mounts->items[other].path))
                return false;
    }
    return true;
}

bool volume_exists(const struct storage *storage, const struct sandbox_id *holder)
{
    return faccessat(storage->sandboxes_fd, files_path(holder).text, F_OK, AT_EACCESS) == 0 ||
           errno != ENOENT;
}

int volume_make(const struct storage *storage, const struct sandbox_id *holder, struct err *err)
{
    /* Its mode must not depend on the umask, nor be reset once a sandbox has chosen one. */
    mode_t old_mask = umask(0);
    int result = mkdirat(storage->sandboxes_fd, files_path(holder).text, 0755);
    umask(old_mask);
    return result < 0 && errno != EEXIST ? err_from_errno(err, "create the volume's folder") : 0;
}

/* One part at a time, following no link, and making those that are missing. */
static int open_mount_point(const char *path, int *out_fd, struct err *err)
{
    OWNED_FD fd = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open the new root");

    for (const char *end = path; *end == '/';) {
        char name[VOLUME_PATH_MAX + 1];
        size_t length = strcspn(end + 1, "/");
        snprintf(name, sizeof(name), "%.*s", (int)length, end + 1);
        end += 1 + length;

        OWNED_FD parent_fd = fd_take(&fd);
        if (mkdirat(parent_fd, name, 0755) == 0 || errno == EEXIST)
            fd = openat(parent_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 && (errno == ENOTDIR || errno == ELOOP))
            return err_set(err, ERR_CONFLICT,
                           "No volume can be at %s, since %.*s is a link or a file there. Choose a "
                           "path through plain folders, or roll back to when it was one.",
                           path, (int)(end - path), path);
        if (fd < 0)
            return err_from_errno(err, "make %s a folder, for a volume", path);
    }
    *out_fd = fd_take(&fd);
    return 0;
}

static int mount_volume(const struct rootfs *rootfs, const struct volume_mount *mount,
                        struct err *err)
{
    OWNED_FD target_fd = -1;
    if (open_mount_point(mount->path, &target_fd, err) < 0)
        return -1;

    struct mount_attr attributes = {.attr_set = MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID};
    if (mount->read_only)
        attributes.attr_set |= MOUNT_ATTR_RDONLY;
    if (!rootfs->launcher->facts.rootless) {
        attributes.attr_set |= MOUNT_ATTR_IDMAP;
        attributes.userns_fd = (uint64_t)rootfs->user_namespace_fd;
    }

    /* By its path, since the storage's descriptor belongs to another mount namespace. */
    char source[PATH_MAX];
    snprintf(source, sizeof(source), "%s/%s", rootfs->launcher->storage->sandboxes_path,
             files_path(&mount->volume).text);
    OWNED_FD fd =
        open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW);
    if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) < 0 ||
        move_mount(fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return err_from_errno(err, "mount a volume on %s", mount->path);
    return 0;
}

int volumes_mount(const struct rootfs *rootfs, struct err *err)
{
    for (uint32_t i = 0; i < rootfs->volumes->count; i++)
        if (mount_volume(rootfs, &rootfs->volumes->items[i], err) < 0)
            return -1;
    return 0;
}
