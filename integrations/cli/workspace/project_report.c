/* What the agent and the user are told about a project. */
#include <inttypes.h>

#include "integrations/cli/workspace/project_tree.h"
#include "runtime/base/text.h"

#define LARGEST_MAX 5
#define NAME_MAX_BYTES 200
#define PROBLEMS_MAX 5

static void add_text(json_t *list, const char *text)
{
    json_array_append_new(list, json_from_bytes(span_of_string(text)));
}

static bool gives_nothing(const struct item *item)
{
    return item->role == ITEM_LEFT_OUT ||
           (item->role == ITEM_FOLDER && item->folder->all.file_count == 0 &&
            !tree_is_bare(item->folder));
}

/* Level by level, since only the start of the list is shown. */
json_t *project_left_out(const struct project *project)
{
    json_t *list = json_array();
    OWNED_BUF queue = {0};
    if (project->top)
        buf_append(&queue, (const void *)&project->top, sizeof(void *));
    for (size_t i = 0; i < buf_span(&queue).length / sizeof(void *); i++) {
        const struct folder *folder = ((const struct folder *const *)queue.data)[i];
        for_each_item(item, folder) {
            if (gives_nothing(item))
                add_text(list, item->file.path);
            else if (item->role == ITEM_FOLDER)
                buf_append(&queue, (const void *)&item->folder, sizeof(void *));
        }
        if (folder->repository)
            repository_list_left_out(folder->repository, list);
    }
    return list;
}

static bool includes_any(const struct project *project)
{
    size_t count;
    const struct project_file *files = project_files(project, &count);
    for (size_t i = 0; i < count; i++)
        if (files[i].is_included)
            return true;
    return false;
}

json_t *project_warnings(const struct project *project)
{
    json_t *list = json_array();
    size_t count;
    struct repository *const *repositories = project_repositories(project, &count);
    for (size_t i = 0; i < count && json_array_size(list) < PROBLEMS_MAX; i++) {
        const char *folder = repository_folder(repositories[i]);
        const char *problem = repository_problem(repositories[i]);
        if (!problem)
            continue;
        OWNED_BUF text = {0};
        buf_printf(&text, "The sandbox has no git history for %s, since on the host: %s",
                   *folder ? folder : "the project", problem);
        add_text(list, buf_string(&text));
    }

    if (project->is_within_outer)
        add_text(list, "The workspace is a subfolder of a git repository, so the sandbox has its "
                       "files but no git history.");
    if (project->has_includes && !includes_any(project))
        add_text(list, "--include matches no ignored file. To reach into an ignored folder, a "
                       "pattern must name it, as build/*.json does.");
    if (project->is_blind && project->watch.obstacle)
        json_array_append_new(list, json_sprintf("The project can't be watched, since %s. Each "
                                                 "call looks at its files, which is slower.",
                                                 project->watch.obstacle));
    return list;
}

struct part {
    const char *path;
    const char *suffix;
    uint64_t bytes;
};

static void offer(struct part largest[static LARGEST_MAX], struct part part)
{
    for (size_t i = 0; i < LARGEST_MAX; i++) {
        if (part.bytes <= largest[i].bytes)
            continue;
        struct part displaced = largest[i];
        largest[i] = part;
        part = displaced;
    }
}

/* "assets/videos/" says more than "assets/", if that has little else. */
static const struct item *narrow(const struct item *wide)
{
    for_each_item(item, wide->folder)
        if (item->role == ITEM_FOLDER && item->folder->all.bytes > wide->folder->all.bytes / 10 * 9)
            return narrow(item);
    return wide;
}

static uint64_t megabytes(uint64_t bytes)
{
    return howmany(bytes, MIB);
}

int project_check_size(const struct project *project, uint64_t limit_bytes, struct err *err)
{
    size_t count;
    struct part largest[LARGEST_MAX] = {0};
    struct repository *const *repositories = project_repositories(project, &count);
    uint64_t total = project->top->all.bytes;
    for (size_t i = 0; i < count; i++) {
        const char *folder = repository_folder(repositories[i]);
        uint64_t bytes = repository_size(repositories[i]);
        offer(largest, (struct part){folder, *folder ? "/.git/" : ".git/", bytes});
        total += bytes;
    }
    if (total <= limit_bytes)
        return 0;

    for_each_item(item, project->top) {
        const struct item *inner = item->role == ITEM_FOLDER ? narrow(item) : item;
        uint64_t bytes = item->role == ITEM_FOLDER ? inner->folder->all.bytes : item->file.size;
        offer(largest, (struct part){inner->file.path, "", bytes});
    }
    OWNED_BUF names = {0};
    for (size_t i = 0; i < LARGEST_MAX && largest[i].path; i++) {
        buf_append_string(&names, i > 0 ? ", " : "");
        text_append_printable(&names,
                              span_slice(span_of_string(largest[i].path), 0, NAME_MAX_BYTES));
        buf_printf(&names, "%s (%" PRIu64 " MB)", largest[i].suffix, megabytes(largest[i].bytes));
    }
    return err_set(err, ERR_LIMIT,
                   "The workspace %s takes about %" PRIu64
                   " MB, and the sandbox's disk has %" PRIu64
                   " MB. Nothing was copied. The largest are: %s. List what isn't needed in "
                   ".gitignore, or raise disk_mb.",
                   project->path, megabytes(total), megabytes(limit_bytes), buf_string(&names));
}
