#include "integrations/cli/workspace/apply_uncommitted.h"

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/repository.h"

/* Git's versions of the files in one question are in memory together. */
#define FILE_MAX_BYTES (8 * MIB)
#define BATCH_BYTES (32 * MIB)
#define NO_REPOSITORY 128

/* Files of one repository. */
struct batch {
    const char *folder;
    struct buf items; /* of pointers */
    struct buf question;
    uint64_t bytes;
};

static void batch_free(struct batch *batch)
{
    buf_free(&batch->items);
    buf_free(&batch->question);
}

/* One answer of `git cat-file --batch`: "OID blob SIZE", and then the content; or any other line.
 */
static struct sync_version take_answer(struct span *rest)
{
    const char *line = (const char *)rest->data;
    size_t length = strcspn(line, "\n");
    const char *type = line + strspn(line, "0123456789abcdef");
    *rest = span_slice(*rest, length + 1, SIZE_MAX);
    if (type == line || *type != ' ' || strncmp(type, " submodule", strlen(" submodule")) == 0)
        return (struct sync_version){0};

    size_t size = strtoul((const char *)memrchr(line, ' ', length) + 1, NULL, 10);
    struct span content = span_slice(*rest, 0, size);
    *rest = span_slice(*rest, content.length + 1, SIZE_MAX);
    return sync_version_of(SYNC_FILE, content);
}

static bool has_content(const struct sync_version *file, const struct sync_version *gits)
{
    struct sync_version plain = *file;
    plain.kind = SYNC_FILE;
    return sync_kind_is_file(file->kind) && sync_version_equal(&plain, gits);
}

static bool is_renamed(const struct plan *plan, const struct plan_item *item)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->items[i].fate == PLAN_TAKEN &&
            sync_version_equal(&plan->items[i].to, &item->from))
            return true;
    return false;
}

static void judge(const struct plan *plan, struct plan_item *item, struct span *answers,
                  bool forces)
{
    struct sync_version committed = take_answer(answers);
    struct sync_version staged = take_answer(answers);
    item->has_users_work = !has_content(&item->from, &committed);
    bool reverts = has_content(&item->to, &committed) ||
                   (has_content(&item->to, &staged) && !has_content(&item->from, &staged));
    if (item->has_users_work && reverts)
        plan_refuse(item, forces ? PLAN_TAKEN : PLAN_CONFLICT,
                    "it undoes the uncommitted changes here, as a git reset or stash in the "
                    "sandbox would");
    else if (item->has_users_work && item->to.kind == SYNC_NONE && !is_renamed(plan, item))
        plan_refuse(item, PLAN_TAKEN, "what it has here is not committed");
}

static int ask(struct batch *batch, const struct plan *plan, const struct project *project,
               bool forces, struct err *err)
{
    OWNED_BUF path = {0};
    OWNED_BUF output = {0};
    if (batch->items.length == 0)
        return 0;
    buf_printf(&path, "%s/%s", project_path(project), batch->folder);
    if (path.failed || batch->items.failed || batch->question.failed)
        return err_no_memory(err);
    int code = git_run(buf_string(&path), ARGV("cat-file", "--batch", "--buffer"),
                       buf_span(&batch->question), NO_REPOSITORY, &output, err);
    if (code < 0 && err->code != ERR_UNSUPPORTED)
        return err_wrap(err, "find out what is not committed in %s", buf_string(&path));

    struct span answers = buf_span(&output);
    for (size_t i = 0; code == 0 && i < batch->items.length / sizeof(void *); i++)
        judge(plan, ((struct plan_item **)batch->items.data)[i], &answers, forces);
    batch_free(batch);
    batch->bytes = 0;
    return 0;
}

/* The innermost repository's. The top may also be part of one above it. */
static const char *folder_of(const struct project *project, const char *path)
{
    size_t count;
    struct repository *const *repositories = project_repositories(project, &count);
    while (count-- > 0)
        if (place_contains(repository_folder(repositories[count]), path))
            return repository_folder(repositories[count]);
    return "";
}

static bool may_have_users_work(const struct plan_item *item, const struct link *link)
{
    const struct sync_entry *entry = link_find(link, item->path);
    return item->fate == PLAN_TAKEN && sync_kind_is_file(item->from.kind) &&
           item->from.size <= FILE_MAX_BYTES && !sync_path_is_gits(item->path) &&
           !strpbrk(item->path, "\r\n") &&
           (item->is_forced || !entry || !(entry->flags & SYNC_AGENTS));
}

int uncommitted_judge(struct plan *plan, struct project *project, struct link *link, bool forces,
                      struct err *err)
{
    CLEANUP(batch_free) struct batch batch = {.folder = ""};
    for (struct plan_item *item = plan->items; item < plan->items + plan->count; item++) {
        if (!may_have_users_work(item, link))
            continue;
        const char *folder = folder_of(project, item->path);
        if ((strcmp(folder, batch.folder) != 0 || batch.bytes > BATCH_BYTES) &&
            ask(&batch, plan, project, forces, err) < 0)
            return -1;

        const char *name = item->path + strlen(folder) + (*folder != '\0');
        buf_append(&batch.items, (const void *)&item, sizeof(void *));
        buf_printf(&batch.question, "HEAD:./%s\n:./%s\n", name, name);
        batch.folder = folder;
        batch.bytes += item->from.size;
    }
    return ask(&batch, plan, project, forces, err);
}
