/*
 * The unit of work is a folder: if its watch has fired, it is listed again, and keeps the folders
 * below it as they are. Only new rules, or another folder in its place, have those read too.
 */
#include "integrations/cli/workspace/project_tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "integrations/cli/workspace/apply_swap.h"
#include "runtime/base/fd.h"

#define APPLY_DIGITS 16
#define FOLDER_STAMP 1

/* A folder's new items. Their paths are set at the end, when `paths` has stopped moving. */
struct listing {
    struct project *project;
    const struct scope *scope;
    struct folder *folder;
    int fd;
    struct buf paths;
    struct buf items;
};

static void drop_items(struct project *project, struct folder *folder)
{
    for_each_item(item, folder) {
        project->item_count--;
        if (item->role == ITEM_FOLDER)
            tree_free(project, &item->folder);
    }
    buf_free(&folder->items);
    buf_free(&folder->paths);
    folder->own = (struct totals){0};
}

void tree_free(struct project *project, struct folder **folder)
{
    struct folder *self = TAKE(*folder);
    if (!self)
        return;
    drop_items(project, self);
    watch_set_clear(&self->watched);
    buf_free(&self->rules);
    repository_free(&self->repository);
    free(self->path);
    free(self);
}

static struct folder *folder_new(const char *path)
{
    struct folder *folder = calloc(1, sizeof(*folder));
    if (folder && !(folder->path = strdup(path)))
        free(TAKE(folder));
    if (folder)
        folder->is_stale = true;
    return folder;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->file.path, ((const struct item *)b)->file.path);
}

struct item *tree_find_item(const struct folder *folder, const char *path)
{
    if (folder->items.length == 0)
        return NULL;
    return bsearch(&(struct item){.file.path = path}, folder->items.data,
                   folder->items.length / sizeof(struct item), sizeof(struct item), compare_items);
}

static void add_item(struct listing *listing, const char *path, bool has_slash, struct item item)
{
    buf_append_string(&listing->paths, path);
    buf_append(&listing->paths, has_slash ? "/" : "", has_slash + 1U);
    buf_append(&listing->items, &item, sizeof(item));
}

static int leave_out(struct listing *listing, const char *path, bool is_folder)
{
    add_item(listing, path, is_folder, (struct item){.role = ITEM_LEFT_OUT});
    return 0;
}

static int add_folder(struct listing *listing, const char *path, bool is_ignored, bool is_included,
                      struct err *err)
{
    char key[SYNC_PATH_MAX + NAME_MAX + 2];
    snprintf(key, sizeof(key), "%s/", path);
    if (!buf_reserve(&listing->items, 2 * sizeof(struct item)))
        return err_no_memory(err);

    struct item *old = tree_find_item(listing->folder, key);
    bool is_kept = old && old->folder && old->folder->is_ignored == is_ignored &&
                   old->folder->is_included == is_included && !old->folder->is_unreadable;
    struct folder *folder = is_kept ? TAKE(old->folder) : folder_new(path);
    if (!folder)
        return err_no_memory(err);
    folder->is_ignored = is_ignored;
    folder->is_included = is_included;

    struct project_file file = {
        .kind = SYNC_FOLDER, .is_included = is_included, .stamp = FOLDER_STAMP};
    add_item(listing, path, false, (struct item){file, ITEM_IF_EMPTY, folder});
    add_item(listing, path, true, (struct item){file, ITEM_FOLDER, folder});
    return 0;
}

static int add_file(struct listing *listing, const char *path, const char *name, bool is_included,
                    struct err *err)
{
    struct stat status;
    int result = fstatat(listing->fd, name, &status, AT_SYMLINK_NOFOLLOW);

    /* Its folder doesn't hear of a write that goes through another of its names. */
    if (result == 0 && S_ISREG(status.st_mode) && status.st_nlink > 1 &&
        listing->project->watches) {
        OWNED_FD fd = openat(listing->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0)
            watch_add_fd(&listing->project->watch, &listing->folder->watched, fd);
        result = fstatat(listing->fd, name, &status, AT_SYMLINK_NOFOLLOW);
    }
    if (result < 0 && errno == EACCES)
        return leave_out(listing, path, false);
    if (result < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "look at %s", path);

    struct project_file file = {.kind = status.st_mode & S_IXUSR ? SYNC_PROGRAM : SYNC_FILE,
                                .is_included = is_included,
                                .size = (uint64_t)status.st_size,
                                .stamp = project_stamp(&status)};
    const mode_t readable = S_IRUSR | S_IRGRP | S_IROTH;
    if (S_ISLNK(status.st_mode))
        file.kind = SYNC_LINK;
    else if (!S_ISREG(status.st_mode) || ((status.st_mode & readable) != readable &&
                                          faccessat(listing->fd, name, R_OK, AT_EACCESS) < 0))
        return leave_out(listing, path, false);
    add_item(listing, path, false, (struct item){.file = file, .role = ITEM_FILE});
    return 0;
}

