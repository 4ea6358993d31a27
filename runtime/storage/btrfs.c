/*
 * The btrfs back end. A sandbox's folder is a subvolume, and a frozen tree is a read-only snapshot.
 *
 * A snapshot commits the filesystem, and so does reclaiming. Nothing else here does, since a commit
 * waits for other sandboxes. So a removed subvolume is only unlinked, and the kernel frees it
 * later.
 *
 * The kernel charges making, renaming and removing a subvolume to the one around it, which has no
 * limit. That is why all of this works for a holder that is full.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/backend.h"
#include "runtime/storage/btrfs_changes.h"
#include "runtime/storage/btrfs_discard.h"
#include "runtime/storage/btrfs_quota.h"
#include "runtime/storage/btrfs_touched.h"
#include "runtime/storage/pool.h"
#include "runtime/storage/quota.h"
#include "runtime/storage/tree.h"

#define REMOVED_NAME "removed"
/* Among a holder's trees: the folder that a thaw is about to put in place, or has just replaced. */
#define SWAP_NAME "swap"

struct tree_path {
    char text[32]; /* from frozen/ */
};

static struct tree_path path_of(const struct frozen_id *tree)
{
    struct tree_path path;
    snprintf(path.text, sizeof(path.text), "%s/%" PRIu32, tree->holder.text, tree->serial);
    return path;
}

static int open_tree_of(struct storage *storage, const struct frozen_id *tree,
                        struct subvolume *out, struct err *err)
{
    return subvolume_open(storage->frozen_fd, path_of(tree).text, out, err);
}

