/* What is ignored beyond the project's own .gitignore files, and what --include adds. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/project_tree.h"
#include "runtime/base/fd.h"

/* Where there is no repository, nobody has had a reason to list these. */
static const char default_excludes[] = ".env\n"
                                       ".env.*\n"
                                       "!.env*.example\n"
                                       "!.env*.sample\n"
                                       "!.env*.template\n"
                                       "!.env*.dist\n"
                                       "node_modules\n";

void scope_free(struct scope *scope)
{
    ignore_free(&scope->ignore);
}

int scope_start(struct scope *scope, const struct project *project, const struct folder *folder,
                struct err *err)
{
    scope->repository = folder->repository ?: project->outer;
    return ignore_push(&scope->ignore, folder->path,
                       folder == project->top ? buf_span(&project->excludes)
                                              : repository_excludes(folder->repository),
                       err);
}

enum tracking scope_tracks(const struct scope *scope, const struct project *project,
                           const char *path)
{
    if (!scope->repository)
        return TRACKS_NONE;
    if (scope->repository == project->outer) {
        char whole[PATH_MAX + SYNC_PATH_MAX];
        snprintf(whole, sizeof(whole), "%s/%s", project->outer_prefix, path);
        return repository_tracks(scope->repository, whole);
    }
    size_t length = strlen(repository_folder(scope->repository));
    return repository_tracks(scope->repository, path + length + (length > 0));
}

int rules_set_includes(struct project *project, const char *const *globs, struct err *err)
{
    OWNED_BUF rules = {0};
    for (; globs && *globs; globs++) {
        const char *glob = *globs;
        if (place_contains(project->path, glob))
            glob += strlen(project->path);
        else if (span_starts_with(span_of_string(glob), "./"))
            glob++;

        OWNED char *parts = NULL;
        if (asprintf(&parts, "/%s/", glob) < 0)
            return err_no_memory(err);
        if (!glob[strspn(glob, "/")] || glob[0] == '!' || strchr(glob, '\n') ||
            strstr(parts, "/../") || strstr(parts, "/./"))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "--include \"%s\" is not a pattern for files in the workspace. Write "
                           "it as in .gitignore, such as .env or config/*.local.json.",
                           *globs);
        buf_printf(&rules, "%s%s\n", glob[0] == '#' ? "\\" : "", glob);
        project->has_includes = true;
    }
    return rules.failed ? err_no_memory(err)
                        : ignore_push(&project->includes, "", buf_span(&rules), err);
}

/* Like git, it stays on one file system, and takes none that a stranger has put above. */
static int find_outer(struct project *project, struct err *err)
{
    struct stat own;
    char root[PATH_MAX];
    struct repository *found = NULL;
    if (fstat(project->fd, &own) < 0)
        return err_from_errno(err, "look at %s", project->path);

    memcpy(root, project->path, sizeof(root));
    while (!project->top->repository && !found && place_go_up(root)) {
        struct stat status;
        OWNED_FD fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0 || status.st_dev != own.st_dev)
            break;
        if (fstatat(fd, ".git", &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            (status.st_uid == own.st_uid || status.st_uid == geteuid()) &&
            repository_open(root, "", &found, err) < 0 && err->code != ERR_NOT_FOUND)
            return -1;
    }

    const char *prefix = found ? project->path + strlen(root) + (root[1] != '\0') : NULL;
    if (!project->outer || prefix != project->outer_prefix) {
        repository_free(&project->outer);
        project->outer = TAKE(found);
        project->outer_prefix = prefix;
    }
    repository_free(&found);
    if (!project->outer)
        return 0;
    return repository_refresh(project->outer, &project->watch, &project->top->watched, err);
}

/*
 * Appends the rules from the outer repository's top down to the project. Returns 0 if they ignore
 * the project itself, as those of a repository of dotfiles do: then it is no part of that.
 */
static int read_outer(struct project *project, struct buf *out, struct err *err)
{
    OWNED_IGNORE ignore = {0};
    const char *prefix = project->outer_prefix;
    if (ignore_push(&ignore, "", repository_excludes(project->outer), err) < 0)
        return -1;
    ignore_rebase(repository_excludes(project->outer), prefix, out);

    bool is_ignored = false;
    for (const char *rest = prefix; *rest;) {
        char folder[PATH_MAX];
        OWNED_BUF text = {0};
        snprintf(folder, sizeof(folder), "%.*s", (int)(rest - project->path), project->path);
        watch_add_path(&project->watch, &project->top->watched, folder);
        OWNED_FD fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
            return err_from_errno(err, "open %s", folder);
        if (ignore_read_at(folder, fd, &text, err) < 0)
            return -1;
        ignore_rebase(buf_span(&text), rest, out);

        snprintf(folder, sizeof(folder), "%.*s", (int)(rest - prefix) - (rest > prefix), prefix);
        if (ignore_push(&ignore, folder, buf_span(&text), err) < 0)
            return -1;
        rest += strcspn(rest, "/");
        snprintf(folder, sizeof(folder), "%.*s", (int)(rest - prefix), prefix);
        is_ignored |= ignore_matches(&ignore, folder, true);
        rest += *rest == '/';
    }
    return !is_ignored;
}

