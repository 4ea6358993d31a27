/*
 * The btrfs back end: a subvolume for each sandbox, limited by its qgroup.
 *
 * Nothing here asks for a commit, which would wait for every other sandbox's writes. So a removed
 * subvolume is only unlinked, and the kernel frees it later. Its qgroup has to stay until then, and
 * older kernels leave it for good. An empty file in removed/, named by the subvolume's id, tells
 * tidy which qgroups are ours: on the operator's own filesystem, others may be there.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/btrfs.h>
#include <linux/btrfs_tree.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/storage/backend.h"
#include "runtime/storage/pool.h"
#include "runtime/storage/quota.h"
#include "runtime/storage/tree.h"

#define REMOVED_NAME "removed"

int storage_btrfs_prepare(struct storage_private *self, int root_fd, struct err *err)
{
    if (quota_open(root_fd, &self->qgroups_fd, err) < 0)
        return -1;
    return folder_make_at(root_fd, REMOVED_NAME, 0700, &self->removed_fd, err);
}

/* ERR_NOT_FOUND if the sandbox has no folder, and ERR_CONFLICT if it is a plain one. */
static int find_subvolume(struct storage *storage, const struct sandbox_id *id,
                          uint64_t *out_subvolume, struct err *err)
{
    struct stat status;
    struct btrfs_ioctl_ino_lookup_args lookup = {.objectid = BTRFS_FIRST_FREE_OBJECTID};
    OWNED_FD fd =
        openat(storage->sandboxes_fd, id->text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "%s has no folder", id->text);
    if (fd < 0 || fstat(fd, &status) < 0 || ioctl(fd, BTRFS_IOC_INO_LOOKUP, &lookup) < 0)
        return err_from_errno(err, "find the subvolume of %s", id->text);

    /* A restore from a backup gives plain folders. The id would be that of the one around them. */
    if (status.st_ino != BTRFS_FIRST_FREE_OBJECTID)
        return err_set(err, ERR_CONFLICT, "%s/%s is not a btrfs subvolume, so it has no quota",
                       storage->sandboxes_path, id->text);
    *out_subvolume = lookup.treeid;
    return 0;
}

static int subvolume_call(struct storage *storage, unsigned long request,
                          const struct sandbox_id *id)
{
    struct btrfs_ioctl_vol_args arguments = {0};
    memcpy(arguments.name, id->text, sizeof(id->text));
    return ioctl(storage->sandboxes_fd, request, &arguments);
}

static int btrfs_create(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    mode_t mask = umask(077); /* the call takes no mode */
    int result = subvolume_call(storage, BTRFS_IOC_SUBVOL_CREATE, id);
    umask(mask);
    if (result < 0 && errno != EEXIST)
        return err_from_errno(err, "create the subvolume of %s", id->text);
    return 0;
}

static int btrfs_set_limit(struct storage *storage, const struct sandbox_id *id, uint64_t bytes,
                           struct err *err)
{
    uint64_t subvolume;
    if (find_subvolume(storage, id, &subvolume, err) < 0)
        return -1;
    return quota_set_limit(storage->sandboxes_fd, subvolume, bytes, err);
}

static int btrfs_usage(struct storage *storage, const struct sandbox_id *id, uint64_t *out_bytes,
                       struct err *err)
{
    uint64_t subvolume;
    if (find_subvolume(storage, id, &subvolume, err) < 0)
        return -1;
    return quota_usage(storage_private_of(storage)->qgroups_fd, subvolume, out_bytes, err);
}

static int btrfs_remove(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    uint64_t subvolume;
    if (find_subvolume(storage, id, &subvolume, err) < 0) {
        if (err->code == ERR_CONFLICT)
            return tree_remove(storage->sandboxes_fd, id->text, err);
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    }

    /* On a full filesystem the note may fail, and that is when removing matters most. */
    char note[32];
    snprintf(note, sizeof(note), "%" PRIu64, subvolume);
    mknodat(storage_private_of(storage)->removed_fd, note, S_IFREG | 0600, 0);

    if (subvolume_call(storage, BTRFS_IOC_SNAP_DESTROY, id) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove the subvolume of %s", id->text);

    /* After a remount the id may be given out again, before tidy has removed the qgroup. */
    struct err ignored;
    quota_set_limit(storage->sandboxes_fd, subvolume, STORAGE_NO_LIMIT, &ignored);
    return 0;
}

/* A removed subvolume has its root item until the kernel has freed all of it. */
static int subvolume_is_freed(int fs_fd, uint64_t subvolume, bool *out_freed, struct err *err)
{
    struct btrfs_ioctl_search_args search = {
        .key.tree_id = BTRFS_ROOT_TREE_OBJECTID,
        .key.min_objectid = subvolume,
        .key.max_objectid = subvolume,
        .key.min_type = BTRFS_ROOT_ITEM_KEY,
        .key.max_type = BTRFS_ROOT_ITEM_KEY,
        .key.max_offset = UINT64_MAX,
        .key.max_transid = UINT64_MAX,
        .key.nr_items = 1,
    };
    if (ioctl(fs_fd, BTRFS_IOC_TREE_SEARCH, &search) < 0)
        return err_from_errno(err, "look for subvolume %" PRIu64, subvolume);
    *out_freed = search.key.nr_items == 0;
    return 0;
}

static int sweep_qgroups(int removed_fd, struct err *err)
{
    OWNED_DIR *notes = folder_list(removed_fd);
    if (!notes)
        return err_from_errno(err, "list the removed subvolumes");

    for (const struct dirent *note; (note = folder_next(notes));) {
        uint64_t subvolume;
        bool freed;
        if (text_parse_u64(note->d_name, &subvolume) < 0)
            continue;
        if (subvolume_is_freed(removed_fd, subvolume, &freed, err) < 0)
            return -1;
        if (!freed)
            continue;

        if (quota_destroy(removed_fd, subvolume, err) == 0)
            unlinkat(removed_fd, note->d_name, 0);
        else if (err->errnum != EBUSY)
            return -1;
    }
    return 0;
}

static int btrfs_tidy(struct storage *storage, struct err *err)
{
    const struct storage_private *self = storage_private_of(storage);
    if (sweep_qgroups(self->removed_fd, err) < 0)
        return -1;
    return self->layout == LAYOUT_POOL ? pool_trim(storage->sandboxes_fd, err) : 0;
}

const struct storage_backend storage_btrfs_backend = {
    .kind = STORAGE_BTRFS,
    .enforces_limit = true,
    .create = btrfs_create,
    .set_limit = btrfs_set_limit,
    .usage = btrfs_usage,
    .remove = btrfs_remove,
    .tidy = btrfs_tidy,
};
