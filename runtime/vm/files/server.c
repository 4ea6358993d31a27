#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include "runtime/vm/files/request.h"

/* Linux 5.11 and 6.2. What later versions add is never asked for. */
#define MINOR_OLDEST 33
#define MINOR_NEWEST 38
#define GUEST_PAGE_BYTES 4096

/*
 * Not FUSE_WRITEBACK_CACHE: the host's files are what snapshots and other sandboxes see. Not
 * FUSE_AUTO_INVAL_DATA: it would drop a file's cache after the guest's own writes. No locks: the
 * guest's kernel then keeps them itself.
 */
#define FEATURES                                                                    \
    (FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES | FUSE_DONT_MASK |     \
     FUSE_DO_READDIRPLUS | FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS | FUSE_POSIX_ACL | \
     FUSE_MAX_PAGES | FUSE_CACHE_SYMLINKS | FUSE_HANDLE_KILLPRIV_V2 | FUSE_SETXATTR_EXT)

static int serve_init(struct request *request)
{
    const struct fuse_init_in *in = &request->in.init;
    if (in->major < FUSE_KERNEL_VERSION ||
        (in->major == FUSE_KERNEL_VERSION && in->minor < MINOR_OLDEST))
        return -EPROTO;

    /* A kernel of a later major version reads only ours, and asks again. */
    request->server->features = in->flags & FEATURES;
    struct fuse_init_out out = {
        .major = FUSE_KERNEL_VERSION,
        .minor = in->major == FUSE_KERNEL_VERSION ? MIN(in->minor, MINOR_NEWEST) : MINOR_NEWEST,
        .max_readahead = in->max_readahead,
        .flags = request->server->features,
        /* The guest relies on all that it has written being in one queue, ahead of what follows. */
        .max_background = UINT16_MAX,
        .congestion_threshold = UINT16_MAX,
        .max_write = FILE_SERVER_DATA_MAX,
        .time_gran = 1,
        .max_pages = FILE_SERVER_DATA_MAX / GUEST_PAGE_BYTES,
    };
    return request_reply(request, out);
}

static int serve_nothing(UNUSED struct request *request)
{
    return 0;
}

static int serve_ioctl(UNUSED struct request *request)
{
    return -ENOTTY;
}

enum {
    NODE = 1 << 0,   /* is about a node, which must be known */
    NAME = 1 << 1,   /* a name in that folder follows the fixed part */
    SILENT = 1 << 2, /* gets no reply */
};

/* Any other is ENOSYS, after which the guest's kernel does without it: FUSE_FLUSH above all. */
static const struct operation {
    int (*serve)(struct request *request);
    size_t fixed_bytes;
    unsigned flags;
} operations[] = {
    [FUSE_INIT] = {serve_init, offsetof(struct fuse_init_in, flags2), 0},
    [FUSE_DESTROY] = {serve_nothing, 0, 0},
    [FUSE_INTERRUPT] = {serve_nothing, 0, SILENT},
    [FUSE_IOCTL] = {serve_ioctl, 0, 0},

    [FUSE_LOOKUP] = {serve_lookup, 0, NODE | NAME},
    [FUSE_FORGET] = {serve_forget, sizeof(struct fuse_forget_in), SILENT},
    [FUSE_BATCH_FORGET] = {serve_batch_forget, sizeof(struct fuse_batch_forget_in), SILENT},
    [FUSE_GETATTR] = {serve_getattr, 0, NODE},
    [FUSE_SETATTR] = {serve_setattr, sizeof(struct fuse_setattr_in), NODE},
    [FUSE_READLINK] = {serve_readlink, 0, NODE},
    [FUSE_STATFS] = {serve_statfs, 0, NODE},

    [FUSE_CREATE] = {serve_create, sizeof(struct fuse_create_in), NODE | NAME},
    [FUSE_TMPFILE] = {serve_tmpfile, sizeof(struct fuse_create_in), NODE},
    [FUSE_MKNOD] = {serve_mknod, sizeof(struct fuse_mknod_in), NODE | NAME},
    [FUSE_MKDIR] = {serve_mkdir, sizeof(struct fuse_mkdir_in), NODE | NAME},
    [FUSE_SYMLINK] = {serve_symlink, 0, NODE | NAME},
    [FUSE_LINK] = {serve_link, sizeof(struct fuse_link_in), NODE | NAME},
    [FUSE_UNLINK] = {serve_remove, 0, NODE | NAME},
    [FUSE_RMDIR] = {serve_remove, 0, NODE | NAME},
    [FUSE_RENAME] = {serve_rename, sizeof(struct fuse_rename_in), NODE | NAME},
    [FUSE_RENAME2] = {serve_rename, sizeof(struct fuse_rename2_in), NODE | NAME},

    [FUSE_OPEN] = {serve_open, sizeof(struct fuse_open_in), NODE},
    [FUSE_RELEASE] = {serve_release, 0, NODE},
    [FUSE_READ] = {serve_read, sizeof(struct fuse_read_in), NODE},
    [FUSE_WRITE] = {serve_write, sizeof(struct fuse_write_in), NODE},
    [FUSE_FSYNC] = {serve_fsync, sizeof(struct fuse_fsync_in), NODE},
    [FUSE_FALLOCATE] = {serve_fallocate, sizeof(struct fuse_fallocate_in), NODE},
    [FUSE_LSEEK] = {serve_lseek, sizeof(struct fuse_lseek_in), NODE},
    [FUSE_COPY_FILE_RANGE] = {serve_copy, sizeof(struct fuse_copy_file_range_in), NODE},

    [FUSE_OPENDIR] = {serve_opendir, 0, NODE},
    [FUSE_RELEASEDIR] = {serve_nothing, 0, 0},
    [FUSE_READDIR] = {serve_readdir, sizeof(struct fuse_read_in), NODE},
    [FUSE_READDIRPLUS] = {serve_readdir, sizeof(struct fuse_read_in), NODE},
    [FUSE_FSYNCDIR] = {serve_fsync, sizeof(struct fuse_fsync_in), NODE},

    [FUSE_GETXATTR] = {serve_getxattr, sizeof(struct fuse_getxattr_in), NODE},
    [FUSE_LISTXATTR] = {serve_getxattr, sizeof(struct fuse_getxattr_in), NODE},
    [FUSE_SETXATTR] = {serve_setxattr, FUSE_COMPAT_SETXATTR_IN_SIZE, NODE},
    [FUSE_REMOVEXATTR] = {serve_removexattr, 0, NODE},
};

