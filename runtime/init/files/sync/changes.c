/* A walk finds what is new, and looks at most bases on its way. The others are looked at after. */
#include "runtime/init/files/sync/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/init/files/path.h"
#include "runtime/init/files/sync/tree.h"
#include "runtime/sync/ignore.h"

#define DEPTH_MAX 256
#define GIT_CONFIG ".git/config"
#define GIT_EXCLUDES ".git/info/exclude"
#define GIT_HEAD ".git/HEAD"
#define GIT_HOOKS ".git/hooks"

struct search {
    int root_fd;
    struct bases *bases;
    int64_t deadline_ms;
    struct changes *out;
    struct ignore ignore;
    char path[SYNC_PATH_MAX];
};

void changes_free(struct changes *changes)
{
    for (size_t i = 0; i < changes_count(changes); i++)
        free((char *)changes_at(changes, i)->path);
    buf_free(&changes->items);
}

static int add_change(struct search *search, const char *path, const struct sync_version *version,
                      struct err *err)
{
    if (changes_count(search->out) == SYNC_ENTRIES_MAX)
        return err_set(err, ERR_LIMIT,
                       "Over %d files have changed. Delete those that a build made, or add them to "
                       ".gitignore.",
                       SYNC_ENTRIES_MAX);
    OWNED char *copy = strdup(path);
    if (copy)
        buf_append(&search->out->items, &(struct sync_change){copy, *version},
                   sizeof(struct sync_change));
    if (!copy || search->out->items.failed)
        return err_no_memory(err);
    copy = NULL; // NOLINT(clang-analyzer-unix.Malloc): the array has it
    return 0;
}

static int check_time(const struct search *search, struct err *err)
{
    if (clock_monotonic_ms() < search->deadline_ms)
        return 0;
    return err_set(err, ERR_UNAVAILABLE, "Looking for changes in the workspace took too long.");
}

static int compare(struct search *search, const char *path, const struct base *base,
                   struct err *err)
{
    struct sync_version version = {0};
    if (check_time(search, err) < 0)
        return -1;
    if (search->root_fd >= 0 && sync_version_at(search->root_fd, path, &version) < 0) {
        if (!tree_is_obstacle(errno))
            return path_explain(path, "read", errno, err);
        version = (struct sync_version){.kind = SYNC_OTHER};
    }
    bool differs = base ? !sync_version_equal(&version, &base->entry.base)
                        : sync_kind_is_file(version.kind) || version.kind == SYNC_LINK;
    return differs ? add_change(search, path, &version, err) : 0;
}

