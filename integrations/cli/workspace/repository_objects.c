/*
 * History goes over as packs of what refs and the index reach. Copying the object store would also
 * give away stashes, and secrets that were amended away.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/workspace/git.h"
#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/repository_copy.h"
#include "integrations/cli/workspace/repository_scratch.h"
#include "runtime/base/fd.h"

#define SENT_MAX_BYTES (64 * MIB)
#define SHARED_INDEX_PREFIX "sharedindex."

/* When a shallow clone gets deeper, the same commits have more history, so the list is void. */
static void append_heading(const struct repository *repository, struct buf *out)
{
    buf_printf(out, "version 1, shallow %016" PRIx64 "\n",
               project_stamp_of(buf_span(&repository->refs.shallow)));
}

void repository_list_tips(const struct repository *repository, struct buf *out_lines)
{
    size_t count;
    const struct ref *refs = repository_refs(repository, &count);
    if (repository->refs.head_oid[0])
        buf_printf(out_lines, "%s\n", repository->refs.head_oid);
    for (size_t i = 0; i < count; i++)
        buf_printf(out_lines, "%s\n", refs[i].oid);
}

int copy_mark_sent(struct copy *copy, uint64_t stamp, struct err *err)
{
    OWNED_BUF text = {0};
    append_heading(copy->repository, &text);
    repository_list_tips(copy->repository, &text);
    if (text.failed)
        return err_no_memory(err);
    return copy_write(copy, COPY_SENT_NAME, buf_span(&text), NULL, stamp, err);
}

static void append_oids(struct buf *out, char *lines)
{
    char oid[OID_SIZE];
    for (const char *line; (line = strsep(&lines, "\n"));)
        if (oid_parse(span_of_string(line), oid))
            buf_printf(out, "%s\n", oid);
}

int copy_list_sent(struct copy *copy, struct buf *out_lines, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_BUF heading = {0};
    append_heading(copy->repository, &heading);
    if (copy_read(copy, COPY_SENT_NAME, SENT_MAX_BYTES, &text, err) < 0)
        return -1;
    if (!span_starts_with(buf_span(&text), buf_string(&heading)))
        return 0;

    OWNED_BUF asked = {0};
    OWNED_BUF found = {0};
    append_oids(&asked, (char *)text.data);
    if (repository_git(copy->repository,
                       ARGV("cat-file", "--batch-check=%(objectname)", "--buffer"),
                       buf_span(&asked), 0, &found, err) < 0)
        return -1;
    append_oids(out_lines, (char *)found.data);
    return out_lines->failed ? err_no_memory(err) : 0;
}

/* A split index needs a second file, so it is made whole. */
static int take_index(const struct repository *repository, const struct scratch *scratch,
                      struct buf *out, struct err *err)
{
    if (repository_read_file(repository->git_path, "index", out, err) < 0 ||
        (out->length > 0 && scratch_write(scratch, "index", buf_span(out), err) < 0))
        return -1;

    bool is_split = false;
    OWNED_DIR *listing = out->length > 0 ? opendir(repository->git_path) : NULL;
    for (const struct dirent *entry; listing && (entry = folder_next(listing));) {
        OWNED_BUF shared = {0};
        if (!span_starts_with(span_of_string(entry->d_name), SHARED_INDEX_PREFIX))
            continue;
        if (repository_read_file(repository->git_path, entry->d_name, &shared, err) < 0 ||
            scratch_write(scratch, entry->d_name, buf_span(&shared), err) < 0)
            return -1;
        is_split = true;
    }
    if (!is_split)
        return 0;
    buf_truncate(out, 0);
    if (git_run(scratch->path, SCRATCH_ARGV("update-index", "--no-split-index"), span_of_string(""),
                0, NULL, err) < 0)
        return -1;
    return repository_read_file(scratch->path, "index", out, err);
}

/* The index comes last, since git takes a pack to be there once that is. */
static int send_pack(struct copy *copy, int folder_fd, const char *stem, const char *marker,
                     struct err *err)
{
    static const char *const suffixes[] = {"pack", "idx"};
    char name[PATH_MAX];
    snprintf(name, sizeof(name), "objects/pack/%s.%s", stem, marker);
    if (copy_write(copy, name, span_of_string("from the host\n"), NULL, 0, err) < 0)
        return -1;

