/* The index follows the user's, unless the agent has staged something and HEAD stays. */
#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/repository_copy.h"
#include "integrations/cli/workspace/repository_index.h"

#define INDEX_MAX_BYTES (256 * MIB)
/* Its entry's stamp is of what the index had staged when it was last written. */
#define STAGED_NAME "paddock-staged"

/* 0 if it can't be read. */
static uint64_t stamp_staged(const struct copy *copy, struct span index)
{
    OWNED_BUF staged = {0};
    size_t oid_bytes = copy->repository->settings.is_sha256 ? 32 : 20;
    return index_list_staged(index, oid_bytes, INDEX_MAX_BYTES, &staged) < 0
               ? 0
               : project_stamp_of(buf_span(&staged));
}

/* Returns 1 if the sandbox has staged something else than the user did, then or now. */
static int agent_has_staged(struct copy *copy, uint64_t users, struct err *err)
{
    OWNED_BUF index = {0};
    if (copy->is_ours)
        return 0;
    if (copy_read(copy, "index", INDEX_MAX_BYTES, &index, err) < 0)
        return -1;
    uint64_t own = stamp_staged(copy, buf_span(&index));
    const struct sync_entry *last = copy_find(copy, STAGED_NAME);
    return own != users && !(last && last->stamp == own);
}

int copy_follow_index(struct copy *copy, struct span index, bool has_moved, struct err *err)
{
    const struct repository *repository = copy->repository;
    const struct sync_entry *entry = copy_find(copy, "index");
    if (!has_moved && entry && entry->stamp == repository->index.stamp)
        return 0;

    uint64_t users = stamp_staged(copy, index);
    int has_staged = agent_has_staged(copy, users, err);
    if (has_staged < 0)
        return -1;
    if (has_staged && !has_moved) {
        copy_warn(copy, "The user has staged changes. Your own staging is kept, so git shows "
                        "theirs as unstaged.");
        return 0;
    }
    if (has_staged)
        copy_warn(copy, "Git's index has followed the user's HEAD. Your files are kept, but what "
                        "you had staged needs `git add` again.");

    struct link_put mark = {
        copy_path(copy, STAGED_NAME),    LINK_SETS_BASE,   SYNC_GITS,     .kind = SYNC_FILE,
        .content = span_of_string("\n"), .content_fd = -1, .stamp = users};
    if (link_put(copy->link, &mark, err) < 0)
        return -1;
    return copy_write(copy, "index", index, NULL, repository->index.stamp, err);
}