static int open_trees(struct storage *storage, const struct sandbox_id *holder)
{
    return openat(storage->frozen_fd, holder->text,
                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int storage_btrfs_prepare(struct storage_private *self, int root_fd, struct err *err)
{
    if (quota_open(root_fd, &self->qgroups_fd, err) < 0 ||
        folder_make_at(root_fd, REMOVED_NAME, 0700, &self->removed_fd, err) < 0 ||
        folder_make_at(root_fd, DISCARDED_NAME, 0700, &self->discarded_fd, err) < 0)
        return -1;
    self->storage.freezes_slowly = !quota_is_simple(self->qgroups_fd);

    /* After a remount, a freed subvolume's id may be given out again. Its qgroup must be gone. */
    struct err ignored;
    holder_quota_sweep(&self->storage, &ignored);
    self->sees_changes = changes_are_visible(&self->storage, root_fd);
    return 0;
}

/*
 * Puts a folder that exists under the holder's qgroup, if it isn't: one from a backup, or from
 * before holders had qgroups. A limit of its own passes to the holder.
 */
static int adopt(struct storage *storage, const struct sandbox_id *id, uint64_t *out_qgroup,
                 struct err *err)
{
    int fs_fd = storage->sandboxes_fd;
    uint64_t limit;
    OWNED_SUBVOLUME live = {.fd = -1};
    if (subvolume_open(fs_fd, id->text, &live, err) < 0 ||
        holder_quota_make(storage, id, out_qgroup, err) < 0 ||
        quota_assign(fs_fd, live.info.treeid, *out_qgroup, err) < 0 ||
        quota_read(storage_private_of(storage)->qgroups_fd, live.info.treeid, "max_referenced",
                   &limit, err) < 0)
        return -1;
    if (limit > 0 && (quota_set_limit(fs_fd, *out_qgroup, limit, err) < 0 ||
                      quota_set_limit(fs_fd, live.info.treeid, STORAGE_NO_LIMIT, err) < 0))
        return -1;
    return 0;
}

static int find_qgroup(struct storage *storage, const struct sandbox_id *id, uint64_t *out_qgroup,
                       struct err *err)
{
    if (holder_quota_find(storage, id, out_qgroup, err) == 0)
        return 0;
    return err->code == ERR_NOT_FOUND ? adopt(storage, id, out_qgroup, err) : -1;
}

static bool has_folder(struct storage *storage, const struct sandbox_id *id)
{
    return faccessat(storage->sandboxes_fd, id->text, F_OK, AT_EACCESS) == 0;
}

static int btrfs_create(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    uint64_t qgroup;
    if (has_folder(storage, id))
        return adopt(storage, id, &qgroup, err);
    if (holder_quota_make(storage, id, &qgroup, err) < 0 ||
        (subvolume_create(storage->sandboxes_fd, id->text, qgroup, err) < 0 &&
         err->errnum != EEXIST))
        return -1;
    return 0;
}

static int btrfs_set_limit(struct storage *storage, const struct sandbox_id *id, uint64_t bytes,
                           struct err *err)
{
    uint64_t qgroup;
    if (find_qgroup(storage, id, &qgroup, err) < 0)
        return -1;
    return quota_set_limit(storage->sandboxes_fd, qgroup, bytes, err);
}

static int btrfs_usage(struct storage *storage, const struct sandbox_id *id, uint64_t *out_bytes,
                       struct err *err)
{
    uint64_t qgroup;
    if (find_qgroup(storage, id, &qgroup, err) < 0)
        return -1;
    return quota_usage(storage_private_of(storage)->qgroups_fd, qgroup, out_bytes, err);
}

static int btrfs_measure(struct storage *storage, const struct sandbox_id *id, uint64_t *out_bytes,
                         struct err *err)
{
    return tree_measure(storage->sandboxes_fd, id->text, out_bytes, err);
}

static int remove_trees(int trees_fd, struct err *err)
{
    OWNED_DIR *listing = folder_list(trees_fd);
    if (!listing)
        return err_from_errno(err, "list the frozen trees");
    for (const struct dirent *entry; (entry = folder_next(listing));)
        if (strcmp(entry->d_name, HOLDER_QUOTA_NAME) != 0 &&
            subvolume_remove(trees_fd, entry->d_name, err) < 0)
            return -1;
    return 0;
}

static int btrfs_remove(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    /* The sweep finds a folder's qgroup through the holder's. */
    uint64_t qgroup;
    struct err ignored;
    bool has_qgroup = find_qgroup(storage, id, &qgroup, &ignored) == 0;
    if (discard_move(storage, storage->sandboxes_fd, id->text, err) < 0 ||
        (has_qgroup && discard_finish(storage, qgroup, err) < 0))
        return -1;

    OWNED_FD trees_fd = open_trees(storage, id);
    if (trees_fd < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "open the trees of %s", id->text);
    if (remove_trees(trees_fd, err) < 0)
        return err_wrap(err, "%s", id->text);
    holder_quota_retire(storage, id);
    if (unlinkat(storage->frozen_fd, id->text, AT_REMOVEDIR) < 0)
        return err_from_errno(err, "remove the trees of %s", id->text);
    return 0;
}

/* Makes the holder's qgroup and its folder of trees if need be, and opens that. */
static int prepare_holder(struct storage *storage, const struct sandbox_id *holder,
                          uint64_t *out_qgroup, int *out_trees_fd, struct err *err)
{
    if ((find_qgroup(storage, holder, out_qgroup, err) < 0 && err->code == ERR_INTERNAL) ||
        holder_quota_make(storage, holder, out_qgroup, err) < 0)
        return -1;
    *out_trees_fd = open_trees(storage, holder);
    if (*out_trees_fd < 0)
        return err_from_errno(err, "open the trees of %s", holder->text);

    /* What a thaw that was killed left would count against the holder for good. */
    return subvolume_remove(*out_trees_fd, SWAP_NAME, err);
}

static int make_tree(struct storage *storage, const struct subvolume *source,
                     const struct frozen_id *target, struct err *err)
{
    uint64_t qgroup;
    OWNED_FD trees_fd = -1;
    struct tree_path path = path_of(target);
    const char *name = basename(path.text);
    if (prepare_holder(storage, &target->holder, &qgroup, &trees_fd, err) < 0 ||
        subvolume_remove(trees_fd, name, err) < 0 ||
        subvolume_snapshot(source, trees_fd, name, qgroup, true, err) < 0)
        return -1;

    /* The tree is made. If the recount fails, the next sweep tries again. */
    struct err ignored;
    holder_quota_settle(storage, &ignored);
    return 0;
}

static int btrfs_freeze(struct storage *storage, const struct frozen_id *target, uint32_t previous,
                        bool *out_made, struct err *err)
{
    const struct storage_private *self = storage_private_of(storage);
    OWNED_SUBVOLUME live = {.fd = -1};
    OWNED_SUBVOLUME last = {.fd = -1};
    if (subvolume_open(storage->sandboxes_fd, target->holder.text, &live, err) < 0)
        return -1;

    bool has_last =
        previous != FROZEN_EMPTY &&
        open_tree_of(storage, &(struct frozen_id){target->holder, previous}, &last, err) == 0;
    bool is_unchanged =
        previous == FROZEN_EMPTY
            ? changes_none_ever(live.fd)
            : has_last && self->sees_changes && changes_none_since(self->qgroups_fd, &live, &last);
    if (!is_unchanged && has_last && subvolume_is_snapshot_of(&live, &last))
        touched_note_source(&live, &last);
    if (!is_unchanged && make_tree(storage, &live, target, err) < 0)
        return -1;
    *out_made = !is_unchanged;
    return 0;
}

static int btrfs_share(struct storage *storage, const struct frozen_id *source,
                       const struct frozen_id *target, struct err *err)
{
    OWNED_SUBVOLUME tree = {.fd = -1};
    if (open_tree_of(storage, source, &tree, err) < 0)
        return -1;
    return make_tree(storage, &tree, target, err);
}

static int btrfs_thaw(struct storage *storage, const struct frozen_id *source, struct err *err)
{
    uint64_t qgroup;
    const struct sandbox_id *id = &source->holder;
    bool is_empty = source->serial == FROZEN_EMPTY;
    OWNED_FD trees_fd = -1;
    OWNED_SUBVOLUME tree = {.fd = -1};
    if ((!is_empty && open_tree_of(storage, source, &tree, err) < 0) ||
        prepare_holder(storage, id, &qgroup, &trees_fd, err) < 0 ||
        (is_empty ? subvolume_create(trees_fd, SWAP_NAME, qgroup, err)
                  : subvolume_snapshot(&tree, trees_fd, SWAP_NAME, qgroup, false, err)) < 0)
        return -1;

    unsigned how = has_folder(storage, id) ? RENAME_EXCHANGE : RENAME_NOREPLACE;
    int result = 0;
    if (renameat2(trees_fd, SWAP_NAME, storage->sandboxes_fd, id->text, how) < 0)
        result = err_from_errno(err, "replace the folder of %s", id->text);

    struct err ignored;
    discard_move(storage, trees_fd, SWAP_NAME, &ignored);
    holder_quota_settle(storage, &ignored);
    return result;
}

static int btrfs_drop(struct storage *storage, const struct frozen_id *tree, struct err *err)
{
    struct tree_path path = path_of(tree);
    OWNED_FD trees_fd = open_trees(storage, &tree->holder);
    if (trees_fd < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "open the tree %s", path.text);
    return subvolume_remove(trees_fd, basename(path.text), err);
}

static int btrfs_reclaim(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    uint64_t qgroup;
    if (find_qgroup(storage, id, &qgroup, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    return discard_finish(storage, qgroup, err) < 0 ? -1
                                                    : holder_quota_reclaim(storage, qgroup, err);
}

static int btrfs_list_touched(struct storage *storage, const struct frozen_id *a_id,
                              const struct frozen_id *b_id, struct buf *out_inodes, struct err *err)
{
    OWNED_SUBVOLUME a = {.fd = -1};
    OWNED_SUBVOLUME b = {.fd = -1};
    if (a_id->serial == FROZEN_EMPTY || b_id->serial == FROZEN_EMPTY)
        return err_set(err, ERR_UNSUPPORTED, "one of the trees is empty");
    if (open_tree_of(storage, a_id, &a, err) < 0 || open_tree_of(storage, b_id, &b, err) < 0)
        return -1;
    return touched_list(&a, &b, out_inodes, err);
}

static int btrfs_tidy(struct storage *storage, struct err *err)
{
    if (discard_finish_all(storage, err) < 0 || holder_quota_sweep(storage, err) < 0)
        return -1;
    bool is_pool = storage_private_of(storage)->layout == LAYOUT_POOL;
    return is_pool ? pool_trim(storage->sandboxes_fd, err) : 0;
}

const struct storage_backend storage_btrfs_backend = {
    .kind = STORAGE_BTRFS,
    .enforces_limit = true,
    .create = btrfs_create,
    .set_limit = btrfs_set_limit,
    .usage = btrfs_usage,
    .measure = btrfs_measure,
    .remove = btrfs_remove,
    .freeze = btrfs_freeze,
    .share = btrfs_share,
    .thaw = btrfs_thaw,
    .drop = btrfs_drop,
    .reclaim = btrfs_reclaim,
    .list_touched = btrfs_list_touched,
    .tidy = btrfs_tidy,
};
