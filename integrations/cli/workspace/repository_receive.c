#include "integrations/cli/workspace/repository_receive.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/workspace/git.h"
#include "runtime/base/fd.h"

#define NO_INPUT span_of_string("")
#define ADVICE "Name another with --branch NAME."

int receive_check_branch(const struct repository *repository, const char *branch, struct err *err)
{
    OWNED_BUF name = {0};
    OWNED_BUF line = {0};
    OWNED_BUF worktrees = {0};
    buf_printf(&name, "refs/heads/%s", branch);
    buf_printf(&line, "\nbranch refs/heads/%s\n", branch);
    if (name.failed || line.failed)
        return err_no_memory(err);
    int code = repository_git(repository, ARGV("check-ref-format", buf_string(&name)), NO_INPUT, 1,
                              NULL, err);
    if (code < 0 || repository_git(repository, ARGV("worktree", "list", "--porcelain"), NO_INPUT, 0,
                                   &worktrees, err) < 0)
        return -1;

    const struct ref *ref = repository_find_ref(repository, buf_string(&name));
    if (code != 0 || branch[0] == '-' || strcmp(branch, "HEAD") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "git allows no branch \"%s\". " ADVICE, branch);
    if (ref && ref->target[0])
        return err_set(err, ERR_CONFLICT, "The branch %s stands for %s. " ADVICE, branch,
                       ref->target);
    if (strstr(buf_string(&worktrees), buf_string(&line)))
        return err_set(err, ERR_CONFLICT,
                       "The branch %s is checked out, so it is left alone. Switch to another "
                       "first, or name another with --branch NAME.",
                       branch);
    return 0;
}

/* A small pack can hold much. This also fails if anything that `revisions` need is missing. */
static int check_size(const struct scratch *scratch, struct span revisions, uint64_t max_bytes,
                      uint64_t *out_commit_count, struct err *err)
{
    OWNED_BUF oids = {0};
    OWNED_BUF sizes = {0};
    if (git_run(scratch->path,
                SCRATCH_ARGV("rev-list", "--objects", "--no-object-names", "--stdin"), revisions, 0,
                &oids, err) < 0 ||
        git_run(scratch->path,
                SCRATCH_ARGV("cat-file", "--buffer", "--batch-check=%(objectsize) %(objecttype)"),
                buf_span(&oids), 0, &sizes, err) < 0)
        return -1;

    uint64_t left = max_bytes;
    *out_commit_count = 0;
    for (char *rest = (char *)sizes.data, *line; (line = strsep(&rest, "\n"));) {
        uint64_t size = strtoull(line, &line, 10);
        if (size > left)
            return err_set(err, ERR_LIMIT,
                           "The commits unpack to over %" PRIu64
                           " MB. To take them, raise --max-mb.",
                           max_bytes / MIB);
        left -= size;
        *out_commit_count += strcmp(line, " commit") == 0;
    }
    return 0;
}

static int check_pack(const struct scratch *scratch, int pack_fd, const char *oid, int null_fd,
                      struct err *err)
{
    OWNED_BUF type = {0};
    if (lseek(pack_fd, 0, SEEK_SET) < 0)
        return err_from_errno(err, "read the pack");
    if (git_run_files(scratch->path, SCRATCH_ARGV("index-pack", "--stdin", "--fsck-objects"),
                      pack_fd, null_fd, 0, err) < 0 ||
        git_run(scratch->path, SCRATCH_ARGV("cat-file", "-t", oid), NO_INPUT, 0, &type, err) < 0)
        return -1;
    return strcmp(buf_string(&type), "commit\n") == 0
               ? 0
               : err_set(err, ERR_INVALID_ARGUMENT, "%s is no commit.", oid);
}

/* They are packed anew, so that nothing else which came along gets in. */
static int take_over(const struct repository *repository, const struct scratch *scratch,
                     struct span revisions, int null_fd, struct err *err)
{
    if (scratch_write(scratch, "revisions", revisions, err) < 0)
        return -1;
    OWNED_FD input_fd = openat(scratch->fd, "revisions", O_RDONLY | O_CLOEXEC);
    OWNED_FD pack_fd = openat(scratch->fd, "checked", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (input_fd < 0 || pack_fd < 0)
        return err_from_errno(err, "write in %s", scratch->path);
    if (git_run_files(scratch->path,
                      SCRATCH_ARGV("pack-objects", "--quiet", "--revs", "--non-empty",
                                   "--delta-base-offset", "--stdout"),
                      input_fd, pack_fd, 0, err) < 0)
        return -1;
    if (lseek(pack_fd, 0, SEEK_END) == 0)
        return 0;
    lseek(pack_fd, 0, SEEK_SET);
    return git_run_files(repository->path, ARGV("--git-dir=.git", "index-pack", "--stdin"), pack_fd,
                         null_fd, 0, err);
}

int receive_objects(const struct repository *repository, const struct scratch *scratch, int pack_fd,
                    const char *oid, uint64_t max_bytes, uint64_t *out_count, struct err *err)
{
    OWNED_BUF tips = {0};
    OWNED_BUF revisions = {0};
    repository_list_tips(repository, &tips);
    buf_printf(&revisions, "%s\n", oid);
    for (char *rest = (char *)tips.data; rest && *rest;)
        buf_printf(&revisions, "^%s\n", strsep(&rest, "\n"));
    if (tips.failed || revisions.failed)
        return err_no_memory(err);

    OWNED_FD null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (null_fd < 0)
        return err_from_errno(err, "open /dev/null");
    if (check_pack(scratch, pack_fd, oid, null_fd, err) < 0 ||
        check_size(scratch, buf_span(&revisions), max_bytes, out_count, err) < 0)
        return err_wrap(err, "nothing was fetched, since the sandbox's commits fail a check");
    return take_over(repository, scratch, buf_span(&revisions), null_fd, err);
}

static int is_ancestor(const struct repository *repository, const char *old, const char *new,
                       struct err *err)
{
    int code = repository_git(repository, ARGV("merge-base", "--is-ancestor", old, new), NO_INPUT,
                              1, NULL, err);
    return code < 0 ? -1 : code == 0;
}

int receive_branch(const struct repository *repository, const char *branch, const char *oid,
                   struct err *err)
{
    OWNED char *name = NULL;
    if (asprintf(&name, "refs/heads/%s", branch) < 0)
        return err_no_memory(err);
    const struct ref *ref = repository_find_ref(repository, name);
    int has_it = ref ? is_ancestor(repository, oid, ref->oid, err) : 0;
    if (has_it != 0)
        return MIN(has_it, 0);

    int is_forward = ref ? is_ancestor(repository, ref->oid, oid, err) : 1;
    if (is_forward == 0)
        return err_set(err, ERR_CONFLICT,
                       "The branch %s has commits that the sandbox's lack, so it is left "
                       "alone. " ADVICE,
                       branch);

    /* Given the old value, git refuses if the user has moved it meanwhile. */
    if (is_forward < 0 || receive_check_branch(repository, branch, err) < 0 ||
        repository_git(
            repository,
            ARGV("update-ref", "--no-deref", "-m", "paddock fetch", name, oid, ref ? ref->oid : ""),
            NO_INPUT, 0, NULL, err) < 0)
        return -1;
    return 1;
}
