#include "runtime/init/files/walk.h"

#include <errno.h>
#include <fcntl.h>

#include "runtime/init/files/path.h"

#define NAME_BYTES_MAX (8 * MIB)

/* A folder's entries. Each is a byte for its type, and its name with a NUL. */
struct names {
    struct buf packed;
    const char **sorted;
    size_t count;
};

static void names_free(struct names *names)
{
    buf_free(&names->packed);
    free((void *)names->sorted);
}

bool walk_is_over(struct walk *walk)
{
    uint32_t *cut = &walk->job->reply.walk.cut;
    if (*cut & (FILES_CUT_RESULTS | FILES_CUT_BYTES | FILES_CUT_TIME))
        return true;
    if (!files_job_is_late(walk->job))
        return false;
    *cut |= FILES_CUT_TIME;
    return true;
}

bool walk_keep_rows(struct walk *walk, size_t length_before)
{
    if (walk->job->data.length <= FILES_ROWS_BYTES_MAX)
        return true;
    buf_truncate(&walk->job->data, length_before);
    walk->job->reply.walk.cut |= FILES_CUT_BYTES;
    return false;
}

/* Returns the new path, as far as the glob sees it. */
static const char *enter(struct walk *walk, size_t folder_length, const char *name)
{
    buf_truncate(&walk->path, folder_length);
    buf_append_string(&walk->path, name);
    return buf_string(&walk->path) + MIN(walk->start_length, walk->path.length);
}

static uint8_t type_of(int folder_fd, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type == DT_UNKNOWN &&
        fstatat(folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return IFTODT(status.st_mode);
    return entry->d_type;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a + 1, *(const char *const *)b + 1);
}

/* Keeps folders and what the glob matches, so that a glob gets through a folder of any size. */
static int read_names(struct walk *walk, int folder_fd, struct names *names, struct err *err)
{
    size_t folder_length = walk->path.length;
    OWNED_DIR *listing = folder_list(folder_fd);
    walk->job->reply.walk.unreadable += !listing;

    for (const struct dirent *entry;
         listing && !walk_is_over(walk) && (entry = folder_next(listing));) {
        uint8_t type = type_of(folder_fd, entry);
        if (type != DT_DIR && !glob_matches(&walk->glob, enter(walk, folder_length, entry->d_name)))
            continue;
        if (walk->name_bytes + names->packed.length > NAME_BYTES_MAX) {
            walk->job->reply.walk.cut |= FILES_CUT_NAMES;
            break;
        }
        buf_append_byte(&names->packed, type);
        buf_append(&names->packed, entry->d_name, strlen(entry->d_name) + 1);
        names->count++;
    }
    buf_truncate(&walk->path, folder_length);

    names->sorted = calloc(names->count + 1, sizeof(*names->sorted));
    if (!names->sorted || names->packed.failed)
        return err_no_memory(err);
    const char *at = (const char *)names->packed.data;
    for (size_t i = 0; i < names->count; i++, at += strlen(at + 1) + 2)
        names->sorted[i] = at;
    qsort((void *)names->sorted, names->count, sizeof(*names->sorted), compare_names);
    return 0;
}

static bool is_clutter(const struct walk *walk, const char *name)
{
    return (strcmp(name, ".git") == 0 || strcmp(name, "node_modules") == 0) &&
           !glob_names(&walk->glob, name);
}

static int walk_folder(struct walk *walk, int folder_fd, uint32_t level, struct err *err);

static int descend(struct walk *walk, const struct walk_entry *entry, uint32_t level,
                   struct err *err)
{
    struct files_walk_reply *reply = &walk->job->reply.walk;
    if (level >= walk->depth) {
        reply->cut |= level >= FILES_DEPTH_MAX ? FILES_CUT_DEPTH : 0;
        return 0;
    }
    if (is_clutter(walk, entry->name)) {
        reply->skipped_folders++;
        return 0;
    }

    OWNED_FD fd =
        openat(entry->folder_fd, entry->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0) {
        reply->unreadable += errno != ENOENT;
        return 0;
    }
    if (path_is_of_kernel(fd) && !path_is_of_kernel(entry->folder_fd)) {
        reply->skipped_folders++;
        return 0;
    }
    buf_append_byte(&walk->path, '/');
    return walk_folder(walk, fd, level + 1, err);
}

static int walk_folder(struct walk *walk, int folder_fd, uint32_t level, struct err *err)
{
    CLEANUP(names_free) struct names names = {0};
    if (read_names(walk, folder_fd, &names, err) < 0)
        return -1;

    size_t folder_length = walk->path.length;
    walk->name_bytes += names.packed.length;
    for (size_t i = 0; i < names.count && !walk_is_over(walk); i++) {
        struct walk_entry entry = {folder_fd, names.sorted[i] + 1, .type = names.sorted[i][0]};
        const char *seen = enter(walk, folder_length, entry.name);
        entry.path = buf_string(&walk->path);
        if (walk->path.failed)
            return err_no_memory(err);

        bool is_folder = entry.type == DT_DIR;
        if ((!is_folder || glob_matches(&walk->glob, seen)) && walk->visit(walk, &entry, err) < 0)
            return -1;
        if (is_folder && glob_may_match_below(&walk->glob, seen) &&
            descend(walk, &entry, level, err) < 0)
            return -1;
    }
    walk->name_bytes -= names.packed.length;
    return 0;
}

static int walk_start(struct walk *walk, struct err *err)
{
    const char *path = walk->job->request.path;
    struct stat status;
    if (stat(path, &status) < 0)
        return path_explain(path, walk->verb, errno, err);
    if (!S_ISDIR(status.st_mode))
        return walk->visit(
            walk, &(struct walk_entry){AT_FDCWD, path, path, IFTODT(status.st_mode), true}, err);

    OWNED_FD fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return path_explain(path, walk->verb, errno, err);
    if (strcmp(path, ".") != 0 && strcmp(path, "./") != 0)
        buf_printf(&walk->path, "%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/");
    walk->start_length = walk->path.length;
    return walk_folder(walk, fd, 1, err);
}

int walk_run(struct walk *walk, const char *glob, struct err *err)
{
    if (glob[0] == '/')
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "glob is relative to path, so it can't start with \"/\". Put the folder in "
                       "path, and the rest in glob.");

    walk->depth = MIN(walk->depth, FILES_DEPTH_MAX);
    int result = glob_parse(&walk->glob, glob, err) < 0 ? -1 : walk_start(walk, err);
    walk->job->reply.walk.rows = buf_span(&walk->job->data);
    glob_free(&walk->glob);
    buf_free(&walk->path);
    return result;
}
