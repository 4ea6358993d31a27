/* Making, moving and removing names. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/vm/files/links.h"
#include "runtime/vm/files/nameless.h"
#include "runtime/vm/files/request.h"

/* A new file gets these only once it has its owner. */
#define PRIVILEGES (S_ISUID | S_ISGID)

/* The host applies the guest's umask, since only it knows whether a default ACL overrides that. */
static void umask_restore(const mode_t *former)
{
    umask(*former);
}
#define USE_UMASK(mask) CLEANUP(umask_restore) mode_t former_umask = umask((mask)&ACCESSPERMS)

/* Makes a new file the caller's. `text` is "" for `fd` itself. */
static int hand_over(const struct request *request, int fd, const char *text, mode_t mode)
{
    gid_t gid = request->node->mode & S_ISGID ? (gid_t)-1 : request->header.gid;
    /* A namespace with a single id has no other owner to give. The file stays root's, and so it
     * must get no privileges. */
    if (fchownat(fd, text, request->header.uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0)
        return errno == EINVAL ? 0 : -errno;
    if (text[0] || !(mode & PRIVILEGES))
        return 0;

    struct stat status;
    if (fstat(fd, &status) < 0)
        return -errno;
    return checked(fchmod(fd, (status.st_mode & ALLPERMS) | (mode & PRIVILEGES)));
}

/* The place for a new file. */
static int place_for(struct request *request, struct place *out_place)
{
    const struct name *name = name_find(request->nodes, request->node, request->name);
    if (name && name->node->covered)
        return -EEXIST;
    return place_in(request->nodes, request->node, request->name, out_place);
}

/* Hands over what was just made at `place`, and replies with it. `fd` may be -1. */
static int finish(struct request *request, struct place *place, int fd, mode_t mode,
                  struct node **out_node)
{
    /* Another sandbox removed what the guest knew by that name. */
    struct name *former = name_find(request->nodes, request->node, place->text);
    if (former)
        name_remove(request->nodes, former);

    int result = fd >= 0 ? hand_over(request, fd, "", mode)
                         : hand_over(request, place->folder_fd, place->text, mode);
    if (result < 0) {
        unlinkat(place->folder_fd, place->text, S_ISDIR(mode) ? AT_REMOVEDIR : 0);
        return result;
    }
    if (fd < 0) {
        result = entry_reply(request, place, out_node);
        return result == -ENOENT ? -ESTALE : result;
    }

    /* By its descriptor, since another sandbox may already have moved it. */
    struct nodes *nodes = request->nodes;
    if ((result = status_at(fd, "", &place->status)) < 0)
        return result;
    struct node *node = node_add(nodes, nodes_free_id(nodes, request->node, place->text), S_IFREG);
    if (!node || (request->name && name_add(nodes, request->node, request->name, node) < 0))
        return -ENOMEM;
    node_note(nodes, node, &place->status);
    /* The guest's kernel takes a link off a temporary file, and minds if there is none. */
    place->status.stx_nlink = 1;
    struct fuse_entry_out out = entry_give(request->node, node, &place->status);
    node->removed = !request->name;
    *out_node = node;
    return request_reply(request, out);
}

static int finish_open(struct request *request, struct place *place, int *fd)
{
    struct node *node;
    int result = finish(request, place, *fd, request->in.create.mode & ALLPERMS, &node);
    if (result < 0)
        return result;
    node->fd = fd_take(fd);
    node->writable = true;
    return open_reply(request, node);
}

static int create_file(const struct place *place, mode_t mode)
{
    return create_at(place->folder_fd, place->text, mode & ALLPERMS & ~PRIVILEGES);
}

int serve_create(struct request *request)
{
    const struct fuse_create_in *in = &request->in.create;
    USE_UMASK(in->umask);
    OWNED_PLACE(place);
    int result = place_for(request, &place);
    OWNED_FD fd = result < 0 ? result : create_file(&place, in->mode);
    /* Another sandbox was first. The guest must look its file up, and check the permissions. */
    if (fd == -EEXIST && !(in->flags & O_EXCL))
        return -ESTALE;
    return fd < 0 ? fd : finish_open(request, &place, &fd);
}

int serve_tmpfile(struct request *request)
{
    const struct fuse_create_in *in = &request->in.create;
    USE_UMASK(in->umask);
    OWNED_PLACE(place);
    int result = place_in(request->nodes, request->node, "", &place);
    OWNED_FD fd =
        result < 0 ? result : nameless_create(place.folder_fd, in->mode & ALLPERMS & ~PRIVILEGES);
    return fd < 0 ? fd : finish_open(request, &place, &fd);
}

int serve_mknod(struct request *request)
{
    mode_t mode = request->in.mknod.mode & (S_IFMT | ALLPERMS);
    if (!S_ISREG(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
        return -EPERM;

    USE_UMASK(request->in.mknod.umask);
    OWNED_PLACE(place);
    int result = place_for(request, &place);
    if (result < 0)
        return result;
    OWNED_FD fd = -1;
    if (S_ISREG(mode))
        result = fd = create_file(&place, mode);
    else
        result = checked(mknodat(place.folder_fd, place.text, mode & ~PRIVILEGES, 0));
    struct node *node;
    return result < 0 ? result : finish(request, &place, fd, mode, &node);
}

int serve_mkdir(struct request *request)
{
    USE_UMASK(request->in.mkdir.umask);
    OWNED_PLACE(place);
    int result = place_for(request, &place);
    if (result == 0)
        result = checked(mkdirat(place.folder_fd, place.text, request->in.mkdir.mode & ALLPERMS));
    struct node *node;
    return result < 0 ? result : finish(request, &place, -1, S_IFDIR, &node);
}

int serve_symlink(struct request *request)
{
    OWNED_PLACE(place);
    const char *target;
    int result = request_take_string(request, &target);
    if (result == 0 && (result = place_for(request, &place)) == 0)
        result = checked(symlinkat(target, place.folder_fd, place.text));
    struct node *node;
    return result < 0 ? result : finish(request, &place, -1, S_IFLNK, &node);
}

int serve_link(struct request *request)
{
    struct nodes *nodes = request->nodes;
    struct node *node = node_find(nodes, request->in.link.oldnodeid);
    if (!node || S_ISDIR(node->mode))
        return node ? -EPERM : -ESTALE;

    OWNED_PLACE(from);
    OWNED_PLACE(to);
    int result = place_for(request, &to);
    if (result < 0 || (result = links_prepare_change(nodes, node)) < 0)
        return result;
    if (node->removed && node->fd >= 0)
        result = nameless_link(node, &to);
    else if ((result = place_of(nodes, node, &from)) == 0)
        result = checked(linkat(from.folder_fd, from.text, to.folder_fd, to.text, 0));
    if (result < 0 || (result = name_add(nodes, request->node, request->name, node)) < 0 ||
        (result = status_at(to.folder_fd, to.text, &to.status)) < 0)
        return result;
    if ((to.status.stx_mode ^ node->mode) & S_IFMT)
        return -ESTALE;

    node_note(nodes, node, &to.status);
    if (S_ISREG(node->mode))
        node->stamp = 0;
    struct fuse_entry_out out = entry_give(request->node, node, &to.status);
    return request_reply(request, out);
}

/*
 * Comes before a name goes. Even a file that isn't open gets a descriptor, until the guest forgets
 * it: the FUSE_OPEN of a process that has just looked it up may be on its way.
 */
static int hold(struct nodes *nodes, struct node *folder, const char *text)
{
    const struct name *name = name_find(nodes, folder, text);
    if (name && name->node->covered)
        return -EBUSY;
    if (!name || !S_ISREG(name->node->mode))
        return 0;

    /* An open file has none after a change to its attributes, and would be lost to its readers. */
    struct node *node = name->node;
    int fd = node_open_file(nodes, node, O_RDONLY);
    return node->opens > 0 && (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM) ? fd : 0;
}

/* Comes after it went. */
static void lose(struct nodes *nodes, struct node *folder, const char *text)
{
    struct name *name = name_find(nodes, folder, text);
    if (!name)
        return;
    struct node *node = name->node;
    name_remove(nodes, name);
    node->removed = !node_name(node);
}

int serve_remove(struct request *request)
{
    OWNED_PLACE(place);
    int flags = request->header.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0;
    int result = place_in(request->nodes, request->node, request->name, &place);
    if (result == 0 && (result = hold(request->nodes, request->node, request->name)) == 0)
        result = checked(unlinkat(place.folder_fd, place.text, flags));
    if (result == 0)
        lose(request->nodes, request->node, request->name);
    return result;
}

/* One side of a rename. */
struct side {
    struct node *folder;
    const char *text;
};

static struct node *node_at(const struct nodes *nodes, struct side side)
{
    const struct name *name = name_find(nodes, side.folder, side.text);
    return name ? name->node : NULL;
}

static int prepare_move(struct nodes *nodes, struct side from, struct side to)
{
    struct node *node = node_at(nodes, from);
    if (!node)
        return 0;
    if (node->covered)
        return -EBUSY;
    /* The host refuses this too, but another sandbox can change what the host sees. */
    if (node_is_above(node, to.folder))
        return -EINVAL;
    return links_prepare_change(nodes, node);
}

/* Returns the node that had the name, or NULL. */
static struct node *vacate(struct nodes *nodes, struct side side)
{
    struct node *node = node_at(nodes, side);
    if (node)
        name_remove(nodes, name_find(nodes, side.folder, side.text));
    return node;
}

int serve_rename(struct request *request)
{
    struct nodes *nodes = request->nodes;
    uint32_t flags = request->in.rename.flags;
    bool exchange = flags & RENAME_EXCHANGE;
    struct side from = {request->node, request->name};
    struct side to = {.folder = node_find(nodes, request->in.rename.newdir)};
    if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
        return -EINVAL;
    if (!to.folder)
        return -ESTALE;
    int result = request_take_name(request, &to.text);
    if (result < 0)
        return result;
    if (node_at(nodes, from) && node_at(nodes, from) == node_at(nodes, to))
        return flags & RENAME_NOREPLACE ? -EEXIST : 0;

    OWNED_PLACE(source);
    OWNED_PLACE(target);
    if ((result = place_in(nodes, from.folder, from.text, &source)) < 0 ||
        (result = place_in(nodes, to.folder, to.text, &target)) < 0 ||
        (result = prepare_move(nodes, from, to)) < 0)
        return result;
    result = exchange ? prepare_move(nodes, to, from) : hold(nodes, to.folder, to.text);
    if (result < 0)
        return result;
    if (renameat2(source.folder_fd, source.text, target.folder_fd, target.text, flags) < 0)
        return -errno;

    /* It has happened. A node that gets no name for lack of memory is stale, and found again. */
    struct node *moved = vacate(nodes, from);
    struct node *other = exchange ? vacate(nodes, to) : NULL;
    lose(nodes, to.folder, to.text);
    if (moved)
        name_add(nodes, to.folder, to.text, moved);
    if (other)
        name_add(nodes, from.folder, from.text, other);
    return 0;
}
