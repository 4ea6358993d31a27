/*
 * Most paths change on one side only. So each edit of the user's is first sent on the condition
 * that the sandbox's file is still its base, with no round trip. Those that are refused are then
 * settled one by one.
 */
#include "integrations/cli/workspace/pull.h"

#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/pull_merge.h"
#include "integrations/cli/workspace/repository.h"
#include "runtime/base/text.h"

/* A process in the sandbox may keep changing the very file that is being merged. */
#define SETTLE_ROUNDS 3

struct run {
    struct project *project;
    struct link *link;
    struct pull *out;
    struct source source;
    struct buf written;   /* since the last commit */
    struct buf unsettled; /* for the next round */
};

void pull_free(struct pull *pull)
{
    buf_free(&pull->pulled);
    buf_free(&pull->conflicts);
    buf_free(&pull->blocked);
}

static void run_free(struct run *run)
{
    source_free(&run->source);
    buf_free(&run->written);
    buf_free(&run->unsettled);
}

static void add_path(struct buf *paths, const char *path)
{
    buf_append(paths, path, strlen(path) + 1);
}

/* Returns 1 if it is open, and 0 if it is changing just now, and so is left for the next pull. */
static int open_source(struct run *run, const char *path, const struct project_file *file,
                       struct err *err)
{
    if (source_open(&run->source, run->project, path, file, err) < 0) {
        run->out->is_whole = false;
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    }
    if (file && run->source.stamp == 0)
        run->out->is_whole = false;
    return 1;
}

static int send_source(struct run *run, const struct sync_entry *entry, struct err *err)
{
    static const struct sync_version nothing;
    struct link_put put =
        source_put(&run->source, LINK_WRITES | LINK_SETS_BASE, entry ? &entry->base : &nothing);
    if (link_is_fresh(run->link)) {
        put.expected = NULL;
        put.mtime_ns = run->source.mtime_ns;
    } else if (put.kind != SYNC_FOLDER &&
               (put.kind != SYNC_NONE || put.expected->kind != SYNC_FOLDER)) {
        add_path(&run->written, put.path);
    }
    return link_put(run->link, &put, err);
}

/*
 * A file that the user has come to ignore is not one that they deleted. But a fresh sandbox is a
 * fork of another client's base, and must not inherit what only that one included.
 */
static bool is_left_alone(const struct run *run, const char *path)
{
    return !link_is_fresh(run->link) && project_leaves_out(run->project, path);
}

/* These go first, and from the bottom up, since they may make room for others. */
static int send_deletions(struct run *run, struct err *err)
{
    size_t count;
    size_t file_count;
    const struct sync_entry *entries = link_entries(run->link, &count);
    const struct project_file *files = project_files(run->project, &file_count);
    while (count > 0) {
        const struct sync_entry *entry = &entries[--count];
        int order = -1;
        while (file_count > 0 && (order = strcmp(files[file_count - 1].path, entry->path)) > 0)
            file_count--;
        if (order == 0 || (entry->flags & SYNC_GITS))
            continue;

        if (entry->has_conflict)
            add_path(&run->unsettled, entry->path);
        else if (!is_left_alone(run, entry->path) &&
                 (open_source(run, entry->path, NULL, err) < 0 || send_source(run, entry, err) < 0))
            return -1;
    }
    return 0;
}

static int send_file(struct run *run, const struct project_file *file,
                     const struct sync_entry *entry, struct err *err)
{
    if (entry && entry->has_conflict) {
        add_path(&run->unsettled, file->path);
        return 0;
    }
    if (entry && entry->stamp == file->stamp &&
        (entry->flags & ~SYNC_AGENTS) == source_flags_of(file))
        return 0;

    struct source *source = &run->source;
    int result = open_source(run, file->path, file, err);
    if (result <= 0)
        return result;
    if (entry && source_hash(source, err) < 0)
        return -1;
    if (entry && sync_version_equal(&source->version, &entry->base))
        return link_restamp(run->link, file->path, source->flags | (entry->flags & SYNC_AGENTS),
                            source->stamp, err);
    return send_source(run, entry, err);
}

