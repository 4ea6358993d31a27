/*
 * Chooses the layout, records it, and holds what the back ends have in common. The record is the
 * file "format", with the lines "version 1" and "layout N".
 */
#include "runtime/storage/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/storage/backend.h"
#include "runtime/storage/pool.h"
#include "runtime/storage/quota.h"

#define FORMAT_NAME "format"
#define FORMAT_VERSION 1
#define FORMAT_MAX_BYTES (4 * KIB)

static int read_format(int host_fd, const char *path, enum layout *out_layout, struct err *err)
{
    OWNED_BUF text = {0};
    if (file_read_at(host_fd, FORMAT_NAME, FORMAT_MAX_BYTES, &text, err) < 0) {
        if (err->errnum != ENOENT)
            return err_wrap(err, "%s", path);
        *out_layout = pool_exists(host_fd) ? LAYOUT_POOL : LAYOUT_NONE;
        return 0;
    }

    uint64_t version = 0;
    uint64_t layout = LAYOUT_NONE;
    text_find_u64(buf_string(&text), "version", &version);
    text_find_u64(buf_string(&text), "layout", &layout);
    if (version > FORMAT_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "%s has storage format %" PRIu64 ", from a newer Paddock. This one reads "
                       "format %d. Upgrade Paddock, or use another state folder.",
                       path, version, FORMAT_VERSION);
    if (version == 0 || layout == LAYOUT_NONE || layout >= LAYOUT_COUNT)
        return err_set(err, ERR_INTERNAL, "%s/" FORMAT_NAME " is damaged.", path);
    *out_layout = (enum layout)layout;
    return 0;
}

static int write_format(int host_fd, enum layout layout, struct err *err)
{
    char text[64];
    snprintf(text, sizeof(text), "version %d\nlayout %d\n", FORMAT_VERSION, (int)layout);
    if (file_replace_at(host_fd, FORMAT_NAME, span_of_string(text), 0600, err) < 0)
        return -1;
    return fsync(host_fd) < 0 ? err_from_errno(err, "save " FORMAT_NAME) : 0;
}

static void close_layout(struct storage_private *self)
{
    free(TAKE(self->storage.sandboxes_path));
    fd_close(&self->storage.sandboxes_fd);
    free(TAKE(self->storage.frozen_path));
    fd_close(&self->storage.frozen_fd);
    fd_close(&self->qgroups_fd);
    fd_close(&self->removed_fd);
    fd_close(&self->discarded_fd);
    self->storage.freezes_slowly = false;
    self->layout = LAYOUT_NONE;
}

static char *path_of(const struct storage_options *options, enum layout layout, const char *name)
{
    char *path;
    const char *pool = layout == LAYOUT_POOL ? POOL_MOUNT_NAME "/" : "";
    return asprintf(&path, "%s/%s%s", options->path, pool, name) < 0 ? NULL : path;
}

static int open_layout(struct storage_private *self, enum layout layout,
                       const struct storage_options *options, struct err *err)
{
    struct storage *storage = &self->storage;
    close_layout(self);

    OWNED_FD pool_fd = -1;
    if (layout == LAYOUT_POOL && pool_open(storage->host_fd, options, &pool_fd, err) < 0)
        return -1;
    int root_fd = layout == LAYOUT_POOL ? pool_fd : storage->host_fd;
    if (folder_make_at(root_fd, SANDBOXES_NAME, 0700, &storage->sandboxes_fd, err) < 0 ||
        folder_make_at(root_fd, FROZEN_NAME, 0700, &storage->frozen_fd, err) < 0 ||
        (layout != LAYOUT_FOLDERS && storage_btrfs_prepare(self, root_fd, err) < 0))
        return err_wrap(err, "%s", options->path);

    storage->sandboxes_path = path_of(options, layout, SANDBOXES_NAME);
    storage->frozen_path = path_of(options, layout, FROZEN_NAME);
    if (!storage->sandboxes_path || !storage->frozen_path)
        return err_no_memory(err);
    storage->backend = layout == LAYOUT_FOLDERS ? &storage_folders_backend : &storage_btrfs_backend;
    self->layout = layout;
    return 0;
}

/* The btrfs layout that a new state folder would get here, or why there is none. */
static int choose_btrfs(int host_fd, bool rootless, enum layout *out_layout, struct err *err)
{
    if (rootless)
        return err_set(err, ERR_UNSUPPORTED,
                       "btrfs needs root, and Paddock runs rootless. For the system service, run: "
                       "sudo paddock setup");

    /* Quotas slow a whole filesystem down, so whether the operator's has them is theirs to say. */
    OWNED_FD qgroups_fd = -1;
    bool has_quotas = quota_open(host_fd, &qgroups_fd, err) == 0;
    if (!has_quotas && pool_probe(err) < 0)
        return -1;
    *out_layout = has_quotas ? LAYOUT_SUBVOLUMES : LAYOUT_POOL;
    return 0;
}

