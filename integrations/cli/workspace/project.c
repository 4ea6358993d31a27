#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/project_root.h"
#include "integrations/cli/workspace/project_tree.h"
#include "runtime/base/fd.h"

void project_free(struct project **project)
{
    struct project *self = TAKE(*project);
    if (!self)
        return;
    tree_free(self, &self->top);
    repository_free(&self->outer);
    ignore_free(&self->includes);
    watch_free(&self->watch);
    buf_free(&self->excludes);
    buf_free(&self->paddocks);
    buf_free(&self->files);
    buf_free(&self->repositories);
    fd_close(&self->fd);
    free(self);
}

int project_open(const struct project_options *options, struct project **out_project,
                 struct err *err)
{
    OWNED_PROJECT *project = calloc(1, sizeof(*project));
    if (!project)
        return err_no_memory(err);
    project->fd = project->watch.fd = -1;
    project->watches = options->watches;
    if (project_root_open(options->folder, project->path, &project->fd, err) < 0 ||
        project_key_of(project->path, project->key, err) < 0 ||
        rules_set_includes(project, options->includes, err) < 0)
        return -1;
    project_root_list_paddocks(&project->paddocks);
    if (project->paddocks.failed)
        return err_no_memory(err);
    if (options->watches)
        watch_start(&project->watch);
    *out_project = TAKE(project);
    return 0;
}

const char *project_path(const struct project *project)
{
    return project->path;
}

bool project_is_paddocks(const struct project *project, const char *path)
{
    size_t length = strlen(project->path);
    for_each_path(folder, project->paddocks)
        if (place_contains(project->path, folder) && folder[length] == '/' &&
            place_contains(folder + length + 1, path))
            return true;
    return false;
}

int project_fd(const struct project *project)
{
    return project->fd;
}

const char *project_key(const struct project *project)
{
    return project->key;
}

/* A folder that is gone must not pass for one whose files were all deleted. */
static int check_in_place(const struct project *project, struct err *err)
{
    struct stat named;
    struct stat held;
    if (stat(project->path, &named) < 0 || fstat(project->fd, &held) < 0 ||
        named.st_dev != held.st_dev || named.st_ino != held.st_ino)
        return err_set(err, ERR_UNAVAILABLE, "The workspace %s was moved or deleted. Put it back.",
                       project->path);
    return 0;
}

static void gather(struct project *project, const struct folder *folder)
{
    project->is_blind |= folder->watched.is_blind;
    if (folder->repository)
        buf_append(&project->repositories, (const void *)&folder->repository, sizeof(void *));
    for_each_item(item, folder) {
        if (item->role == ITEM_FOLDER)
            gather(project, item->folder);
        else if (item->role == ITEM_FILE ||
                 (item->role == ITEM_IF_EMPTY && tree_is_bare(item->folder)))
            buf_append(&project->files, &item->file, sizeof(item->file));
    }
}

static int summarize(struct project *project, struct err *err)
{
    project->is_blind = false;
    gather(project, project->top);

    size_t count;
    OWNED_BUF parts = {0};
    struct repository *const *repositories = project_repositories(project, &count);
    buf_append(&parts, project->top->all.sums, sizeof(project->top->all.sums));
    for (size_t i = 0; i < count; i++) {
        struct sync_hash digest = repository_digest(repositories[i]);
        buf_append(&parts, &digest, sizeof(digest));
    }
    buf_append_span(&parts, buf_span(&project->excludes));
    project->digest = sync_version_of(SYNC_FILE, buf_span(&parts)).hash;
    return parts.failed || project->files.failed || project->repositories.failed
               ? err_no_memory(err)
               : 0;
}

int project_refresh(struct project *project, struct err *err)
{
    /* No watch tells that a folder above has moved, or that this one is deleted while empty. */
    if (!watch_collect(&project->watch) && project->is_current && !project->is_blind)
        return check_in_place(project, err);

    bool reads_all = !project->is_current;
    project->is_current = false;
    buf_truncate(&project->files, 0);
    buf_truncate(&project->repositories, 0);
    if (check_in_place(project, err) < 0 || tree_update(project, reads_all, err) < 0 ||
        check_in_place(project, err) < 0 || summarize(project, err) < 0)
        return -1;
    project->is_current = true;
    return 0;
}

const struct project_file *project_files(const struct project *project, size_t *out_count)
{
    *out_count = project->files.length / sizeof(struct project_file);
    return (const struct project_file *)project->files.data;
}

static int compare_to_file(const void *path, const void *file)
{
    return strcmp(path, ((const struct project_file *)file)->path);
}

const struct project_file *project_find(const struct project *project, const char *path)
{
    size_t count;
    const struct project_file *files = project_files(project, &count);
    return count > 0 ? bsearch(path, files, count, sizeof(*files), compare_to_file) : NULL;
}

struct sync_hash project_digest(const struct project *project)
{
    return project->digest;
}

struct repository *const *project_repositories(const struct project *project, size_t *out_count)
{
    *out_count = project->repositories.length / sizeof(void *);
    return (struct repository *const *)project->repositories.data;
}

struct span project_excludes(const struct project *project)
{
    return buf_span(&project->excludes);
}
