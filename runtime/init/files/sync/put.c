#include "runtime/init/files/sync/put.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "runtime/init/files/path.h"
#include "runtime/init/files/sync/tree.h"

/* Beside the bases, so that the project never has a file that is half written. */
#define DRAFT_NAME "draft"
#define NS_PER_SECOND 1000000000

/* One put. Its steps return 1 when done, 0 if something in the tree is in the way, or -1. */
struct work {
    struct putter *putter;
    struct sync_put put;
    struct sync_version version;
    struct timespec mtime;
    bool has_draft;
    uint64_t own_stamp;
};

void putter_free(struct putter *putter)
{
    buf_free(&putter->refused);
    buf_free(&putter->removed);
    buf_free(&putter->parent);
    fd_close(&putter->parent_fd);
}

static void work_free(struct work *work)
{
    if (work->has_draft)
        unlinkat(work->putter->bases->state_fd, DRAFT_NAME, 0);
}

static int explain(const struct work *work, struct err *err)
{
    return path_explain(work->put.path, "write", errno, err);
}

static int outcome_of(int result, const struct work *work, struct err *err)
{
    return result == 0 ? 1 : tree_is_obstacle(errno) ? 0 : explain(work, err);
}

static int take_room(struct work *work, uint64_t bytes, struct err *err)
{
    if (bytes > work->putter->room_bytes)
        return path_explain(work->put.path, "write", EDQUOT, err);
    work->putter->room_bytes -= bytes;
    return 0;
}

static int create_file(const struct work *work, int folder_fd, const char *name)
{
    return openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  work->put.kind == SYNC_PROGRAM ? 0755 : 0644);
}

static int set_time(const struct work *work, int fd)
{
    return futimens(fd, (const struct timespec[]){work->mtime, work->mtime});
}

/*
 * The kernel dates a write by a coarse clock, and ours is finer. So a file that still has our time
 * hasn't been written since, and no later write can leave it the same stamp.
 */
static void note_stamp(struct work *work, const struct stat *status)
{
    if (status->st_mtim.tv_sec == work->mtime.tv_sec &&
        status->st_mtim.tv_nsec == work->mtime.tv_nsec)
        work->own_stamp = tree_stamp(status);
}

static int make_link(const struct work *work, int folder_fd, const char *name)
{
    char target[SYNC_PATH_MAX];
    snprintf(target, sizeof(target), "%.*s", (int)work->put.content.length, work->put.content.data);
    return symlinkat(target, folder_fd, name);
}

static int make_draft(struct work *work, struct err *err)
{
    int state_fd = work->putter->bases->state_fd;
    if (work->has_draft)
        return 0;
    work->has_draft = true;
    unlinkat(state_fd, DRAFT_NAME, 0);
    if (work->put.kind == SYNC_LINK)
        return make_link(work, state_fd, DRAFT_NAME) < 0 ? explain(work, err) : 0;

    OWNED_FD fd = create_file(work, state_fd, DRAFT_NAME);
    if (fd < 0 || fd_write_all(fd, work->put.content) < 0 || set_time(work, fd) < 0)
        return explain(work, err);
    return 0;
}

static int receive_large(struct work *work, put_source *source, void *context, struct err *err)
{
    OWNED_HASHER *hasher = sync_hasher_new();
    OWNED_FD fd = -1;
    if (!hasher)
        return err_no_memory(err);
    work->has_draft = work->put.effects & (SYNC_WRITES | SYNC_SETS_THEIRS);
    if (work->has_draft) {
        unlinkat(work->putter->bases->state_fd, DRAFT_NAME, 0);
        fd = create_file(work, work->putter->bases->state_fd, DRAFT_NAME);
        if (fd < 0)
            return explain(work, err);
    }

    struct span content = work->put.content;
    for (bool has_more = true;;) {
        sync_hasher_add(hasher, content);
        if (fd >= 0 && take_room(work, content.length, err) < 0)
            return -1;
        if (fd >= 0 && fd_write_all(fd, content) < 0)
            return explain(work, err);
        if (!has_more)
            break;
        if (source(context, &content, &has_more, err) < 0)
            return -1;
    }
    work->put.content = span_of("", 0);
    work->version = sync_hasher_finish(hasher, work->put.kind);
    return fd >= 0 && set_time(work, fd) < 0 ? explain(work, err) : 0;
}