static bool is_applys(const char *name)
{
    size_t length = strlen(SWAP_PREFIX);
    return strncmp(name, SWAP_PREFIX, length) == 0 && strlen(name + length) == APPLY_DIGITS &&
           strspn(name + length, "0123456789abcdef") == APPLY_DIGITS;
}

static int add_entry(struct listing *listing, const struct dirent *entry, struct err *err)
{
    const struct folder *folder = listing->folder;
    const struct project *project = listing->project;
    const char *name = entry->d_name;
    if (is_applys(name) || (folder->repository && strcmp(name, ".git") == 0))
        return 0;

    struct stat status;
    bool is_folder =
        entry->d_type == DT_DIR ||
        (entry->d_type == DT_UNKNOWN &&
         fstatat(listing->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode));
    char path[SYNC_PATH_MAX + NAME_MAX + 1];
    char *end = stpcpy(stpcpy(stpcpy(path, folder->path), *folder->path ? "/" : ""), name);
    const struct repository *repository = listing->scope->repository;
    if (end - path >= SYNC_PATH_MAX || strcasecmp(name, ".git") == 0 ||
        (is_folder && project_is_paddocks(project, path)) ||
        (is_folder && repository && repository_is_stored_at(repository, project->path, path)))
        return leave_out(listing, path, is_folder);

    bool is_ignored =
        folder->is_ignored || ignore_matches(&listing->scope->ignore, path, is_folder);
    enum tracking tracking = is_ignored ? scope_tracks(listing->scope, project, path) : TRACKS_NONE;
    is_ignored &= tracking != (is_folder ? TRACKS_SUBMODULE : TRACKS_FILE);
    bool is_included =
        is_ignored && (folder->is_included || ignore_matches(&project->includes, path, is_folder));
    if (is_ignored && !is_included &&
        !(is_folder &&
          (tracking == TRACKS_BELOW || ignore_reaches_below(&project->includes, path))))
        return leave_out(listing, path, is_folder);
    return is_folder ? add_folder(listing, path, is_ignored, is_included, err)
                     : add_file(listing, path, name, is_included, err);
}

static int list_entries(struct listing *listing, struct err *err)
{
    OWNED_DIR *entries = folder_list(listing->fd);
    while (entries) {
        errno = 0;
        const struct dirent *entry = folder_next(entries);
        if (!entry)
            break;
        if (add_entry(listing, entry, err) < 0)
            return -1;
    }
    /* A listing that is cut short would pass for deletions. */
    if (errno != 0 && errno != ENOENT)
        return err_from_errno(err, "list %s/%s", listing->project->path, listing->folder->path);
    return listing->paths.failed || listing->items.failed ? err_no_memory(err) : 0;
}

static void totals_add_file(struct totals *totals, const struct project_file *file)
{
    uint64_t parts[] = {project_stamp_of(span_of_string(file->path)), file->stamp, file->kind,
                        file->is_included};
    struct sync_hash hash = sync_version_of(SYNC_FILE, span_of(parts, sizeof(parts))).hash;
    memcpy(parts, hash.bytes, sizeof(hash.bytes));
    totals->sums[0] += parts[0];
    totals->sums[1] += parts[1];
    totals->bytes += roundup(file->size, PROJECT_BLOCK_BYTES) +
                     (file->size <= SYNC_MERGE_MAX_BYTES ? file->size : 0);
    totals->file_count++;
}

static int list_folder(struct project *project, const struct scope *scope, struct folder *folder,
                       int fd, struct err *err)
{
    struct listing listing = {project, scope, folder, .fd = fd};
    int result = list_entries(&listing, err);
    size_t count = listing.items.length / sizeof(struct item);
    drop_items(project, folder);
    folder->items = listing.items;
    folder->paths = listing.paths;
    project->item_count += count;
    if (result == 0 && project->item_count > SYNC_ENTRIES_MAX)
        result = err_set(err, ERR_LIMIT,
                         "%s has over %d files. Name a smaller folder, or list what the project "
                         "doesn't need in .gitignore.",
                         project->path, SYNC_ENTRIES_MAX);
    if (result < 0) {
        drop_items(project, folder);
        return -1;
    }

    const char *path = buf_string(&folder->paths);
    for_each_item(item, folder) {
        item->file.path = path;
        path += strlen(path) + 1;
        if (item->role == ITEM_FILE)
            totals_add_file(&folder->own, &item->file);
    }
    if (count > 0)
        qsort(folder->items.data, count, sizeof(struct item), compare_items);
    return 0;
}

static int read_repository(struct project *project, struct folder *folder, int fd, struct err *err)
{
    OWNED_FD git_fd = folder->is_ignored ? -1 : openat(fd, ".git", O_PATH | O_CLOEXEC);
    if (git_fd < 0) {
        repository_free(&folder->repository);
        return 0;
    }

    /* It may be about to become one. */
    watch_add_fd(&project->watch, &folder->watched, git_fd);
    if ((folder->repository ||
         repository_open(project->path, folder->path, &folder->repository, err) == 0) &&
        repository_refresh(folder->repository, &project->watch, &folder->watched, err) == 0)
        return 0;
    repository_free(&folder->repository);
    return err->code == ERR_NOT_FOUND ? 0 : -1;
}