static void note_fallback(struct storage *storage, const char *reason)
{
    snprintf(storage->fallback_reason, sizeof(storage->fallback_reason), "%s.", reason);
}

/* For a state folder that holds no sandboxes. */
static int open_afresh(struct storage_private *self, const struct storage_options *options,
                       struct err *err)
{
    int host_fd = self->storage.host_fd;
    if (options->kind != STORAGE_FOLDERS) {
        enum layout layout;
        if (choose_btrfs(host_fd, options->rootless, &layout, err) == 0 &&
            open_layout(self, layout, options, err) == 0)
            return 0;
        if (options->kind == STORAGE_BTRFS || pool_exists(host_fd))
            return -1;
        note_fallback(&self->storage, err->message);
    }
    return open_layout(self, LAYOUT_FOLDERS, options, err);
}

static int open_recorded(struct storage_private *self, enum layout layout,
                         const struct storage_options *options, struct err *err)
{
    if (layout != LAYOUT_FOLDERS && options->rootless)
        return err_set(err, ERR_UNSUPPORTED,
                       "%s keeps its sandboxes on btrfs, which needs root. Run Paddock as root, or "
                       "use another state folder.",
                       options->path);
    if (layout == LAYOUT_POOL && !pool_exists(self->storage.host_fd))
        return err_set(err, ERR_NOT_FOUND,
                       "%s/" POOL_FILE_NAME " is missing. Put it back or, to start again without "
                       "its sandboxes, remove %s/" FORMAT_NAME ".",
                       options->path, options->path);
    return open_layout(self, layout, options, err);
}

static void count_sandbox(UNUSED const struct sandbox_id *id, void *count)
{
    ++*(size_t *)count;
}

/* With a layout open that isn't the one wanted: changes over, unless it holds sandboxes. */
static int reconsider(struct storage_private *self, const struct storage_options *options,
                      struct err *err)
{
    struct storage *storage = &self->storage;
    size_t count = 0;
    if (storage_list(storage, count_sandbox, &count, err) < 0)
        return -1;
    if (count == 0)
        return open_afresh(self, options, err);

    if (options->kind != STORAGE_AUTO) {
        const char *kind = storage->backend->kind == STORAGE_BTRFS ? "btrfs" : "folders";
        return err_set(err, ERR_CONFLICT,
                       "%s holds sandboxes in %s storage. Set \"storage\" to \"%s\" or \"auto\". "
                       "It can be changed once all sandboxes, snapshots and volumes are deleted.",
                       options->path, kind, kind);
    }

    enum layout unused;
    if (choose_btrfs(storage->host_fd, options->rootless, &unused, err) < 0)
        note_fallback(storage, err->message);
    else
        note_fallback(storage, "The existing sandboxes are in plain folders. To change to btrfs, "
                               "delete them all and restart Paddock");
    return 0;
}