    for (size_t i = 0; i < ARRAY_LENGTH(suffixes); i++) {
        snprintf(name, sizeof(name), "objects/pack/%s.%s", stem, suffixes[i]);
        OWNED_FD fd = openat(folder_fd, strrchr(name, '/') + 1, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return err_from_errno(err, "read %s", name);
        struct link_put put = {.path = copy_path(copy, name),
                               .effects = LINK_WRITES | LINK_SETS_BASE,
                               .flags = SYNC_GITS,
                               .kind = SYNC_FILE,
                               .content_fd = fd};
        if (link_put(copy->link, &put, err) < 0)
            return -1;
    }
    return 0;
}

/* Sends each pack below `git_path` that has a file with `suffix`, unless it was sent before. */
static int send_packs(struct copy *copy, const char *git_path, const char *suffix,
                      const char *marker, bool sends_again, struct err *err)
{
    OWNED_BUF folder = {0};
    buf_printf(&folder, "%s/objects/pack", git_path);
    OWNED_DIR *listing = opendir(buf_string(&folder));
    if (!listing)
        return errno == ENOENT ? 0 : err_from_errno(err, "list %s", buf_string(&folder));

    for (struct dirent *entry; (entry = folder_next(listing));) {
        char name[PATH_MAX];
        char *dot = strrchr(entry->d_name, '.');
        snprintf(name, sizeof(name), "objects/pack/%s", entry->d_name);
        if (!dot || strcmp(dot, suffix) != 0 || (!sends_again && copy_find(copy, name)))
            continue;
        *dot = '\0';
        if (send_pack(copy, dirfd(listing), entry->d_name, marker, err) < 0)
            return -1;
    }
    return 0;
}

static int make_pack(const struct repository *repository, const struct scratch *scratch,
                     const struct buf *sent, struct err *err)
{
    OWNED_BUF revisions = {0};
    repository_list_tips(repository, &revisions);
    buf_printf(&revisions, "--not\n%s", buf_string(sent));

    /* Without this, all of the index's blobs would go each time. HEAD's line is the first. */
    OWNED_BUF question = {0};
    OWNED_BUF tree = {0};
    buf_printf(&question, "%.*s^{tree}\n", (int)strcspn(buf_string(sent), "\n"), buf_string(sent));
    if (sent->length > 0 &&
        repository_git(repository, ARGV("cat-file", "--batch-check=%(objectname)"),
                       buf_span(&question), 0, &tree, err) < 0)
        return -1;
    append_oids(&revisions, (char *)tree.data);
    if (revisions.failed)
        return err_no_memory(err);

    /* Deltas that exist are reused. Looking for more would take longer than sending does. */
    return git_run(scratch->path,
                   SCRATCH_ARGV("pack-objects", "--quiet", "--revs", "--indexed-objects",
                                "--non-empty", "--delta-base-offset", "--window=0",
                                "--compression=1",
                                repository->settings.is_partial ? "--exclude-promisor-objects"
                                                                : "--missing=allow-any",
                                "objects/pack/pack"),
                   buf_span(&revisions), 0, NULL, err);
}

int copy_send_objects(struct copy *copy, struct buf *out_index, struct err *err)
{
    const struct repository *repository = copy->repository;
    OWNED_SCRATCH scratch = {.fd = -1};
    OWNED_BUF sent = {0};
    if (copy_list_sent(copy, &sent, err) < 0 || scratch_make(&scratch, repository, err) < 0 ||
        take_index(repository, &scratch, out_index, err) < 0 ||
        make_pack(repository, &scratch, &sent, err) < 0)
        return -1;

    /* What a partial clone got from its remote has gaps, which only such packs may have. */
    if (repository->settings.is_partial && send_packs(copy, repository->common_path, ".promisor",
                                                      "promisor", sent.length == 0, err) < 0)
        return -1;
    /* They are kept from the agent's `git gc`, since later ones build on them. */
    return send_packs(copy, scratch.path, ".idx", "keep", true, err);
}
