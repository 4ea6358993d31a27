/*
 * Extended attributes, and so ACLs and file capabilities. Only regular files and folders have
 * them: those of other kinds can't be reached through a descriptor.
 */
#include <linux/limits.h>
#include <sys/xattr.h>

#include "runtime/vm/files/links.h"
#include "runtime/vm/files/request.h"

#define ACCESS_ACL "system.posix_acl_access"

static bool has_none(const struct node *node)
{
    return node->covered || (node->removed && node->fd < 0) ||
           (!S_ISREG(node->mode) && !S_ISDIR(node->mode));
}

/* Returns the length of the value, or with no `name`, of the list. */
static ssize_t get(struct request *request, const char *name, char *room, size_t size)
{
    OWNED_FD fd = has_none(request->node) ? -EACCES : node_open_any(request->nodes, request->node);
    /* The guest asks for the ACL of a folder that we may pass through, but not read. */
    if (fd == -EACCES)
        return name ? -ENODATA : 0;
    if (fd < 0)
        return fd;
    ssize_t length = name ? fgetxattr(fd, name, room, size) : flistxattr(fd, room, size);
    /* On a filesystem without ACLs, this error would fail each check of the guest's permissions. */
    if (length < 0 && errno == EOPNOTSUPP && name && strcmp(name, ACCESS_ACL) == 0)
        return -ENODATA;
    return length < 0 ? -errno : length;
}

int serve_getxattr(struct request *request)
{
    const char *name = NULL;
    if (request->header.opcode == FUSE_GETXATTR && request_take_string(request, &name) < 0)
        return -EINVAL;

    /* The host's labels mean nothing to a guest, and this answer stops `ls -l` asking for each. */
    if (name && strcmp(name, "security.selinux") == 0)
        return -EOPNOTSUPP;

    size_t size = MIN(request->in.getxattr.size, XATTR_SIZE_MAX);
    ssize_t length = get(request, name, (char *)buf_reserve(request->reply, size), size);
    if (length < 0)
        return (int)length;
    if (size == 0) {
        struct fuse_getxattr_out out = {.size = (uint32_t)length};
        return request_reply(request, out);
    }
    buf_commit(request->reply, (size_t)length);
    return 0;
}

static int open_to_change(struct request *request)
{
    if (has_none(request->node))
        return -EOPNOTSUPP;
    int result = links_prepare_change(request->nodes, request->node);
    return result < 0 ? result : node_open_any(request->nodes, request->node);
}

int serve_setxattr(struct request *request)
{
    struct fuse_setxattr_in *in = &request->in.setxattr;
    if (request->server->features & FUSE_SETXATTR_EXT)
        wire_get_raw(&request->rest, (uint8_t *)in + FUSE_COMPAT_SETXATTR_IN_SIZE,
                     sizeof(*in) - FUSE_COMPAT_SETXATTR_IN_SIZE);
    const char *name;
    int result = request_take_string(request, &name);
    struct span value = wire_take(&request->rest, in->size);
    if (result < 0 || !wire_ok(&request->rest))
        return -EINVAL;

    OWNED_FD fd = open_to_change(request);
    if (fd < 0)
        return fd;
    if (fsetxattr(fd, name, value.data, value.length, (int)in->flags) < 0)
        return -errno;
    if (!(in->setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID) || strcmp(name, ACCESS_ACL) != 0)
        return 0;

    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    return checked(fchmod(fd, status.st_mode & ALLPERMS & ~S_ISGID));
}

int serve_removexattr(struct request *request)
{
    const char *name;
    int result = request_take_string(request, &name);
    OWNED_FD fd = result < 0 ? result : open_to_change(request);
    return fd < 0 ? fd : checked(fremovexattr(fd, name));
}