static int open_storage(struct storage_private *self, const struct storage_options *options,
                        struct err *err)
{
    if (options->path[0] != '/' || strlen(options->path) > PATH_MAX - NAME_MAX)
        return err_set(err, ERR_INVALID_ARGUMENT, "The storage path is relative or too long: %s",
                       options->path);
    int host_fd = self->storage.host_fd = open(options->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (host_fd < 0)
        return err_from_errno(err, "open %s", options->path);

    /* Without a record there may still be folders, which must not be passed over. */
    enum layout recorded;
    if (read_format(host_fd, options->path, &recorded, err) < 0 ||
        open_recorded(self, recorded == LAYOUT_NONE ? LAYOUT_FOLDERS : recorded, options, err) < 0)
        return -1;

    bool wants_folders = options->kind == STORAGE_FOLDERS;
    if (wants_folders != (self->layout == LAYOUT_FOLDERS) && reconsider(self, options, err) < 0)
        return -1;

    /* The record changes first, so that a crash never leaves it naming a pool that is gone. */
    bool is_recorded = self->layout == recorded && faccessat(host_fd, FORMAT_NAME, F_OK, 0) == 0;
    if (!is_recorded && write_format(host_fd, self->layout, err) < 0)
        return -1;
    if (self->layout == LAYOUT_POOL) {
        unlinkat(host_fd, SANDBOXES_NAME, AT_REMOVEDIR);
        unlinkat(host_fd, FROZEN_NAME, AT_REMOVEDIR);
    }
    if (recorded == LAYOUT_POOL && self->layout != LAYOUT_POOL)
        return pool_destroy(host_fd, options, err);
    return 0;
}

int storage_open(const struct storage_options *options, struct storage **out, struct err *err)
{
    struct storage_private *self = malloc(sizeof(*self));
    if (!self)
        return err_no_memory(err);
    *self =
        (struct storage_private){.storage = {.sandboxes_fd = -1, .frozen_fd = -1, .host_fd = -1},
                                 .qgroups_fd = -1,
                                 .removed_fd = -1,
                                 .discarded_fd = -1};

    if (open_storage(self, options, err) < 0) {
        storage_free(&self->storage);
        return -1;
    }
    *out = &self->storage;
    return 0;
}

void storage_free(struct storage *storage)
{
    if (!storage)
        return;
    struct storage_private *self = storage_private_of(storage);
    close_layout(self);
    fd_close(&storage->host_fd);
    free(self);
}

bool storage_has_failed(struct storage *storage)
{
    struct statvfs pool;
    return storage_private_of(storage)->layout == LAYOUT_POOL &&
           fstatvfs(storage->sandboxes_fd, &pool) == 0 && (pool.f_flag & ST_RDONLY);
}

void storage_abandon(struct storage *storage, const struct storage_options *options)
{
    storage_free(storage);
    pool_unmount(options);
}

/* Visits the ids in `dir_fd`, but for those that are also in `except_fd`, if that is given. */
static int visit_ids(int dir_fd, int except_fd, storage_visit *visit, void *context)
{
    OWNED_DIR *listing = folder_list(dir_fd);
    while (listing) {
        errno = 0;
        const struct dirent *entry = folder_next(listing);
        if (!entry)
            break;

        struct sandbox_id id;
        if (sandbox_id_parse(entry->d_name, &id) == 0 &&
            (except_fd < 0 || faccessat(except_fd, id.text, F_OK, AT_EACCESS) < 0))
            visit(&id, context);
    }
    return errno == 0 ? 0 : -1;
}

int storage_list(struct storage *storage, storage_visit *visit, void *context, struct err *err)
{
    if (visit_ids(storage->sandboxes_fd, -1, visit, context) < 0)
        return err_from_errno(err, "list %s", storage->sandboxes_path);
    if (visit_ids(storage->frozen_fd, storage->sandboxes_fd, visit, context) < 0)
        return err_from_errno(err, "list %s", storage->frozen_path);
    return 0;
}

int storage_list_frozen(struct storage *storage, const struct sandbox_id *holder,
                        struct buf *out_serials, struct err *err)
{
    OWNED_FD fd = openat(storage->frozen_fd, holder->text, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    if (!listing)
        return errno == ENOENT ? 0 : err_from_errno(err, "list the trees of %s", holder->text);

    uint64_t serial;
    for (const struct dirent *entry; (entry = folder_next(listing));)
        if (text_parse_u64(entry->d_name, &serial) == 0 && serial <= UINT32_MAX)
            buf_append(out_serials, &(uint32_t){(uint32_t)serial}, sizeof(uint32_t));
    return out_serials->failed ? err_no_memory(err) : 0;
}

int storage_flush(struct storage *storage, struct err *err)
{
    if (syncfs(storage->sandboxes_fd) < 0)
        return err_from_errno(err, "flush %s", storage->sandboxes_path);
    return 0;
}

int storage_space(struct storage *storage, struct storage_space *out_space, struct err *err)
{
    struct statvfs pool;
    struct statvfs host;
    const struct storage_private *self = storage_private_of(storage);
    if (self->layout == LAYOUT_POOL)
        pool_tend_reserve(storage->host_fd);
    if (fstatvfs(storage->sandboxes_fd, &pool) < 0 || fstatvfs(storage->host_fd, &host) < 0)
        return err_from_errno(err, "measure the free space in %s", storage->sandboxes_path);

    /* A sparse pool may promise more than the disk below it still has. */
    uint64_t host_bytes = (uint64_t)host.f_bavail * host.f_frsize;
    if (self->layout == LAYOUT_POOL)
        host_bytes -= MIN(host_bytes, pool_unwritten_bytes(self->qgroups_fd));
    out_space->pool_free_bytes = MIN((uint64_t)pool.f_bavail * pool.f_frsize, host_bytes);
    out_space->host_free_bytes = host_bytes;
    return 0;
}
