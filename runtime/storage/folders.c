/*
 * The back end that works anywhere: a plain folder for each sandbox, with no limit enforced.
 *
 * A frozen tree is a copy whose unchanged files are hard links to those of the tree before. No tree
 * shares an inode with a live folder. Beside its trees, a holder has an index, a count, and the
 * name STAGED_NAME for what is being made or removed. Whoever changes any of these locks the
 * holder's folder, and first clears what a killed worker left.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/backend.h"
#include "runtime/storage/folders_copy.h"
#include "runtime/storage/folders_count.h"
#include "runtime/storage/folders_index.h"
#include "runtime/storage/tree.h"

#define LAYER_MODE 0755

static int open_folder(int dir_fd, const char *name)
{
    return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool exists(int dir_fd, const char *name)
{
    struct stat status;
    return fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static int clear_staged(int holder_fd, struct err *err)
{
    if (exists(holder_fd, NEW_INDEX_NAME))
        unlinkat(holder_fd, NEW_INDEX_NAME, 0);
    return exists(holder_fd, STAGED_NAME) ? tree_remove(holder_fd, STAGED_NAME, err) : 0;
}

/* Clears up after an operation, however it went, and gives up the lock. */
static void holder_release(int *holder_fd)
{
    struct err ignored;
    if (*holder_fd >= 0)
        clear_staged(*holder_fd, &ignored);
    fd_close(holder_fd);
}

#define LOCKED_HOLDER CLEANUP(holder_release) int

/* Makes the holder's folder if it is missing. */
static int holder_lock(struct storage *storage, const struct sandbox_id *id, int *out_fd,
                       struct err *err)
{
    OWNED_FD fd = open_folder(storage->frozen_fd, id->text);
    if (fd < 0 && folder_make_at(storage->frozen_fd, id->text, 0700, &fd, err) < 0)
        return -1;
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0)
        return err_from_errno(err, "lock the trees of %s", id->text);
    if (clear_staged(fd, err) < 0)
        return -1;
    *out_fd = fd_take(&fd);
    return 0;
}

static int open_frozen(struct storage *storage, const struct frozen_id *tree, int *out_fd,
                       struct err *err)
{
    OWNED_FD holder_fd = open_folder(storage->frozen_fd, tree->holder.text);
    int fd = holder_fd < 0 ? -1 : folders_open_tree(holder_fd, tree->serial);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "%s has no tree %" PRIu32, tree->holder.text,
                       tree->serial);
    if (fd < 0)
        return err_from_errno(err, "open tree %" PRIu32 " of %s", tree->serial, tree->holder.text);
    *out_fd = fd;
    return 0;
}

/* Afterwards STAGED_NAME is what had the name before, if anything did. */
static int publish(int holder_fd, int dir_fd, const char *name, struct err *err)
{
    unsigned flags = exists(dir_fd, name) ? RENAME_EXCHANGE : 0;
    if (renameat2(holder_fd, STAGED_NAME, dir_fd, name, flags) < 0)
        return err_from_errno(err, "put %s in place", name);
    return 0;
}

/* Before a tree is replaced or dropped. */
static void forget_tree(int holder_fd, uint32_t serial)
{
    folders_count_forget(holder_fd);
    if (folders_index_serial(holder_fd) == serial)
        unlinkat(holder_fd, INDEX_NAME, 0);
}

static int folders_create(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    if (mkdirat(storage->sandboxes_fd, id->text, 0700) < 0 && errno != EEXIST)
        return err_from_errno(err, "create the folder of %s", id->text);
    return 0;
}

static int folders_set_limit(UNUSED struct storage *storage, UNUSED const struct sandbox_id *id,
                             UNUSED uint64_t bytes, UNUSED struct err *err)
{
    return 0;
}

static int folders_measure(struct storage *storage, const struct sandbox_id *id,
                           uint64_t *out_bytes, struct err *err)
{
    return tree_measure(storage->sandboxes_fd, id->text, out_bytes, err);
}

static int count_trees(struct storage *storage, const struct sandbox_id *id, int holder_fd,
                       uint64_t *out_bytes, struct err *err)
{
    if (folders_count_read(holder_fd, out_bytes))
        return 0;
    if (TEMP_FAILURE_RETRY(flock(holder_fd, LOCK_EX)) < 0)
        return err_from_errno(err, "lock the trees of %s", id->text);
    if (folders_count_read(holder_fd, out_bytes))
        return 0;

    OWNED_BUF serials = {0};
    if (storage_list_frozen(storage, id, &serials, err) < 0 ||
        folders_count_all(holder_fd, buf_span(&serials), out_bytes, err) < 0)
        return err_wrap(err, "measure the trees of %s", id->text);
    folders_count_write(holder_fd, *out_bytes);
    return 0;
}