/* A volume that is mounted in the project is no part of it. */
static int open_folder(int folder_fd, const char *name)
{
    return fd_open_resolved(folder_fd, name, O_RDONLY | O_DIRECTORY, 0,
                            RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

static int walk(struct search *search, int parent_fd, const char *name, int depth, struct err *err);

/* One that the host has too. There as here, the rules around it don't reach into it. */
static bool is_inner_repository(const struct search *search)
{
    char path[SYNC_PATH_MAX + sizeof(GIT_HEAD)];
    stpcpy(stpcpy(stpcpy(path, search->path), "/"), GIT_HEAD);
    return bases_find(search->bases, path) != NULL;
}

static int walk_repository(struct search *search, int parent_fd, const char *name, int depth,
                           struct err *err)
{
    OWNED_BUF excludes = {0};
    OWNED_FD folder_fd = open_folder(parent_fd, name);
    OWNED_FD fd = sync_path_open(folder_fd, GIT_EXCLUDES, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (fd >= 0)
        fd_read_all(fd, IGNORE_FILE_MAX_BYTES, &excludes);

    struct ignore outer = search->ignore;
    search->ignore = (struct ignore){0};
    int result = ignore_push(&search->ignore, search->path, buf_span(&excludes), err)
                     ?: walk(search, parent_fd, name, depth, err);
    ignore_free(&search->ignore);
    search->ignore = outer;
    return result;
}

static int visit(struct search *search, int folder_fd, const struct dirent *item, int depth,
                 struct err *err)
{
    struct base *base = bases_find(search->bases, search->path);
    struct stat status = {.st_mode = DTTOIF(item->d_type)};
    if ((item->d_type == DT_UNKNOWN || (base && base->own_stamp)) &&
        fstatat(folder_fd, item->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;

    bool is_folder = S_ISDIR(status.st_mode);
    if (base && !is_folder) {
        base->is_seen = base->own_stamp == tree_stamp(&status);
        return 0;
    }
    if (is_folder && depth < DEPTH_MAX && is_inner_repository(search))
        return walk_repository(search, folder_fd, item->d_name, depth + 1, err);
    if (ignore_matches(&search->ignore, search->path, is_folder) || depth == DEPTH_MAX) {
        search->out->ignored_count++;
        return 0;
    }
    return is_folder ? walk(search, folder_fd, item->d_name, depth + 1, err)
                     : compare(search, search->path, NULL, err);
}

/* `search->path` is the folder's, and is so again afterwards. */
static int walk(struct search *search, int parent_fd, const char *name, int depth, struct err *err)
{
    OWNED_FD fd = open_folder(parent_fd, name);
    OWNED_DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        return tree_is_obstacle(errno) ? 0 : path_explain(search->path, "list", errno, err);
    int folder_fd = fd_take(&fd);
    if (check_time(search, err) < 0 ||
        ignore_push_at(&search->ignore, search->path, folder_fd, err) < 0)
        return -1;

    size_t length = strlen(search->path);
    char *end = search->path + length + (length > 0);
    for (const struct dirent *item; (item = folder_next(listing));) {
        size_t size = strlen(item->d_name) + 1;
        if (sync_path_is_gits(item->d_name))
            continue;
        if (end + size > search->path + sizeof(search->path)) {
            search->out->ignored_count++;
            continue;
        }
        search->path[length] = '/';
        memcpy(end, item->d_name, size);
        if (visit(search, folder_fd, item, depth, err) < 0)
            return -1;
    }
    search->path[length] = '\0';
    ignore_pop(&search->ignore);
    return 0;
}

static int compare_if_new(struct search *search, const char *path, struct err *err)
{
    return bases_find(search->bases, path) ? 0 : compare(search, path, NULL, err);
}

static int find_new_hooks(struct search *search, struct err *err)
{
    OWNED_FD fd = open_folder(search->root_fd, GIT_HOOKS);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    for (const struct dirent *item; listing && (item = folder_next(listing));) {
        stpcpy(stpcpy(search->path, GIT_HOOKS "/"), item->d_name);
        const char *suffix = strrchr(item->d_name, '.');
        if ((!suffix || strcmp(suffix, ".sample") != 0) &&
            compare_if_new(search, search->path, err) < 0)
            return -1;
    }
    return compare_if_new(search, GIT_CONFIG, err);
}

static bool is_listed(const struct base *base)
{
    const char *path = base->entry.path;
    return !(base->entry.flags & SYNC_GITS) || strcmp(path, GIT_CONFIG) == 0 ||
           span_starts_with(span_of_string(path), GIT_HOOKS "/");
}

static int compare_changes(const void *a, const void *b)
{
    return strcmp(((const struct sync_change *)a)->path, ((const struct sync_change *)b)->path);
}

static void search_free(struct search *search)
{
    ignore_free(&search->ignore);
}

int changes_find(int root_fd, struct bases *bases, int64_t deadline_ms, struct changes *out,
                 struct err *err)
{
    CLEANUP(search_free) struct search search = {root_fd, bases, deadline_ms, .out = out};
    for (size_t i = 0; i < bases->count; i++)
        bases->items[i]->is_seen = false;
    if (root_fd >= 0 &&
        (ignore_push(&search.ignore, "", buf_span(&bases->excludes), err) < 0 ||
         walk(&search, root_fd, ".", 0, err) < 0 || find_new_hooks(&search, err) < 0))
        return -1;

    for (size_t i = 0; i < bases->count; i++) {
        const struct base *base = bases->items[i];
        if (!base->is_seen && !base_has_ended(base) && is_listed(base) &&
            compare(&search, base->entry.path, base, err) < 0)
            return -1;
    }

    /* A listing may name twice what is renamed meanwhile. */
    struct sync_change *items = (struct sync_change *)out->items.data;
    size_t kept = 0;
    if (items)
        qsort(items, changes_count(out), sizeof(*items), compare_changes);
    for (size_t i = 0; items && i < changes_count(out); i++) {
        if (kept > 0 && compare_changes(&items[kept - 1], &items[i]) == 0)
            free((char *)items[i].path);
        else
            items[kept++] = items[i];
    }
    buf_truncate(&out->items, kept * sizeof(*items));
    return 0;
}
