/* Look-ups and attributes, and how long the guest may keep them. */
#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/vm/files/links.h"
#include "runtime/vm/files/request.h"

#define PRIVATE_SECONDS 86400
/* Programs size their buffers by it, and each write is a round trip. */
#define BLOCK_BYTES (64 * KIB)

static uint64_t attribute_seconds(const struct node *node)
{
    /* A write may clear these bits, and its reply can't say so. */
    if (S_ISREG(node->mode) && node->mode & (S_ISUID | S_ISGID))
        return 0;
    return node->is_private ? PRIVATE_SECONDS : 0;
}

/*
 * Each step through a shared folder looks it up, and then checks its permissions. If the first's
 * attributes last until the guest's next clock tick, the second needs no round trip.
 */
static uint32_t attribute_nanoseconds(const struct node *node)
{
    return S_ISDIR(node->mode) && !node->is_private;
}

static struct fuse_attr attributes_of(const struct node *node, const struct statx *status)
{
    uint32_t major = status->stx_rdev_major, minor = status->stx_rdev_minor;
    return (struct fuse_attr){
        .ino = node->id,
        .size = status->stx_size,
        .blocks = status->stx_blocks,
        .atime = (uint64_t)status->stx_atime.tv_sec,
        .mtime = (uint64_t)status->stx_mtime.tv_sec,
        .ctime = (uint64_t)status->stx_ctime.tv_sec,
        .atimensec = status->stx_atime.tv_nsec,
        .mtimensec = status->stx_mtime.tv_nsec,
        .ctimensec = status->stx_ctime.tv_nsec,
        .mode = status->stx_mode,
        .nlink = status->stx_nlink,
        .uid = status->stx_uid,
        .gid = status->stx_gid,
        .rdev = (minor & 0xff) | major << 8 | (minor & ~0xffU) << 12,
        .blksize = S_ISREG(node->mode) ? BLOCK_BYTES : 0,
    };
}

struct fuse_entry_out entry_give(const struct node *folder, struct node *node,
                                 const struct statx *status)
{
    node->lookups += node->lookups < UINT64_MAX;
    bool lasts = node->covered || (folder->is_private && node->is_private);
    return (struct fuse_entry_out){.nodeid = node->id,
                                   .entry_valid = lasts ? PRIVATE_SECONDS : 0,
                                   .attr_valid = attribute_seconds(node),
                                   .attr_valid_nsec = attribute_nanoseconds(node),
                                   .attr = attributes_of(node, status)};
}

int entry_reply(struct request *request, struct place *place, struct node **out_node)
{
    int result = links_resolve(request->nodes, request->node, place, out_node);
    if (result < 0)
        return result;
    struct fuse_entry_out out = entry_give(request->node, *out_node, &place->status);
    return request_reply(request, out);
}

int serve_lookup(struct request *request)
{
    if (request->node->covered || request->node->removed)
        return -ENOENT;

    OWNED_PLACE(place);
    struct node *node;
    int result = place_in(request->nodes, request->node, request->name, &place);
    if (result == 0)
        result = entry_reply(request, &place, &node);
    if (result != -ENOENT || !request->node->is_private)
        return result;

    struct fuse_entry_out absent = {.entry_valid = PRIVATE_SECONDS};
    return request_reply(request, absent);
}

static void forget(struct nodes *nodes, uint64_t id, uint64_t count)
{
    struct node *node = node_find(nodes, id);
    if (node) {
        node->lookups -= MIN(count, node->lookups);
        node_review(nodes, node);
    }
}

int serve_forget(struct request *request)
{
    forget(request->nodes, request->header.nodeid, request->in.forget.nlookup);
    return 0;
}

int serve_batch_forget(struct request *request)
{
    for (uint32_t i = 0; i < request->in.batch_forget.count && wire_ok(&request->rest); i++) {
        struct fuse_forget_one one;
        wire_get_raw(&request->rest, &one, sizeof(one));
        forget(request->nodes, one.nodeid, one.nlookup);
    }
    return 0;
}

int serve_getattr(struct request *request)
{
    struct statx status;
    int result = node_status(request->nodes, request->node, &status);
    if (result < 0)
        return result;
    struct fuse_attr_out out = {.attr_valid = attribute_seconds(request->node),
                                .attr = attributes_of(request->node, &status)};
    return request_reply(request, out);
}

