#include "runtime/vm/files/places.h"

#include <endian.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/vm/files/links.h"
#include "runtime/vm/files/nameless.h"

void place_set_text(struct place *place, const char *text)
{
    snprintf(place->text, sizeof(place->text), "%s", text);
}

int status_at(int fd, const char *text, struct statx *out_status)
{
    return checked(statx(fd, text, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
                         STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, out_status));
}

int create_at(int folder_fd, const char *text, mode_t mode)
{
    int fd = openat(folder_fd, text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? -errno : fd;
}

uint64_t place_stamp(const struct place *place)
{
    if (S_ISLNK(place->status.stx_mode)) {
        char target[PATH_MAX];
        ssize_t length = readlinkat(place->folder_fd, place->text, target, sizeof(target));
        return nodes_hash(0, span_of(target, (size_t)MAX(length, 0))) | 1;
    }
    /* Whole seconds, which every way of copying a tree keeps. */
    uint64_t seconds = htole64((uint64_t)place->status.stx_mtime.tv_sec);
    return nodes_hash(place->status.stx_size, span_of(&seconds, sizeof(seconds))) | 1;
}

uint64_t status_birth(const struct statx *status)
{
    /* Inode numbers are used again. */
    uint64_t time[2] = {0};
    if (status->stx_mask & STATX_BTIME) {
        time[0] = htole64((uint64_t)status->stx_btime.tv_sec);
        time[1] = htole64(status->stx_btime.tv_nsec);
    }
    return nodes_hash(status->stx_ino, span_of(time, sizeof(time))) | 1;
}

/* Only a shared node's identity lasts, and a load forgets it. */
static bool is_another(const struct node *node, const struct statx *status)
{
    return !node->is_private && node->identity.inode != 0 &&
           !identity_equal(node->identity, identity_of(status));
}

bool place_holds(const struct place *place, const struct node *node)
{
    if ((place->status.stx_mode ^ node->mode) & S_IFMT)
        return false;
    if (node->stamp && node->stamp != place_stamp(place))
        return false;
    if (node->birth && node->birth != status_birth(&place->status))
        return false;

    /* Of a shared file that isn't open, the guest keeps nothing. So its successor can take over
     * the node, and a guest that opens a file which is replaced all the time sees no error. A
     * folder may be in use without our knowing, as a working folder or by a descriptor. */
    if (!S_ISDIR(node->mode) && node->fd < 0 && !node_has_several_names(node))
        return true;
    return !is_another(node, &place->status);
}

static int gone_is_stale(int result)
{
    return result == -ENOENT || result == -ENOTDIR || result == -ELOOP ? -ESTALE : result;
}

/* Replaces `*fd` with the folder at `path` below it. */
static int descend(int *fd, int root_fd, const char *path, int flags)
{
    int below = fd_open_resolved(*fd < 0 ? root_fd : *fd, path, flags | O_DIRECTORY, 0,
                                 RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH);
    fd_close(fd);
    *fd = below;
    return gone_is_stale(checked(below));
}

/* "./a/b/", or NULL with errno set. */
static char *path_of(const struct nodes *nodes, const struct node *folder)
{
    size_t length = strlen("./");
    for (const struct node *at = folder; at != nodes->root; at = node_name(at)->folder) {
        if (at->covered || !node_name(at)) {
            errno = at->covered ? EACCES : ESTALE;
            return NULL;
        }
        length += strlen(node_name(at)->text) + 1;
    }

    char *path = calloc(1, length + 1);
    if (!path)
        return NULL;
    for (const struct node *at = folder; at != nodes->root; at = node_name(at)->folder) {
        struct span text = span_of_string(node_name(at)->text);
        path[--length] = '/';
        length -= text.length;
        memcpy(path + length, text.data, text.length);
    }
    path[0] = '.';
    path[1] = '/';
    return path;
}

/* Returns a new descriptor of a folder. */
static int node_open_folder(struct nodes *nodes, struct node *folder, int flags)
{
    if (!S_ISDIR(folder->mode))
        return -ENOTDIR;
    OWNED char *path = path_of(nodes, folder);
    if (!path)
        return -errno;

    OWNED_FD fd = -1;
    char *rest = path;
    int result = 0;
    while (result == 0 && strnlen(rest, PATH_MAX) == PATH_MAX) {
        char *cut = memrchr(rest, '/', PATH_MAX - 1);
        *cut = '\0';
        result = descend(&fd, nodes->root_fd, rest, O_PATH);
        rest = cut + 1;
    }
    if (result == 0)
        result = descend(&fd, nodes->root_fd, rest, flags);

    struct statx status;
    if (result < 0 || (result = status_at(fd, "", &status)) < 0)
        return result;
    if (is_another(folder, &status))
        return -ESTALE;
    node_note(nodes, folder, &status);
    return fd_take(&fd);
}

int place_in(struct nodes *nodes, struct node *folder, const char *text, struct place *out_place)
{
    int fd = node_open_folder(nodes, folder, O_PATH);
    if (fd < 0)
        return fd;
    place_close(out_place);
    out_place->folder_fd = fd;
    place_set_text(out_place, text);
    return 0;
}

static int place_visit(struct nodes *nodes, struct node *folder, const char *text,
                       struct node *node, struct place *place)
{
    int result = place_in(nodes, folder, text, place);
    if (result < 0 || (result = status_at(place->folder_fd, text, &place->status)) < 0)
        return gone_is_stale(result);
    if (!place_holds(place, node))
        return -ESTALE;
    node_note(nodes, node, &place->status);
    return 0;
}

int place_of_name(struct nodes *nodes, const struct name *name, struct place *out_place)
{
    return place_visit(nodes, name->folder, name->text, name->node, out_place);
}

int place_of(struct nodes *nodes, struct node *node, struct place *out_place)
{
    if (node == nodes->root)
        return place_visit(nodes, node, ".", node, out_place);
    if (node->covered)
        return -EACCES;

    struct name *name;
    while ((name = node_name(node))) {
        int result = place_of_name(nodes, name, out_place);
        if (result != -ESTALE)
            return result;
        name_remove(nodes, name);
    }
    return -ESTALE;
}

int node_status(struct nodes *nodes, struct node *node, struct statx *out_status)
{
    if (node->fd >= 0) {
        int result = status_at(node->fd, "", out_status);
        if (result == 0)
            node_note(nodes, node, out_status);
        return result;
    }
    /* What is removed may still be a process's working folder, or its open fifo. */
    if (node->covered || node->removed) {
        *out_status = (struct statx){.stx_mode = (uint16_t)node->mode,
                                     .stx_uid = node->uid,
                                     .stx_gid = node->gid,
                                     .stx_nlink = node->covered ? 2 : 0};
        return 0;
    }

    OWNED_PLACE(place);
    int result = place_of(nodes, node, &place);
    if (result == 0)
        *out_status = place.status;
    return result;
}

static int open_by_name(struct nodes *nodes, struct node *node, int flags)
{
    OWNED_PLACE(place);
    int result = place_of(nodes, node, &place);
    if (result < 0)
        return result;

    /* Another sandbox may have put a fifo there since. */
    OWNED_FD fd =
        openat(place.folder_fd, place.text, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return gone_is_stale(-errno);
    if ((result = status_at(fd, "", &place.status)) < 0)
        return result;
    if (!S_ISREG(place.status.stx_mode) || (!node->is_private && !place_holds(&place, node)))
        return -ESTALE;

    node_note(nodes, node, &place.status);
    node_review(nodes, node);
    fd_close(&node->fd);
    node->fd = fd_take(&fd);
    node->writable = flags != O_RDONLY;
    return 0;
}

int node_open_file(struct nodes *nodes, struct node *node, int flags)
{
    if (!S_ISREG(node->mode))
        return S_ISDIR(node->mode) ? -EISDIR : -EINVAL;

    int result = 0;
    if (node->fd >= 0 && (node->writable || flags == O_RDONLY)) {
        if (flags & O_TRUNC)
            result = checked(ftruncate(node->fd, 0));
    } else if (node->fd >= 0 && node->removed) {
        result = nameless_make_writable(nodes, node, flags & O_TRUNC);
    } else if (flags == O_RDONLY || (result = links_prepare_change(nodes, node)) == 0) {
        result = open_by_name(nodes, node, flags);
    }
    return result < 0 ? result : node->fd;
}

int node_open_any(struct nodes *nodes, struct node *node)
{
    if (S_ISDIR(node->mode))
        return node_open_folder(nodes, node, O_RDONLY);
    if (!S_ISREG(node->mode))
        return -EOPNOTSUPP;

    int fd = node_open_file(nodes, node, O_RDONLY);
    if (fd < 0)
        return fd;
    fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}
