#include "runtime/storage/subvolume.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/btrfs_tree.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "runtime/base/fd.h"
#include "runtime/storage/tree.h"

int subvolume_open(int dir_fd, const char *name, struct subvolume *out, struct err *err)
{
    struct stat status;
    struct btrfs_ioctl_get_subvol_info_args info = {0};
    OWNED_FD fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "there is no subvolume %s", name);
    if (fd < 0 || fstat(fd, &status) < 0 || ioctl(fd, BTRFS_IOC_GET_SUBVOL_INFO, &info) < 0)
        return err_from_errno(err, "open the subvolume %s", name);

    /* A restore from a backup gives plain folders. The info would be that of the one around. */
    if (status.st_ino != BTRFS_FIRST_FREE_OBJECTID)
        return err_set(err, ERR_CONFLICT, "%s is not a btrfs subvolume, so it has no quota", name);
    *out = (struct subvolume){fd_take(&fd), info};
    return 0;
}

int subvolume_refresh(struct subvolume *subvolume, struct err *err)
{
    if (ioctl(subvolume->fd, BTRFS_IOC_GET_SUBVOL_INFO, &subvolume->info) < 0)
        return err_from_errno(err, "read the state of a subvolume");
    return 0;
}

void subvolume_close(struct subvolume *subvolume)
{
    fd_close(&subvolume->fd);
}

bool subvolume_is_snapshot_of(const struct subvolume *child, const struct subvolume *parent)
{
    return memcmp(child->info.parent_uuid, parent->info.uuid, sizeof(parent->info.uuid)) == 0;
}

static int make(unsigned long request, struct btrfs_ioctl_vol_args_v2 *arguments, int dir_fd,
                const char *name, uint64_t qgroup, struct err *err)
{
    OWNED struct btrfs_qgroup_inherit *inherit = calloc(1, sizeof(*inherit) + sizeof(qgroup));
    if (!inherit)
        return err_no_memory(err);
    if (qgroup != SUBVOLUME_NO_QGROUP) {
        inherit->num_qgroups = 1;
        inherit->qgroups[0] = qgroup;
        arguments->flags |= BTRFS_SUBVOL_QGROUP_INHERIT;
        arguments->size = sizeof(*inherit) + sizeof(qgroup);
        arguments->qgroup_inherit = inherit;
    }
    snprintf(arguments->name, sizeof(arguments->name), "%s", name);
    if (ioctl(dir_fd, request, arguments) < 0)
        return err_from_errno(err, "create the subvolume %s", name);
    return 0;
}

int subvolume_create(int dir_fd, const char *name, uint64_t qgroup, struct err *err)
{
    struct btrfs_ioctl_vol_args_v2 arguments = {0};
    mode_t mask = umask(077); /* the call takes no mode */
    int result = make(BTRFS_IOC_SUBVOL_CREATE_V2, &arguments, dir_fd, name, qgroup, err);
    umask(mask);
    return result;
}

int subvolume_snapshot(const struct subvolume *source, int dir_fd, const char *name,
                       uint64_t qgroup, bool read_only, struct err *err)
{
    struct btrfs_ioctl_vol_args_v2 arguments = {.fd = source->fd,
                                                .flags = read_only ? BTRFS_SUBVOL_RDONLY : 0};
    return make(BTRFS_IOC_SNAP_CREATE_V2, &arguments, dir_fd, name, qgroup, err);
}

int subvolume_remove(int dir_fd, const char *name, struct err *err)
{
    struct btrfs_ioctl_vol_args arguments = {0};
    snprintf(arguments.name, sizeof(arguments.name), "%s", name);
    if (ioctl(dir_fd, BTRFS_IOC_SNAP_DESTROY, &arguments) == 0 || errno == ENOENT)
        return 0;
    if (errno == EINVAL)
        return tree_remove(dir_fd, name, err);
    return err_from_errno(err, "remove the subvolume %s", name);
}

/*
 * A removed subvolume has its root item until all of it has been freed. It loses its back reference
 * at once, whereas the item's count of references is only written with the next commit.
 */
int subvolume_state(int fs_fd, uint64_t id, enum subvolume_state *out_state, struct err *err)
{
    struct btrfs_ioctl_search_args search = {
        .key.tree_id = BTRFS_ROOT_TREE_OBJECTID,
        .key.min_objectid = id,
        .key.max_objectid = id,
        .key.min_type = BTRFS_ROOT_ITEM_KEY,
        .key.max_type = BTRFS_ROOT_BACKREF_KEY,
        .key.max_offset = UINT64_MAX,
        .key.max_transid = UINT64_MAX,
        .key.nr_items = 2,
    };
    if (ioctl(fs_fd, BTRFS_IOC_TREE_SEARCH, &search) < 0)
        return err_from_errno(err, "look for subvolume %" PRIu64, id);

    *out_state = search.key.nr_items == 0   ? SUBVOLUME_FREED
                 : search.key.nr_items == 1 ? SUBVOLUME_REMOVED
                                            : SUBVOLUME_PRESENT;
    return 0;
}

/*
 * START_SYNC hands the commit to the transaction thread, which then wakes the cleaner. It does
 * nothing unless a transaction is open, so one is opened by touching the folder.
 */
int subvolume_commit(int fs_fd, struct err *err)
{
    uint64_t transaction = 0;
    futimens(fs_fd, NULL);
    if (ioctl(fs_fd, BTRFS_IOC_START_SYNC, &transaction) < 0 ||
        ioctl(fs_fd, BTRFS_IOC_WAIT_SYNC, &transaction) < 0)
        return err_from_errno(err, "commit the filesystem");
    return 0;
}
