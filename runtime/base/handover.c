/*
 * The file starts with an extent, which says where in it the present text is. A newer text is
 * written beside that, and then the extent is replaced.
 */
#include "runtime/base/handover.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"

struct extent {
    uint32_t offset;
    uint32_t length;
};

/* Turns a short read or write into an error. */
static int expect_length(ssize_t result, size_t length)
{
    if (result >= 0 && (size_t)result != length)
        errno = EIO;
    return result >= 0 && (size_t)result == length ? 0 : -1;
}

static int read_at(int fd, void *out, size_t length, off_t offset)
{
    return expect_length(pread(fd, out, length, offset), length);
}

static int write_at(int fd, const void *data, size_t length, off_t offset)
{
    return expect_length(pwrite(fd, data, length, offset), length);
}

static int write_beside(int fd, struct extent old, struct span text)
{
    struct extent new = {sizeof(new), (uint32_t)text.length};
    if (new.offset + new.length > old.offset)
        new.offset = old.offset + old.length;
    if (write_at(fd, text.data, text.length, new.offset) < 0)
        return -1;
    return write_at(fd, &new, sizeof(new), 0);
}

int handover_make(const char *name, struct span text)
{
    OWNED_FD fd = memfd_create(name, 0);
    if (fd < 0 || write_beside(fd, (struct extent){sizeof(struct extent), 0}, text) < 0)
        return -1;
    return fd_take(&fd);
}

int handover_replace(int fd, struct span text)
{
    struct extent old;
    return read_at(fd, &old, sizeof(old), 0) < 0 ? -1 : write_beside(fd, old, text);
}

int handover_read(int fd, struct buf *out)
{
    struct extent extent;
    if (read_at(fd, &extent, sizeof(extent), 0) < 0)
        return -1;
    uint8_t *room = buf_reserve(out, extent.length);
    if (!room) {
        errno = ENOMEM;
        return -1;
    }
    if (read_at(fd, room, extent.length, extent.offset) < 0)
        return -1;
    buf_commit(out, extent.length);
    return 0;
}