/* The way of an import: no look, no draft, and one walk to each folder. */
static int create_in_place(struct work *work, struct err *err)
{
    struct putter *putter = work->putter;
    const char *name = tree_name_of(work->put.path);
    struct span folder = span_of(work->put.path, (size_t)(name - work->put.path));
    if (putter->parent_fd < 0 || putter->parent.failed ||
        !span_equal(folder, buf_span(&putter->parent))) {
        fd_close(&putter->parent_fd);
        buf_truncate(&putter->parent, 0);
        buf_append_span(&putter->parent, folder);
        putter->parent_fd = tree_open_parent(putter->root_fd, work->put.path);
    }
    OWNED_FD fd = putter->parent_fd < 0 ? -1 : create_file(work, putter->parent_fd, name);
    if (fd < 0)
        return outcome_of(-1, work, err);

    struct stat status;
    if (fd_write_all(fd, work->put.content) < 0 || set_time(work, fd) < 0 || fstat(fd, &status) < 0)
        return explain(work, err);
    note_stamp(work, &status);
    return 1;
}

static void prune_above(int root_fd, const struct bases *bases, char *path)
{
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        const struct base *base = bases ? bases_find(bases, path) : NULL;
        struct sync_version version;
        if ((base && base->entry.base.kind == SYNC_FOLDER) ||
            sync_version_at(root_fd, path, &version) < 0 || version.kind != SYNC_FOLDER ||
            tree_remove(root_fd, path) < 0)
            return;
    }
}

void putter_prune(struct putter *putter)
{
    fd_close(&putter->parent_fd);
    for (size_t at = 0; at < putter->removed.length;) {
        char *path = (char *)putter->removed.data + at;
        at += strlen(path) + 1;
        prune_above(putter->root_fd, putter->bases, path);
    }
    buf_truncate(&putter->removed, 0);
}

static int look(struct work *work, struct sync_version *out, struct err *err)
{
    if (sync_version_at(work->putter->root_fd, work->put.path, out) == 0)
        return 0;
    *out = (struct sync_version){.kind = SYNC_OTHER};
    return tree_is_obstacle(errno) ? 0 : path_explain(work->put.path, "read", errno, err);
}

static int write_folder(const struct work *work, struct err *err)
{
    int root_fd = work->putter->root_fd;
    OWNED_FD parent_fd = tree_open_parent(root_fd, work->put.path);
    return outcome_of(parent_fd < 0 || tree_remove(root_fd, work->put.path) < 0
                          ? -1
                          : mkdirat(parent_fd, tree_name_of(work->put.path), 0755),
                      work, err);
}

static int write_path(struct work *work, const struct sync_version *current, struct err *err)
{
    struct putter *putter = work->putter;
    const char *path = work->put.path;
    if (sync_version_equal(current, &work->version))
        return 1;
    if (current->kind == SYNC_OTHER)
        return work->put.kind == SYNC_NONE;
    if (work->put.kind == SYNC_FOLDER)
        return write_folder(work, err);
    if (work->put.kind == SYNC_NONE) {
        /* A folder is only removed once it is known to have stayed empty. */
        buf_printf(&putter->removed, "%s%s", path, current->kind == SYNC_FOLDER ? "/" : "");
        buf_append_byte(&putter->removed, '\0');
        return current->kind == SYNC_FOLDER
                   ? 1
                   : outcome_of(tree_remove(putter->root_fd, path), work, err);
    }

    struct stat status;
    if (make_draft(work, err) < 0)
        return -1;
    if (tree_move_in(putter->bases->state_fd, DRAFT_NAME, putter->root_fd, path, &status) < 0)
        return outcome_of(-1, work, err);
    work->has_draft = false;
    note_stamp(work, &status);
    return 1;
}

static int write_theirs(struct work *work, struct err *err)
{
    int state_fd = work->putter->bases->state_fd;
    struct stat status;
    OWNED_FD theirs_fd = -1;
    if (folder_make_at(state_fd, THEIRS_NAME, 0755, &theirs_fd, err) < 0)
        return tree_is_obstacle(err->errnum) ? 0 : -1;
    if (make_draft(work, err) < 0)
        return -1;
    return outcome_of(tree_move_in(state_fd, DRAFT_NAME, theirs_fd, work->put.path, &status), work,
                      err);
}

