/* FILES_UNAPPLIED: the work that the user doesn't have yet. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "runtime/init/files/job.h"
#include "runtime/init/files/path.h"
#include "runtime/init/files/sync/changes.h"

#define BRANCHES "refs/heads"
#define INNER_HEAD "/.git/HEAD"
#define REFS_MAX_BYTES (64 * MIB)
#define BRANCH_DEPTH_MAX 32

/* `id` is a commit's. The host has those that some ref's base names. */
static bool is_new_commit(const struct bases *bases, struct span id)
{
    char line[80];
    int length = snprintf(line, sizeof(line), "%.*s\n", (int)MIN(id.length, 64), id.data);
    struct sync_version version = sync_version_of(SYNC_FILE, span_of(line, (size_t)length));
    for (size_t i = 0; i < bases->count; i++)
        if ((bases->items[i]->entry.flags & SYNC_GITS) &&
            sync_version_equal(&bases->items[i]->entry.base, &version))
            return false;
    return true;
}

static void read_refs(int folder_fd, const char *name, struct buf *out)
{
    OWNED_FD fd = sync_path_open(folder_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (fd >= 0)
        fd_read_all(fd, REFS_MAX_BYTES, out);
}

static struct span id_at(const char *text)
{
    return span_of(text, strspn(text, "0123456789abcdef"));
}

static bool ref_is_new(const struct bases *bases, int folder_fd, const char *name, int depth)
{
    OWNED_BUF text = {0};
    OWNED_FD fd = sync_path_open(folder_fd, name, O_RDONLY | O_DIRECTORY, 0);
    OWNED_DIR *listing = fd >= 0 && depth < BRANCH_DEPTH_MAX ? folder_list(fd) : NULL;
    for (const struct dirent *item; listing && (item = folder_next(listing));)
        if (ref_is_new(bases, fd, item->d_name, depth + 1))
            return true;

    read_refs(folder_fd, name, &text);
    struct span id = id_at(buf_string(&text));
    return id.length > 0 && is_new_commit(bases, id);
}

static bool has_new_commits(const struct bases *bases, int root_fd, const char *git_path)
{
    OWNED_BUF packed = {0};
    OWNED_FD git_fd = sync_path_open(root_fd, git_path, O_PATH | O_DIRECTORY, 0);
    if (git_fd < 0)
        return false;
    if (ref_is_new(bases, git_fd, "HEAD", 0) || ref_is_new(bases, git_fd, BRANCHES, 0) ||
        ref_is_new(bases, git_fd, "refs/stash", 0))
        return true;

    read_refs(git_fd, "packed-refs", &packed);
    char *rest = (char *)packed.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        struct span id = id_at(line);
        const char *name = line + id.length + 1;
        if (line[id.length] != ' ' || !span_starts_with(span_of_string(name), BRANCHES "/"))
            continue;
        OWNED_FD loose_fd = sync_path_open(git_fd, name, O_PATH, 0);
        if (loose_fd < 0 && is_new_commit(bases, id))
            return true;
    }
    return false;
}

/* Submodules and the like, which the host has too. */
static bool any_inner_has_new_commits(const struct bases *bases, int root_fd)
{
    for (size_t i = 0; i < bases->count; i++) {
        char git_path[SYNC_PATH_MAX];
        const char *path = bases->items[i]->entry.path;
        size_t length = strlen(path);
        if (length <= strlen(INNER_HEAD) ||
            strcmp(path + length - strlen(INNER_HEAD), INNER_HEAD) != 0)
            continue;
        snprintf(git_path, sizeof(git_path), "%.*s", (int)(length - strlen("/HEAD")), path);
        if (has_new_commits(bases, root_fd, git_path))
            return true;
    }
    return false;
}

static bool is_work(const struct bases *bases, const struct sync_change *change)
{
    const struct base *base = bases_find(bases, change->path);
    if (sync_path_is_gits(change->path))
        return false;
    return !base || !((base->entry.flags & SYNC_IGNORED) ||
                      (base->entry.base.kind == SYNC_FOLDER && change->version.kind == SYNC_NONE));
}

int files_unapplied(struct files_job *job, struct err *err)
{
    CLEANUP(bases_free) struct bases bases = BASES_NONE;
    OWNED_CHANGES changes = {0};
    OWNED_FD root_fd = open(job->request.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0 && errno != ENOENT)
        return path_explain(job->request.path, "list", errno, err);
    if (bases_load(&bases, SYNC_STATE_FOLDER, false, err) < 0 ||
        changes_find(root_fd, &bases, job->deadline_ms, &changes, err) < 0)
        return -1;

    struct files_unapplied_reply *reply = &job->reply.unapplied;
    for (size_t i = 0; i < changes_count(&changes); i++)
        if (is_work(&bases, changes_at(&changes, i)) && ++reply->count <= FILES_UNAPPLIED_PATHS_MAX)
            wire_put_string(&job->data, changes_at(&changes, i)->path);
    reply->paths = buf_span(&job->data);
    reply->has_commits =
        has_new_commits(&bases, root_fd, ".git") || any_inner_has_new_commits(&bases, root_fd);
    return 0;
}