static int folders_usage(struct storage *storage, const struct sandbox_id *id, uint64_t *out_bytes,
                         struct err *err)
{
    OWNED_FD holder_fd = open_folder(storage->frozen_fd, id->text);
    if (holder_fd < 0)
        return errno == ENOENT ? folders_measure(storage, id, out_bytes, err)
                               : err_from_errno(err, "open the trees of %s", id->text);

    uint64_t frozen_bytes;
    uint64_t live_bytes = 0;
    if (count_trees(storage, id, holder_fd, &frozen_bytes, err) < 0)
        return -1;
    fd_close(&holder_fd);
    if (folders_measure(storage, id, &live_bytes, err) < 0 && err->code != ERR_NOT_FOUND)
        return -1;
    *out_bytes = MAX(frozen_bytes, live_bytes);
    return 0;
}

/* Each tree loses its name first, so that none is ever seen with a part of its files. */
static int remove_trees(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    LOCKED_HOLDER holder_fd = -1;
    OWNED_BUF serials = {0};
    if (holder_lock(storage, id, &holder_fd, err) < 0 ||
        storage_list_frozen(storage, id, &serials, err) < 0)
        return -1;

    folders_count_forget(holder_fd);
    for (size_t offset = 0; offset < serials.length; offset += sizeof(uint32_t)) {
        uint32_t serial;
        char doomed[32];
        memcpy(&serial, serials.data + offset, sizeof(serial));
        snprintf(doomed, sizeof(doomed), "removed-%" PRIu32, serial);
        renameat(holder_fd, folders_tree_name(serial).text, holder_fd, doomed);
    }
    return tree_remove(storage->frozen_fd, id->text, err);
}

static int folders_remove(struct storage *storage, const struct sandbox_id *id, struct err *err)
{
    if (exists(storage->frozen_fd, id->text) && remove_trees(storage, id, err) < 0)
        return -1;
    return tree_remove(storage->sandboxes_fd, id->text, err);
}

/* Mounting an overlay marks its upper layer, and the host may label every file. */
static bool has_only_given_xattrs(int fd)
{
    char keys[1024];
    ssize_t length = flistxattr(fd, keys, sizeof(keys));
    for (ssize_t offset = 0; offset < length; offset += (ssize_t)strlen(keys + offset) + 1) {
        const char *key = keys + offset;
        if (!span_starts_with(span_of_string(key), "trusted.overlay.") &&
            !span_starts_with(span_of_string(key), "user.overlay.") &&
            strcmp(key, "security.selinux") != 0)
            return false;
    }
    return length >= 0 || errno == ENOTSUP;
}

static bool is_new_layer(int live_fd, const char *name)
{
    struct stat status;
    OWNED_FD fd = open_folder(live_fd, name);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    errno = 0;
    return listing && !folder_next(listing) && errno == 0 && fstat(fd, &status) == 0 &&
           (status.st_mode & ALLPERMS) == LAYER_MODE && status.st_uid == geteuid() &&
           status.st_gid == getegid() && has_only_given_xattrs(fd);
}

static bool has_only_new_layers(int live_fd)
{
    OWNED_DIR *listing = folder_list(live_fd);
    while (listing) {
        errno = 0;
        const struct dirent *entry = folder_next(listing);
        if (!entry)
            return errno == 0;
        if (tree_is_layer(entry->d_name) && !is_new_layer(live_fd, entry->d_name))
            break;
    }
    return false;
}

static int publish_frozen(int holder_fd, uint32_t serial, uint64_t added_bytes, struct err *err)
{
    struct tree_name name = folders_tree_name(serial);
    uint64_t bytes;
    bool is_counted = !exists(holder_fd, name.text) && folders_count_read(holder_fd, &bytes);
    forget_tree(holder_fd, serial);
    if (publish(holder_fd, holder_fd, name.text, err) < 0)
        return -1;
    folders_index_publish(holder_fd);
    if (is_counted)
        folders_count_write(holder_fd, bytes + added_bytes);
    return 0;
}

static int folders_freeze(struct storage *storage, const struct frozen_id *target,
                          uint32_t previous, bool *out_made, struct err *err)
{
    const char *id = target->holder.text;
    OWNED_FD live_fd = open_folder(storage->sandboxes_fd, id);
    if (live_fd < 0)
        return errno == ENOENT ? err_set(err, ERR_NOT_FOUND, "%s has no folder", id)
                               : err_from_errno(err, "open the folder of %s", id);

    struct tree_result result = {0};
    LOCKED_HOLDER holder_fd = -1;
    if (!(previous == FROZEN_EMPTY && has_only_new_layers(live_fd)) &&
        (holder_lock(storage, &target->holder, &holder_fd, err) < 0 ||
         folders_copy_live(holder_fd, live_fd, previous, target->serial, &result, err) < 0 ||
         (result.made && publish_frozen(holder_fd, target->serial, result.bytes, err) < 0)))
        return err_wrap(err, "copy the files of %s", id);
    *out_made = result.made;
    return 0;
}