int privileges_drop(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    mode_t bits = status.st_mode & (status.st_mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
    return bits ? checked(fchmod(fd, status.st_mode & ALLPERMS & ~bits)) : 0;
}

static int change_mode(struct nodes *nodes, struct node *node, const struct place *place,
                       mode_t mode)
{
    if (S_ISLNK(node->mode))
        return -EOPNOTSUPP;
    /* By name it follows a symlink that another sandbox slips in, so that is the last resort. */
    OWNED_FD fd = node_open_any(nodes, node);
    if (fd >= 0)
        return checked(fchmod(fd, mode));
    if (fd != -EOPNOTSUPP && fd != -EACCES)
        return fd;
    return checked(fchmodat(place->folder_fd, place->text, mode, 0));
}

static struct timespec time_to_set(uint32_t valid, uint32_t given, uint32_t now, uint64_t seconds,
                                   uint32_t nanoseconds)
{
    if (valid & now)
        return (struct timespec){.tv_nsec = UTIME_NOW};
    if (valid & given)
        return (struct timespec){(time_t)seconds, nanoseconds};
    return (struct timespec){.tv_nsec = UTIME_OMIT};
}

/* In this order: a new owner clears bits of the mode, and a new size sets the time. */
static int change(struct nodes *nodes, struct node *node, const struct fuse_setattr_in *in)
{
    int result = links_prepare_change(nodes, node);
    if (result < 0)
        return result;
    if (in->valid & FATTR_SIZE) {
        int fd = node_open_file(nodes, node, in->size ? O_RDWR : O_RDWR | O_TRUNC);
        if ((result = fd < 0 ? fd : checked(ftruncate(fd, (off_t)in->size))) < 0)
            return result;
    }

    OWNED_PLACE(place);
    bool by_name = node->fd < 0;
    if (by_name && (result = place_of(nodes, node, &place)) < 0)
        return result;

    if (in->valid & (FATTR_UID | FATTR_GID)) {
        uid_t uid = in->valid & FATTR_UID ? in->uid : (uid_t)-1;
        gid_t gid = in->valid & FATTR_GID ? in->gid : (gid_t)-1;
        result =
            checked(by_name ? fchownat(place.folder_fd, place.text, uid, gid, AT_SYMLINK_NOFOLLOW)
                            : fchown(node->fd, uid, gid));
    }
    if (result == 0 && in->valid & FATTR_MODE)
        result = change_mode(nodes, node, &place, in->mode & ALLPERMS);
    if (result == 0 && in->valid & FATTR_KILL_SUIDGID && S_ISREG(node->mode) &&
        node->mode & (S_ISUID | S_ISGID)) {
        int fd = node_open_file(nodes, node, O_RDONLY);
        result = fd < 0 ? fd : privileges_drop(fd);
    }
    if (result < 0 || !(in->valid & (FATTR_ATIME | FATTR_MTIME)))
        return result;

    struct timespec times[] = {
        time_to_set(in->valid, FATTR_ATIME, FATTR_ATIME_NOW, in->atime, in->atimensec),
        time_to_set(in->valid, FATTR_MTIME, FATTR_MTIME_NOW, in->mtime, in->mtimensec)};
    return checked(node->fd < 0 ? utimensat(place.folder_fd, place.text, times, AT_SYMLINK_NOFOLLOW)
                                : futimens(node->fd, times));
}

int serve_setattr(struct request *request)
{
    struct node *node = request->node;
    /* A write to a removed fifo still sets its time. */
    bool is_gone = node->removed && node->fd < 0 && !S_ISREG(node->mode);
    int result = is_gone ? 0 : change(request->nodes, node, &request->in.setattr);
    return result < 0 ? result : serve_getattr(request);
}

int serve_readlink(struct request *request)
{
    OWNED_PLACE(place);
    int result = place_of(request->nodes, request->node, &place);
    if (result < 0)
        return result;
    char target[PATH_MAX - 1];
    ssize_t length = readlinkat(place.folder_fd, place.text, target, sizeof(target));
    if (length < 0)
        return -errno;
    buf_append(request->reply, target, (size_t)length);
    return 0;
}

int serve_statfs(struct request *request)
{
    struct node *node = request->node;
    OWNED_PLACE(place);
    OWNED_FD fd = -1;
    if (node->fd < 0 && place_of(request->nodes, node, &place) == 0)
        fd = openat(place.folder_fd, place.text, O_PATH | O_NOFOLLOW | O_CLOEXEC);

    struct statfs status;
    int own_fd = MAX(fd, node->fd);
    if (fstatfs(own_fd >= 0 ? own_fd : request->nodes->root_fd, &status) < 0)
        return -errno;
    struct fuse_statfs_out out = {.st = {.blocks = status.f_blocks,
                                         .bfree = status.f_bfree,
                                         .bavail = status.f_bavail,
                                         .files = status.f_files,
                                         .ffree = status.f_ffree,
                                         .bsize = (uint32_t)status.f_bsize,
                                         .namelen = NAME_MAX,
                                         .frsize = (uint32_t)status.f_frsize}};
    return request_reply(request, out);
}