int rules_read_top(struct project *project, bool *out_have_changed, struct err *err)
{
    OWNED_BUF excludes = {0};
    if (find_outer(project, err) < 0)
        return -1;
    int is_within = project->outer ? read_outer(project, &excludes, err) : 0;
    if (is_within < 0)
        return -1;

    if (project->top->repository) {
        buf_append_span(&excludes, repository_excludes(project->top->repository));
    } else if (!is_within) {
        buf_truncate(&excludes, 0);
        buf_append_string(&excludes, default_excludes);
    }
    if (excludes.failed)
        return err_no_memory(err);

    uint64_t stamp = project->outer ? repository_rules_stamp(project->outer) : 0;
    *out_have_changed |= stamp != project->outer_rules ||
                         !span_equal(buf_span(&excludes), buf_span(&project->excludes));
    project->outer_rules = stamp;
    project->is_within_outer = is_within;
    buf_free(&project->excludes);
    project->excludes = excludes;
    excludes = (struct buf){0};
    return 0;
}

/* The item of the folder that `path` goes on into at `slash`, or NULL. */
static const struct item *find_step(const struct folder *folder, const char *path,
                                    const char *slash)
{
    char key[SYNC_PATH_MAX + 1];
    snprintf(key, sizeof(key), "%.*s/", (int)(slash - path), path);
    return folder ? tree_find_item(folder, key) : NULL;
}

/* Leaves `scope` as it is for the path's folder. */
static int match(const struct project *project, const char *path, bool is_folder,
                 project_rules *rules, void *context, struct scope *scope, struct err *err)
{
    const struct folder *folder = project->top;
    bool is_ignored = false;
    for (const char *rest = path;; rest++) {
        if (folder && (folder->repository || folder == project->top)) {
            scope_free(scope);
            is_ignored = false;
            if (scope_start(scope, project, folder, err) < 0)
                return -1;
        }
        if (folder) {
            struct span text = buf_span(&folder->rules);
            if (folder->is_unreadable)
                return 1;
            if (ignore_push(&scope->ignore, folder->path,
                            rules ? rules(context, folder->path, text) : text, err) < 0)
                return -1;
        }
        rest = strchr(rest, '/');
        if (!rest)
            return is_ignored || ignore_matches(&scope->ignore, path, is_folder);

        char above[SYNC_PATH_MAX];
        snprintf(above, sizeof(above), "%.*s", (int)(rest - path), path);
        is_ignored = is_ignored || ignore_matches(&scope->ignore, above, true);
        const struct item *item = find_step(folder, path, rest);
        folder = item ? item->folder : NULL;
    }
}

int project_rules_match(const struct project *project, const char *path, bool is_folder,
                        project_rules *rules, void *context, struct err *err)
{
    OWNED_SCOPE scope = {0};
    return match(project, path, is_folder, rules, context, &scope, err);
}

/* If memory runs out, it is taken for ignored, which keeps it from being written. */
bool project_ignores(struct project *project, const char *path, bool is_folder)
{
    struct err err;
    OWNED_SCOPE scope = {0};
    int result = match(project, path, is_folder, NULL, NULL, &scope, &err);
    if (result <= 0)
        return result < 0;
    enum tracking tracking = scope_tracks(&scope, project, path);
    return tracking == TRACKS_NONE || is_folder == (tracking == TRACKS_FILE);
}

static void list_withheld(const struct folder *folder, struct buf *out_paths)
{
    for_each_item(item, folder) {
        bool is_folder = item->role == ITEM_FOLDER;
        if (item->role == ITEM_LEFT_OUT || (item->role == ITEM_FILE && item->file.is_included) ||
            (is_folder && item->folder->is_ignored))
            buf_append(out_paths, item->file.path, strlen(item->file.path) + 1);
        if (is_folder && !item->folder->is_included)
            list_withheld(item->folder, out_paths);
    }
}

void project_list_withheld(const struct project *project, struct buf *out_paths)
{
    list_withheld(project->top, out_paths);
}

static bool meets_left_out(const struct folder *folder, const char *path)
{
    for (const char *rest = path;; rest++) {
        rest += strcspn(rest, "/");
        const struct item *file = *rest ? NULL : tree_find_item(folder, path);
        if (file && file->role != ITEM_IF_EMPTY)
            return file->role == ITEM_LEFT_OUT;
        const struct item *item = find_step(folder, path, rest);
        if (!item || item->role == ITEM_LEFT_OUT || item->folder->is_unreadable)
            return item != NULL;
        folder = item->folder;
        if (!*rest)
            return folder->all.file_count == 0 && !tree_is_bare(folder);
    }
}

bool project_leaves_out(struct project *project, const char *path)
{
    if (!project->top || !meets_left_out(project->top, path))
        return false;
    OWNED_FD fd = sync_path_open(project->fd, path, O_PATH | O_NOFOLLOW, 0);
    return fd >= 0 || (errno != ENOENT && errno != ENOTDIR && errno != ELOOP);
}
