/* The content of regular files. A handle carries nothing: all of a node's share its descriptor. */
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime/vm/files/request.h"

/* All other requests wait for a copy. The caller asks again for the rest. */
#define COPY_MAX (64 * MIB)

int open_reply(struct request *request, struct node *node)
{
    node->opens += node->opens < UINT64_MAX;
    struct fuse_open_out out = {.open_flags = node->is_private ? FOPEN_KEEP_CACHE : 0};
    return request_reply(request, out);
}

int serve_open(struct request *request)
{
    const struct fuse_open_in *in = &request->in.open;
    struct node *node = request->node;

    /* Those who have a replaced file open keep it, but a newcomer gets the new one. */
    OWNED_PLACE(place);
    int result = node->fd >= 0 && !node->removed ? place_of(request->nodes, node, &place) : 0;
    if (result < 0)
        return result;

    int flags = (in->flags & O_ACCMODE) == O_RDONLY ? O_RDONLY : O_RDWR;
    int fd = node_open_file(request->nodes, node, in->flags & O_TRUNC ? O_RDWR | O_TRUNC : flags);
    if (fd < 0)
        return fd;
    if (in->open_flags & FUSE_OPEN_KILL_SUIDGID && (result = privileges_drop(fd)) < 0)
        return result;
    return open_reply(request, node);
}

int serve_release(struct request *request)
{
    request->node->opens -= request->node->opens > 0;
    node_review(request->nodes, request->node);
    return 0;
}

int serve_read(struct request *request)
{
    const struct fuse_read_in *in = &request->in.read;
    if (in->size > FILE_SERVER_DATA_MAX)
        return -EINVAL;
    int fd = node_open_file(request->nodes, request->node, O_RDONLY);
    if (fd < 0)
        return fd;

    /* To the guest, a short read is the end of the file. */
    for (size_t done = 0; done < in->size;) {
        uint8_t *room = buf_reserve(request->reply, in->size - done);
        ssize_t length = pread(fd, room, in->size - done, (off_t)(in->offset + done));
        if (length <= 0)
            return checked(length);
        buf_commit(request->reply, (size_t)length);
        done += (size_t)length;
    }
    return 0;
}

/* Returns the descriptor to write to. The host keeps setuid bits for us, as we have CAP_FSETID. */
static int open_to_write(struct nodes *nodes, struct node *node, bool is_unprivileged)
{
    int fd = node_open_file(nodes, node, O_RDWR);
    int result = fd >= 0 && is_unprivileged ? privileges_drop(fd) : 0;
    return result < 0 ? result : fd;
}

int serve_write(struct request *request)
{
    const struct fuse_write_in *in = &request->in.write;
    struct span data = wire_take(&request->rest, in->size);
    if (!wire_ok(&request->rest) || in->offset > INT64_MAX)
        return -EINVAL;
    int fd =
        open_to_write(request->nodes, request->node, in->write_flags & FUSE_WRITE_KILL_SUIDGID);
    if (fd < 0)
        return fd;

    /* The guest doesn't know where a shared file ends by now. */
    bool appends =
        !request->node->is_private && in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
    struct fuse_write_out out = {0};
    while (out.size < data.length) {
        struct iovec rest = {(void *)(data.data + out.size), data.length - out.size};
        ssize_t length =
            pwritev2(fd, &rest, 1, (off_t)(in->offset + out.size), appends ? RWF_APPEND : 0);
        /* Nobody looks at how much of a mapped page was written. */
        if (length < 0 && (out.size == 0 || in->write_flags & FUSE_WRITE_CACHE))
            return -errno;
        if (length <= 0)
            break;
        out.size += (uint32_t)length;
    }
    return request_reply(request, out);
}

int serve_fsync(struct request *request)
{
    if (request->node->removed)
        return 0;
    OWNED_FD fd = node_open_any(request->nodes, request->node);
    if (fd < 0)
        return fd;
    return checked(request->in.fsync.fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(fd)
                                                                        : fsync(fd));
}

int serve_fallocate(struct request *request)
{
    const struct fuse_fallocate_in *in = &request->in.fallocate;
    if (in->mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        return -EOPNOTSUPP;
    int fd = open_to_write(request->nodes, request->node, request->header.uid != 0);
    if (fd < 0)
        return fd;
    return checked(fallocate(fd, (int)in->mode, (off_t)in->offset, (off_t)in->length));
}

int serve_lseek(struct request *request)
{
    const struct fuse_lseek_in *in = &request->in.lseek;
    if (in->whence != SEEK_DATA && in->whence != SEEK_HOLE)
        return -EINVAL;
    int fd = node_open_file(request->nodes, request->node, O_RDONLY);
    if (fd < 0)
        return fd;
    off_t offset = lseek(fd, (off_t)in->offset, (int)in->whence);
    struct fuse_lseek_out out = {.offset = (uint64_t)offset};
    return offset < 0 ? -errno : request_reply(request, out);
}

int serve_copy(struct request *request)
{
    const struct fuse_copy_file_range_in *in = &request->in.copy;
    struct node *target = node_find(request->nodes, in->nodeid_out);
    if (!target)
        return -ESTALE;
    /* The target first: if both are one node, that may replace its descriptor. */
    int to_fd = open_to_write(request->nodes, target, request->header.uid != 0);
    int from_fd = to_fd < 0 ? to_fd : node_open_file(request->nodes, request->node, O_RDONLY);
    if (from_fd < 0)
        return from_fd;

    off_t from = (off_t)in->off_in, to = (off_t)in->off_out;
    ssize_t length = copy_file_range(from_fd, &from, to_fd, &to, MIN(in->len, COPY_MAX), 0);
    /* Between two mounts. Left to the guest, all of it would travel there and back. */
    if (length < 0 && errno == EXDEV && lseek(to_fd, to, SEEK_SET) >= 0)
        length = sendfile(to_fd, from_fd, &from, MIN(in->len, COPY_MAX));
    struct fuse_write_out out = {.size = (uint32_t)length};
    return length < 0 ? -errno : request_reply(request, out);
}
