#include "runtime/base/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define READ_BYTES (16 * KIB)

int sealed_make(const char *name, struct span data)
{
    OWNED_FD fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || fd_write_all(fd, data) < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return -1;
    return fd_take(&fd);
}

int sealed_read(int fd, size_t max_bytes, struct buf *out)
{
    for (size_t offset = 0; offset <= max_bytes;) {
        uint8_t *room = buf_reserve(out, READ_BYTES);
        if (!room) {
            errno = ENOMEM;
            return -1;
        }
        ssize_t length = TEMP_FAILURE_RETRY(pread(fd, room, READ_BYTES, (off_t)offset));
        if (length <= 0)
            return (int)length;
        buf_commit(out, (size_t)length);
        offset += (size_t)length;
    }
    errno = EFBIG;
    return -1;
}
