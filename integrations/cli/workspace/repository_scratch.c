#include "integrations/cli/workspace/repository_scratch.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define NAME_PREFIX "paddock-git-"
/* Its maker has long since locked one of this age. */
#define ABANDONED_SECONDS 60
#define WALK_FDS 8

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *place)
{
    remove(path);
    return 0;
}

void scratch_remove(struct scratch *scratch)
{
    if (scratch->fd >= 0)
        nftw(scratch->path, remove_entry, WALK_FDS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    fd_close(&scratch->fd);
}

/* Those of processes that were killed. */
static void sweep(const char *parent)
{
    OWNED_DIR *listing = opendir(parent);
    for (const struct dirent *entry; listing && (entry = folder_next(listing));) {
        struct stat status;
        struct scratch old;
        if (!span_starts_with(span_of_string(entry->d_name), NAME_PREFIX) ||
            snprintf(old.path, PATH_MAX, "%s/%s", parent, entry->d_name) >= PATH_MAX)
            continue;
        old.fd = open(old.path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (old.fd >= 0 && fstat(old.fd, &status) == 0 && status.st_uid == geteuid() &&
            (status.st_mode & ALLPERMS) == S_IRWXU &&
            status.st_mtime < time(NULL) - ABANDONED_SECONDS &&
            flock(old.fd, LOCK_EX | LOCK_NB) == 0)
            scratch_remove(&old);
        fd_close(&old.fd);
    }
}

int scratch_write(const struct scratch *scratch, const char *name, struct span content,
                  struct err *err)
{
    OWNED_FD fd = openat(scratch->fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || fd_write_all(fd, content) < 0)
        return err_from_errno(err, "write %s/%s", scratch->path, name);
    return 0;
}

static int fill(const struct scratch *scratch, const struct repository *repository, struct err *err)
{
    static const char *const folders[] = {"refs", "objects", "objects/info", "objects/pack"};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        if (mkdirat(scratch->fd, folders[i], 0700) < 0)
            return err_from_errno(err, "make %s/%s", scratch->path, folders[i]);

    OWNED_BUF objects = {0};
    OWNED_BUF alternates = {0};
    OWNED_BUF config = {0};
    buf_printf(&objects, "%s/objects", repository->common_path);
    settings_append_quoted(&alternates, buf_span(&objects));
    buf_append_byte(&alternates, '\n');
    buf_printf(&config, "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\n%s%s",
               repository->settings.is_sha256 ? "objectformat = sha256\n" : "",
               repository->settings.is_partial ? "partialclone = origin\n" : "");
    if (objects.failed || alternates.failed || config.failed)
        return err_no_memory(err);

    struct span shallow = buf_span(&repository->refs.shallow);
    if (scratch_write(scratch, "HEAD", span_of_string("ref: refs/heads/none\n"), err) < 0 ||
        scratch_write(scratch, "config", buf_span(&config), err) < 0 ||
        scratch_write(scratch, "objects/info/alternates", buf_span(&alternates), err) < 0)
        return -1;
    return shallow.length > 0 ? scratch_write(scratch, "shallow", shallow, err) : 0;
}

int scratch_make(struct scratch *scratch, const struct repository *repository, struct err *err)
{
    /* A pack can be large, and /tmp is often memory. */
    const char *parent = getenv("TMPDIR");
    if (!parent || parent[0] != '/' || access(parent, W_OK) < 0)
        parent = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    sweep(parent);

    snprintf(scratch->path, PATH_MAX, "%s/" NAME_PREFIX "XXXXXX", parent);
    if (mkdtemp(scratch->path))
        scratch->fd = open(scratch->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (scratch->fd < 0)
        return err_from_errno(err, "make a temporary folder in %s (TMPDIR names another)", parent);
    flock(scratch->fd, LOCK_EX);
    return fill(scratch, repository, err);
}