/* Sets `out_is_new` if what is known of the folders below may not hold any more. */
static int read_rules(struct project *project, struct folder *folder, int fd, bool *out_is_new,
                      struct err *err)
{
    struct stat status;
    OWNED_BUF rules = {0};
    if (fstat(fd, &status) < 0)
        return err_from_errno(err, "look at %s/%s", project->path, folder->path);
    if ((!folder->is_ignored && ignore_read_at(folder->path, fd, &rules, err) < 0) ||
        read_repository(project, folder, fd, err) < 0)
        return -1;

    uint64_t stamp = folder->repository ? repository_rules_stamp(folder->repository) : 0;
    *out_is_new |= status.st_dev != folder->device || status.st_ino != folder->inode ||
                   stamp != folder->repository_rules ||
                   !span_equal(buf_span(&rules), buf_span(&folder->rules));
    folder->device = status.st_dev;
    folder->inode = status.st_ino;
    folder->repository_rules = stamp;
    buf_free(&folder->rules);
    folder->rules = rules;
    rules = (struct buf){0};
    return folder == project->top ? rules_read_top(project, out_is_new, err) : 0;
}

/* Leaves `out_fd` at -1 if it is gone or closed to us. Without its rules, none of it may go out. */
static int open_folder(struct project *project, struct folder *folder, int *out_fd,
                       bool *out_is_new, struct err *err)
{
    watch_set_clear(&folder->watched);
    OWNED_FD fd =
        sync_path_open(project->fd, *folder->path ? folder->path : ".", O_RDONLY | O_DIRECTORY, 0);
    if (fd < 0)
        err_record_errno(err, "open %s/%s", project->path, folder->path);
    else
        watch_add_fd(&project->watch, &folder->watched, fd);

    folder->is_unreadable = fd < 0 || read_rules(project, folder, fd, out_is_new, err) < 0;
    if (!folder->is_unreadable) {
        *out_fd = fd_take(&fd);
        return 0;
    }
    drop_items(project, folder);
    repository_free(&folder->repository);
    bool is_expected = err->errnum == EACCES || err->errnum == ENOENT || err->errnum == ENOTDIR ||
                       err->errnum == ELOOP;
    return is_expected && folder != project->top ? 0 : -1;
}

bool tree_is_bare(const struct folder *folder)
{
    return !folder->is_unreadable && (!folder->is_ignored || folder->is_included) &&
           folder->all.file_count == 0;
}

static void sum_up(struct folder *folder)
{
    folder->all = folder->own;
    for_each_item(item, folder) {
        if (item->role == ITEM_IF_EMPTY && tree_is_bare(item->folder))
            totals_add_file(&folder->all, &item->file);
        if (item->role != ITEM_FOLDER)
            continue;
        const struct totals *below = &item->folder->all;
        folder->all.file_count += below->file_count;
        folder->all.bytes += below->bytes + PROJECT_BLOCK_BYTES;
        folder->all.sums[0] += below->sums[0];
        folder->all.sums[1] += below->sums[1];
    }
}

static int update(struct project *project, struct scope *scope, struct folder *folder,
                  bool reads_all, struct err *err)
{
    OWNED_FD fd = -1;
    if (!reads_all && !folder->is_stale && !folder->has_stale_below)
        return 0;
    if ((reads_all || folder->is_stale) && open_folder(project, folder, &fd, &reads_all, err) < 0)
        return -1;

    OWNED_SCOPE own = {0};
    if (!scope || folder->repository) {
        scope = &own;
        if (scope_start(scope, project, folder, err) < 0)
            return -1;
    }
    if (ignore_push(&scope->ignore, folder->path, buf_span(&folder->rules), err) < 0 ||
        (fd >= 0 && list_folder(project, scope, folder, fd, err) < 0))
        return -1;
    fd_close(&fd);

    for_each_item(item, folder)
        if (item->role == ITEM_FOLDER && update(project, scope, item->folder, reads_all, err) < 0)
            return -1;
    ignore_pop(&scope->ignore);
    sum_up(folder);
    folder->is_stale = folder->has_stale_below = false;
    return 0;
}

static bool mark_stale(struct watch *watch, struct folder *folder)
{
    folder->is_stale |= watch_has_fired(watch, &folder->watched);
    for_each_item(item, folder)
        if (item->role == ITEM_FOLDER)
            folder->has_stale_below |= mark_stale(watch, item->folder);
    return folder->is_stale || folder->has_stale_below;
}

int tree_update(struct project *project, bool reads_all, struct err *err)
{
    if (!project->top && !(project->top = folder_new("")))
        return err_no_memory(err);
    mark_stale(&project->watch, project->top);
    watch_sweep(&project->watch);
    return update(project, NULL, project->top, reads_all, err);
}
