#include "integrations/cli/clients/config_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/project.h"
#include "runtime/base/fd.h"

/* Claude Code keeps its history in the same file. */
#define CONFIG_MAX_BYTES (256 * MIB)

void config_file_free(struct config_file *file)
{
    buf_free(&file->text);
}

/* realpath() for a path whose last parts may be missing. */
static int resolve(const char *path, char out[static PATH_MAX], struct err *err)
{
    char head[PATH_MAX];
    snprintf(head, sizeof(head), "%s", path);
    while (!realpath(head, out)) {
        struct stat status;
        if (errno != ENOENT)
            return err_from_errno(err, "can't open %s", head);
        if (lstat(head, &status) == 0 || !place_go_up(head))
            return err_set(err, ERR_INVALID_ARGUMENT, "%s is a link that leads nowhere", head);
    }
    size_t length = strlen(out);
    if (snprintf(out + length, PATH_MAX - length, "%s", path + strlen(head)) >=
        (int)(PATH_MAX - length))
        return err_set(err, ERR_INVALID_ARGUMENT, "the path is too long");
    return 0;
}

int config_file_read(struct config_file *file, const char *path, const char *inside,
                     struct err *err)
{
    if (resolve(path, file->path, err) < 0)
        return -1;
    if (inside && !place_contains(inside, file->path))
        return err_set(err, ERR_DENIED, "a link leads it out of the project, to %s", file->path);

    OWNED_FD fd = open(file->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd < 0 || fstat(fd, &file->status) < 0)
        return err_from_errno(err, "can't open it");
    if (!S_ISREG(file->status.st_mode))
        return err_set(err, ERR_INVALID_ARGUMENT, "it is not a file");
    return fd_read_all(fd, CONFIG_MAX_BYTES, &file->text) < 0 ? err_from_errno(err, "can't read it")
                                                              : 0;
}

static bool is_unchanged(const struct config_file *file)
{
    struct stat now;
    if (stat(file->path, &now) < 0)
        return file->status.st_mode == 0;
    return project_stamp(&now) == project_stamp(&file->status);
}

static int fill(int fd, const struct stat *old, struct span text, mode_t mode, struct err *err)
{
    mode_t mask = umask(0);
    umask(mask);
    if (old->st_mode && fchown(fd, old->st_uid, old->st_gid) < 0)
        return err_from_errno(err, "can't keep its owner");
    if (fchmod(fd, old->st_mode ? old->st_mode & 0777 : mode & ~mask) < 0 ||
        fd_write_all(fd, text) < 0 || fsync(fd) < 0)
        return err_from_errno(err, "can't write it");
    return 0;
}

static int swap_in(const struct config_file *file, const char *draft, struct err *err)
{
    if (!is_unchanged(file))
        return err_set(err, ERR_CONFLICT, "another program keeps writing it");
    return rename(draft, file->path) < 0 ? err_from_errno(err, "can't replace it") : 0;
}

int config_file_write(const struct config_file *file, struct span text, mode_t mode,
                      struct err *err)
{
    if (file->status.st_mode && access(file->path, W_OK) < 0)
        return err_from_errno(err, "can't write it");

    char draft[PATH_MAX + sizeof(".XXXXXX")];
    OWNED_FD folder_fd = -1;
    snprintf(draft, sizeof(draft), "%s", file->path);
    if (folder_make_path(dirname(draft), 0755, &folder_fd, err) < 0)
        return -1;

    snprintf(draft, sizeof(draft), "%s.XXXXXX", file->path);
    OWNED_FD fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "can't create a file beside it");
    if (fill(fd, &file->status, text, mode, err) < 0 || swap_in(file, draft, err) < 0) {
        unlink(draft);
        return -1;
    }
    return 0;
}