int request_take_string(struct request *request, const char **out_string)
{
    struct span rest = request->rest.rest;
    size_t length = strnlen((const char *)rest.data, rest.length);
    *out_string = (const char *)wire_take(&request->rest, length + 1).data;
    return wire_ok(&request->rest) ? 0 : -EINVAL;
}

int request_take_name(struct request *request, const char **out_name)
{
    int result = request_take_string(request, out_name);
    if (result < 0 || name_is_valid(*out_name))
        return result;
    return strlen(*out_name) > NAME_MAX ? -ENAMETOOLONG : -EINVAL;
}

static int serve(const struct operation *operation, struct request *request)
{
    memset(&request->in, 0, sizeof(request->in));
    wire_get_raw(&request->rest, &request->in, operation->fixed_bytes);
    if (!wire_ok(&request->rest))
        return -EINVAL;
    if (operation->flags & NODE) {
        request->node = node_find(request->nodes, request->header.nodeid);
        if (!request->node)
            return -ESTALE;
    }

    int result = operation->flags & NAME ? request_take_name(request, &request->name) : 0;
    if (result == 0)
        result = operation->serve(request);
    nodes_sweep(request->nodes);
    /* One filesystem's ENOSYS would switch the operation off for all. */
    return result == -ENOSYS ? -EOPNOTSUPP : result;
}

int file_server_answer(struct file_server *server, struct span request, struct buf *out_reply)
{
    struct request served = {
        .server = server, .nodes = &server->nodes, .rest = wire_of(request), .reply = out_reply};
    wire_get_raw(&served.rest, &served.header, sizeof(served.header));
    if (!wire_ok(&served.rest) || served.header.len != request.length ||
        request.length > FILE_SERVER_MESSAGE_MAX)
        return -1;
    if (!buf_reserve(out_reply, FILE_SERVER_MESSAGE_MAX))
        return -1;

    static const struct operation unknown = {0};
    uint32_t opcode = served.header.opcode;
    const struct operation *operation =
        opcode < ARRAY_LENGTH(operations) ? &operations[opcode] : &unknown;
    if (operation->flags & SILENT || (opcode == FUSE_RELEASE && served.header.unique == 0)) {
        serve(operation, &served);
        return 0;
    }

    size_t start = out_reply->length;
    struct fuse_out_header header = {.unique = served.header.unique};
    buf_append(out_reply, &header, sizeof(header));
    header.error = operation->serve ? serve(operation, &served) : -ENOSYS;
    if (header.error < 0)
        buf_truncate(out_reply, start + sizeof(header));
    header.len = (uint32_t)(out_reply->length - start);
    memcpy(out_reply->data + start, &header, sizeof(header));
    return 0;
}

/* By place and not by type alone, since a volume may be a folder of the host's own overlay. */
static void find_private_mounts(struct nodes *nodes)
{
    static const char *const paths[ARRAY_LENGTH(nodes->private_mounts)] = {".", "usr"};
    for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
        OWNED_FD fd = openat(nodes->root_fd, paths[i], O_PATH | O_NOFOLLOW | O_CLOEXEC);
        struct statfs filesystem;
        struct statx status;
        if (fd >= 0 && fstatfs(fd, &filesystem) == 0 &&
            filesystem.f_type == OVERLAYFS_SUPER_MAGIC && status_at(fd, "", &status) == 0)
            nodes->private_mounts[nodes->private_mount_count++] = status.stx_mnt_id;
    }
}

int file_server_new(int root_fd, struct file_server **out_server, struct err *err)
{
    struct file_server *server = calloc(1, sizeof(*server));
    if (!server) {
        fd_close(&root_fd);
        return err_no_memory(err);
    }
    server->nodes.root_fd = root_fd;
    if (nodes_init(&server->nodes) < 0) {
        file_server_free(server);
        return err_no_memory(err);
    }
    find_private_mounts(&server->nodes);
    *out_server = server;
    return 0;
}

void file_server_free(struct file_server *server)
{
    if (!server)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(server->listings); i++)
        listing_free(&server->listings[i]);
    nodes_free(&server->nodes);
    free(server);
}