static void remove_theirs(const struct work *work)
{
    char path[SYNC_PATH_MAX];
    OWNED_FD theirs_fd =
        sync_path_open(work->putter->bases->state_fd, THEIRS_NAME, O_PATH | O_DIRECTORY, 0);
    snprintf(path, sizeof(path), "%s", work->put.path);
    if (theirs_fd >= 0 && tree_remove(theirs_fd, path) == 0)
        prune_above(theirs_fd, NULL, path);
}

static int keep_text(struct work *work, struct text_place *out_place, struct err *err)
{
    struct span content = work->put.content;
    *out_place = (struct text_place){0};
    if (content.length == 0 || (work->put.flags & SYNC_GITS) ||
        memchr(content.data, '\0', content.length))
        return 0;
    return take_room(work, content.length, err)
               ?: texts_add(&work->putter->bases->texts, content, out_place, err);
}

static int record(struct work *work, struct err *err)
{
    const struct sync_put *put = &work->put;
    struct base *base;
    struct text_place text;
    if (!(put->effects & (SYNC_SETS_BASE | SYNC_SETS_THEIRS)))
        return 0;
    if (bases_get(work->putter->bases, put->path, &base, err) < 0)
        return -1;

    /* A fresh sandbox has these from an earlier import, and the user may have meant them gone. */
    if (work->putter->is_fresh &&
        texts_erase(&work->putter->bases->texts, base->base_text, base->entry.base.size, err) < 0)
        return -1;

    /* The file has changed by now, so the base follows even if its text can't be kept. */
    int result = keep_text(work, &text, err);
    if (put->effects & SYNC_SETS_THEIRS) {
        base->entry.has_conflict = true;
        base->entry.theirs = work->version;
        base->theirs_text = text;
    } else {
        if (base->entry.has_conflict)
            remove_theirs(work);
        *base = (struct base){.entry = {base->entry.path, .base = work->version},
                              .own_stamp = work->own_stamp,
                              .base_text = text};
    }
    base->entry.flags = put->flags;
    base->entry.stamp = put->stamp;
    work->putter->bases->is_changed = true;
    return result;
}

static int carry_out(struct work *work, struct sync_version *out_current, struct err *err)
{
    const struct sync_put *put = &work->put;
    bool writes = put->effects & SYNC_WRITES;
    if (writes && work->putter->is_fresh && !work->has_draft && sync_kind_is_file(put->kind) &&
        put->expected.kind == SYNC_NONE) {
        int result = create_in_place(work, err);
        if (result != 0)
            return result;
    }

    if ((writes || put->has_expected) && look(work, out_current, err) < 0)
        return -1;
    if (writes && out_current->kind == SYNC_FOLDER && put->kind != SYNC_FOLDER &&
        put->kind != SYNC_NONE) {
        putter_prune(work->putter);
        if (look(work, out_current, err) < 0)
            return -1;
    }
    if (put->has_expected && !sync_version_equal(out_current, &put->expected) &&
        !sync_version_equal(out_current, &work->version))
        return 0;
    if (put->effects & SYNC_SETS_THEIRS)
        return write_theirs(work, err);
    return writes ? write_path(work, out_current, err) : 1;
}

int putter_put(struct putter *putter, const struct sync_put *put, put_source *source, void *context,
               struct err *err)
{
    /* Further messages take the place of this one. */
    char path[SYNC_PATH_MAX];
    CLEANUP(work_free) struct work work = {putter, .put = *put};
    work.put.path = memcpy(path, put->path, strlen(put->path) + 1);
    work.mtime = (struct timespec){put->mtime_ns / NS_PER_SECOND, put->mtime_ns % NS_PER_SECOND};
    if (put->mtime_ns == 0)
        clock_gettime(CLOCK_REALTIME, &work.mtime);

    if (!put->has_more)
        work.version = sync_version_of(put->kind, put->content);
    if ((put->has_more ? receive_large(&work, source, context, err)
                       : take_room(&work, put->content.length, err)) < 0)
        return -1;

    struct sync_change refusal = {path, .version.kind = SYNC_OTHER};
    int result = carry_out(&work, &refusal.version, err);
    if (result != 0)
        return result < 0 ? -1 : record(&work, err);
    sync_change_put(&putter->refused, &refusal);
    return putter->refused.failed ? err_no_memory(err) : 0;
}