static int folders_share(struct storage *storage, const struct frozen_id *source,
                         const struct frozen_id *target, struct err *err)
{
    OWNED_FD tree_fd = -1;
    LOCKED_HOLDER holder_fd = -1;
    if ((source->serial != FROZEN_EMPTY && open_frozen(storage, source, &tree_fd, err) < 0) ||
        holder_lock(storage, &target->holder, &holder_fd, err) < 0)
        return -1;
    if (folders_copy_linked(holder_fd, tree_fd, err) < 0)
        return err_wrap(err, "copy the files of %s", source->holder.text);
    forget_tree(holder_fd, target->serial);
    return publish(holder_fd, holder_fd, folders_tree_name(target->serial).text, err);
}

static int folders_thaw(struct storage *storage, const struct frozen_id *source, struct err *err)
{
    const char *id = source->holder.text;
    OWNED_FD tree_fd = -1;
    LOCKED_HOLDER holder_fd = -1;
    if ((source->serial != FROZEN_EMPTY && open_frozen(storage, source, &tree_fd, err) < 0) ||
        holder_lock(storage, &source->holder, &holder_fd, err) < 0)
        return -1;

    OWNED_FD old_fd = open_folder(storage->sandboxes_fd, id);
    if (folders_copy_thawed(holder_fd, tree_fd, old_fd, err) < 0 ||
        publish(holder_fd, storage->sandboxes_fd, id, err) < 0)
        return err_wrap(err, "restore the files of %s", id);

    /* It has taken effect. Removing the old folder changes the ctime of each file taken from it. */
    struct err ignored;
    unlinkat(holder_fd, INDEX_NAME, 0);
    OWNED_FD live_fd = open_folder(storage->sandboxes_fd, id);
    if (clear_staged(holder_fd, &ignored) == 0 && tree_fd >= 0 && live_fd >= 0 &&
        folders_index_thawed(holder_fd, live_fd, source->serial, &ignored) == 0)
        folders_index_publish(holder_fd);
    return 0;
}

static int folders_drop(struct storage *storage, const struct frozen_id *tree, struct err *err)
{
    struct tree_name name = folders_tree_name(tree->serial);
    LOCKED_HOLDER holder_fd = -1;
    if (!exists(storage->frozen_fd, tree->holder.text))
        return 0;
    if (holder_lock(storage, &tree->holder, &holder_fd, err) < 0)
        return -1;
    if (!exists(holder_fd, name.text))
        return 0;

    OWNED_BUF serials = {0};
    uint64_t bytes;
    uint64_t own_bytes;
    bool is_counted =
        folders_count_read(holder_fd, &bytes) &&
        storage_list_frozen(storage, &tree->holder, &serials, err) == 0 &&
        serials.length > sizeof(uint32_t) &&
        folders_count_own(holder_fd, buf_span(&serials), tree->serial, &own_bytes, err) == 0 &&
        own_bytes <= bytes;
    forget_tree(holder_fd, tree->serial);
    if (renameat(holder_fd, name.text, holder_fd, STAGED_NAME) < 0)
        return err_from_errno(err, "drop tree %s of %s", name.text, tree->holder.text);
    if (is_counted)
        folders_count_write(holder_fd, bytes - own_bytes);
    return clear_staged(holder_fd, err);
}

/* A tree stops counting as it is dropped. */
static int folders_reclaim(UNUSED struct storage *storage, UNUSED const struct sandbox_id *id,
                           UNUSED struct err *err)
{
    return 0;
}

/* Removed files go back to the host at once, but for what killed workers left. */
static int folders_tidy(struct storage *storage, struct err *err)
{
    OWNED_DIR *listing = folder_list(storage->frozen_fd);
    if (!listing)
        return err_from_errno(err, "list %s", storage->frozen_path);

    int result = 0;
    for (const struct dirent *entry; (entry = folder_next(listing));) {
        OWNED_FD holder_fd = open_folder(storage->frozen_fd, entry->d_name);
        if (holder_fd >= 0 && flock(holder_fd, LOCK_EX | LOCK_NB) == 0 &&
            clear_staged(holder_fd, err) < 0)
            result = -1;
    }
    return result;
}

const struct storage_backend storage_folders_backend = {
    .kind = STORAGE_FOLDERS,
    .enforces_limit = false,
    .create = folders_create,
    .set_limit = folders_set_limit,
    .usage = folders_usage,
    .measure = folders_measure,
    .remove = folders_remove,
    .freeze = folders_freeze,
    .share = folders_share,
    .thaw = folders_thaw,
    .drop = folders_drop,
    .reclaim = folders_reclaim,
    .tidy = folders_tidy,
};
