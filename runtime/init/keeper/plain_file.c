#include "runtime/init/keeper/plain_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "runtime/base/fd.h"

int plain_file_read(const char *path, size_t max_bytes, struct buf *out, struct err *err)
{
    OWNED_FD fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return 0;

    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return err_from_errno(err, "open %s", path);
    if (!S_ISREG(status.st_mode))
        return err_set(err, ERR_CONFLICT, "%s is not a regular file.", path);
    if (fd_read_all(fd, max_bytes, out) < 0)
        return err_from_errno(err, "read %s", path);
    return 0;
}
