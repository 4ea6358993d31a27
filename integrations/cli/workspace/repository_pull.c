/* Objects go first and the stamp last, so a pull that is cut short leaves a sound repository. */
#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/repository_copy.h"

/* The agent's own version stays. */
static int send_setting(struct copy *copy, const char *name, struct span content, struct err *err)
{
    static const struct sync_version nothing;
    const struct sync_entry *entry = copy_find(copy, name);
    if (copy->is_ours)
        return entry || content.length > 0 ? copy_write(copy, name, content, NULL, 0, err) : 0;
    if (copy_has_base(copy, name, content))
        return 0;
    return copy_write(copy, name, content, entry ? &entry->base : &nothing, 0, err);
}

static int send_settings(struct copy *copy, struct err *err)
{
    const struct repository *repository = copy->repository;
    OWNED_BUF attributes = {0};
    OWNED_BUF sparse = {0};
    if (repository_read_file(repository->common_path, "info/attributes", &attributes, err) < 0 ||
        repository_read_file(repository->git_path, "info/sparse-checkout", &sparse, err) < 0 ||
        send_setting(copy, "info/attributes", buf_span(&attributes), err) < 0 ||
        send_setting(copy, "info/sparse-checkout", buf_span(&sparse), err) < 0 ||
        send_setting(copy, "info/exclude", buf_span(&repository->excludes), err) < 0 ||
        send_setting(copy, "shallow", buf_span(&repository->refs.shallow), err) < 0)
        return -1;
    return send_setting(copy, "config", buf_span(&repository->settings.config), err);
}

/* git wants them even when empty, and deleting the last ref takes its folders along. */
static int make_folders(struct copy *copy, struct err *err)
{
    static const char *const names[] = {"objects/info", "refs/heads", "refs/tags"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        struct link_put put = {.path = copy_path(copy, names[i]),
                               .effects = LINK_WRITES,
                               .flags = SYNC_GITS,
                               .kind = SYNC_FOLDER,
                               .content_fd = -1};
        if (link_put(copy->link, &put, err) < 0)
            return -1;
    }
    return 0;
}

static int pull_one(const struct repository *repository, struct link *link, bool *out_has_moved,
                    struct err *err)
{
    OWNED_COPY copy = {repository, link, .is_ours = link_is_fresh(link)};
    uint64_t stamp = project_stamp_of(span_of(&repository->digest, sizeof(repository->digest)));
    const struct sync_entry *entry = copy_find(&copy, COPY_SENT_NAME);
    if (repository_problem(repository) || (entry && entry->stamp == stamp))
        return 0;

    int has_head = copy.is_ours ? 0 : copy_has(&copy, "HEAD", err);
    copy.is_ours = has_head == 0;
    OWNED_BUF index = {0};
    if (has_head < 0 || copy_send_objects(&copy, &index, err) < 0 ||
        send_settings(&copy, err) < 0 ||
        copy_follow(&copy, buf_span(&index), out_has_moved, err) < 0 ||
        make_folders(&copy, err) < 0 || copy_mark_sent(&copy, stamp, err) < 0)
        return err_wrap(err, "copy the git history of %s", repository->path);
    return 1;
}

static bool belongs_to(const struct repository *repository, const char *path)
{
    size_t length = strlen(repository->folder);
    return strncmp(path, repository->folder, length) == 0 &&
           span_starts_with(span_of_string(path + length), length > 0 ? "/.git/" : ".git/");
}

/* Only from a fresh sandbox. In any other, the agent may have committed there. */
static int drop_strays(struct repository *const *repositories, size_t count, struct link *link,
                       struct err *err)
{
    int has_any = 0;
    size_t entry_count;
    const struct sync_entry *entries = link_entries(link, &entry_count);
    for (size_t i = 0; i < entry_count; i++) {
        bool is_stray = entries[i].flags & SYNC_GITS;
        for (size_t j = 0; is_stray && j < count; j++)
            is_stray = !belongs_to(repositories[j], entries[i].path);
        struct link_put put = {.path = entries[i].path,
                               .effects = LINK_WRITES | LINK_SETS_BASE,
                               .flags = SYNC_GITS,
                               .content_fd = -1};
        if (is_stray && link_put(link, &put, err) < 0)
            return -1;
        has_any |= is_stray;
    }
    return has_any;
}

int repositories_pull(struct repository *const *repositories, size_t count, struct link *link,
                      bool *out_has_moved, struct err *err)
{
    int has_put = link_is_fresh(link) ? drop_strays(repositories, count, link, err) : 0;
    *out_has_moved = false;
    for (size_t i = 0; has_put >= 0 && i < count; i++) {
        int result = pull_one(repositories[i], link, out_has_moved, err);
        has_put = result < 0 ? -1 : has_put || result;
    }

    /* What is refused is the agent's, and stays so. */
    const struct sync_change *refused;
    return has_put > 0 ? link_commit(link, &refused, &count, err) : has_put;
}
