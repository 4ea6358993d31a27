#include "integrations/cli/workspace/pull_source.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define NS_PER_SECOND INT64_C(1000000000)

void source_free(struct source *source)
{
    fd_close(&source->fd);
    buf_free(&source->content);
}

static int open_link(struct source *source, const struct project *project, struct err *err)
{
    char target[SYNC_PATH_MAX];
    OWNED_FD fd = sync_path_open(project_fd(project), source->path, O_PATH | O_NOFOLLOW, 0);
    ssize_t length = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof(target));
    if (length < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EACCES))
        return err_set(err, ERR_NOT_FOUND, "%s is no link any more", source->path);
    if (length < 0)
        return err_from_errno(err, "read the link %s", source->path);

    buf_append(&source->content, target, (size_t)length);
    source->version = sync_version_of(SYNC_LINK, buf_span(&source->content));
    return source->content.failed ? err_no_memory(err) : 0;
}

static int open_file(struct source *source, const struct project *project, struct err *err)
{
    struct stat status;
    if (project_open_file(project, source->path, &source->fd, &status, &source->stamp, err) < 0) {
        if (err->errnum == EACCES)
            err->code = ERR_NOT_FOUND;
        return -1;
    }
    source->version.kind = status.st_mode & S_IXUSR ? SYNC_PROGRAM : SYNC_FILE;
    source->version.size = (uint64_t)status.st_size;

    /* A time that can't be told is taken for now. */
    time_t seconds = status.st_mtim.tv_sec;
    if (seconds > 0 && seconds < INT64_MAX / NS_PER_SECOND)
        source->mtime_ns = seconds * NS_PER_SECOND + status.st_mtim.tv_nsec;
    return 0;
}

int source_open(struct source *source, const struct project *project, const char *path,
                const struct project_file *file, struct err *err)
{
    fd_close(&source->fd);
    buf_truncate(&source->content, 0);
    *source = (struct source){.path = path,
                              .flags = source_flags_of(file),
                              .stamp = file ? file->stamp : 0,
                              .version.kind = file ? file->kind : SYNC_NONE,
                              .fd = -1,
                              .content = source->content};
    if (source->version.kind == SYNC_LINK)
        return open_link(source, project, err);
    return sync_kind_is_file(source->version.kind) ? open_file(source, project, err) : 0;
}

int source_hash(struct source *source, struct err *err)
{
    if (source->fd < 0)
        return 0;
    if (source->version.size <= SYNC_MERGE_MAX_BYTES) {
        if (fd_read_all(source->fd, SYNC_MERGE_MAX_BYTES, &source->content) == 0) {
            source->version = sync_version_of(source->version.kind, buf_span(&source->content));
            fd_close(&source->fd);
            return 0;
        }
        if (errno != EFBIG)
            return err_from_errno(err, "read %s", source->path);
    }
    if (sync_version_of_fd(source->fd, &source->version) < 0)
        return err_from_errno(err, "read %s", source->path);
    return 0;
}

struct link_put source_put(const struct source *source, unsigned effects,
                           const struct sync_version *expected)
{
    return (struct link_put){.path = source->path,
                             .effects = effects,
                             .flags = source->flags,
                             .expected = expected,
                             .kind = source->version.kind,
                             .content = buf_span(&source->content),
                             .content_fd = source->fd,
                             .stamp = source->stamp};
}