static int send_files(struct run *run, struct err *err)
{
    size_t count;
    size_t entry_count;
    const struct project_file *files = project_files(run->project, &count);
    const struct sync_entry *entries = link_entries(run->link, &entry_count);
    for (size_t i = 0, next = 0; i < count; i++) {
        int order = -1;
        while (next < entry_count && (order = strcmp(entries[next].path, files[i].path)) < 0)
            next++;
        if (send_file(run, &files[i], order == 0 ? &entries[next] : NULL, err) < 0)
            return -1;
    }
    return 0;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int commit(struct run *run, struct err *err)
{
    size_t count;
    const struct sync_change *changes;
    if (link_commit(run->link, &changes, &count, err) < 0)
        return -1;

    OWNED_BUF list = {0};
    for (size_t i = 0; i < count; i++)
        buf_append(&list, (const void *)&changes[i].path, sizeof(changes[i].path));
    if (list.failed || run->written.failed)
        return err_no_memory(err);
    const char **refused = (const char **)list.data;
    if (count > 0)
        qsort((void *)refused, count, sizeof(*refused), compare_paths);

    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(refused[i - 1], refused[i]) != 0)
            add_path(&run->unsettled, refused[i]);
    for_each_path(path, run->written)
        if (count == 0 || !bsearch((const void *)&path, (const void *)refused, count,
                                   sizeof(*refused), compare_paths))
            add_path(&run->out->pulled, path);
    buf_truncate(&run->written, 0);
    return run->unsettled.failed ? err_no_memory(err) : 0;
}

static int settle(struct run *run, const char *path, struct err *err)
{
    const struct project_file *file = project_find(run->project, path);
    if (!file && is_left_alone(run, path))
        return 0;

    enum merge_outcome outcome = MERGE_CONFLICT;
    int is_open = open_source(run, path, file, err);
    if (is_open < 0 || (is_open && (source_hash(&run->source, err) < 0 ||
                                    merge_settle(run->link, &run->source, &outcome, err) < 0)))
        return -1;

    if (outcome == MERGE_WRITTEN)
        add_path(&run->written, path);
    if (outcome == MERGE_BLOCKED)
        add_path(&run->out->blocked, path);
    if (outcome == MERGE_BLOCKED || outcome == MERGE_CONFLICT)
        add_path(&run->out->conflicts, path);
    return 0;
}

static int settle_all(struct run *run, struct err *err)
{
    for (int round = 0; round < SETTLE_ROUNDS && run->unsettled.length > 0; round++) {
        OWNED_BUF paths = run->unsettled;
        run->unsettled = (struct buf){0};
        for_each_path(path, paths)
            if (settle(run, path, err) < 0)
                return -1;
        if (commit(run, err) < 0)
            return -1;
    }
    buf_append_span(&run->out->conflicts, buf_span(&run->unsettled));
    return 0;
}

int pull_run(struct project *project, struct link *link, struct pull *out, struct err *err)
{
    CLEANUP(run_free) struct run run = {project, link, out, .source.fd = -1};
    size_t count;
    struct repository *const *repositories = project_repositories(project, &count);
    out->is_whole = true;
    if (link_set_excludes(link, project_excludes(project), err) < 0 ||
        send_deletions(&run, err) < 0 || send_files(&run, err) < 0 || commit(&run, err) < 0 ||
        settle_all(&run, err) < 0 ||
        repositories_pull(repositories, count, link, &out->has_moved_head, err) < 0)
        return -1;

    link_note_pulled(link, &out->pulled, out->has_moved_head);

    /* The agent may end a conflict at any time, which only another pull can see. */
    if (out->conflicts.length > 0)
        out->is_whole = false;
    return out->pulled.failed || out->conflicts.failed || out->blocked.failed ? err_no_memory(err)
                                                                              : 0;
}

void pull_digest(const struct project *project, const struct pull *pull,
                 char out[static PULL_DIGEST_SIZE])
{
    struct sync_hash hash = project_digest(project);
    text_encode_hex(out, span_of(hash.bytes, sizeof(hash.bytes)));
    out[!pull || pull->is_whole ? PULL_DIGEST_SIZE - 1 : 0] = '\0';
}

json_t *pull_list(const struct buf *paths, size_t max, size_t *out_count)
{
    json_t *list = json_array();
    *out_count = 0;
    for_each_path(path, *paths)
        if (++*out_count <= max)
            json_array_append_new(list, json_from_bytes(span_of_string(path)));
    return list;
}
