/*
 * A walk holds one folder open at a time, goes down by name and comes back up by "..". It stops
 * climbing when it sees the top's inode, whatever it believes its depth to be, so a folder that is
 * moved during the walk can't lead it out.
 *
 * It remembers its place in the nearest LEVELS_KEPT folders above it. Further up it reads the
 * folder again from the start, a cost that a hostile tree must pay that many levels for each time.
 */
#include "runtime/storage/tree_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define LEVELS_KEPT 2048
/* How often in a row a removal may leave a folder without having removed anything. */
#define IDLE_PASSES_MAX 16
#define INODE_MIN_BYTES (4 * KIB)

struct identity {
    uint64_t device;
    uint64_t inode;
};

struct level {
    struct identity folder;
    off_t entry_offset; /* of the entry that the walk went down through */
    off_t next_offset;
};

struct walk {
    int fd;
    struct identity top;
    struct level here;

    struct level above[LEVELS_KEPT]; /* a ring, indexed by depth */
    size_t depth;
    size_t levels_known;

    /* Small, since it is read afresh after every subfolder. */
    _Alignas(struct dirent64) char entries[4096];
    size_t entries_length;
    size_t entries_used;
};

static void walk_close(struct walk *walk)
{
    fd_close(&walk->fd);
}

static int inspect(int dir_fd, const char *name, struct statx *out_status)
{
    return statx(dir_fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
                 STATX_TYPE | STATX_INO | STATX_NLINK | STATX_BLOCKS, out_status);
}

static struct identity identity_of(const struct statx *status)
{
    return (struct identity){(uint64_t)status->stx_dev_major << 32 | status->stx_dev_minor,
                             status->stx_ino};
}

static bool identity_equal(struct identity a, struct identity b)
{
    return a.device == b.device && a.inode == b.inode;
}

static bool is_mount(const struct statx *status)
{
    return status->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* The functions named walk_*() return -1 with errno set. */

static int walk_open(struct walk *walk, int dir_fd, const char *name, bool may_be_mount)
{
    struct statx status;
    OWNED_FD fd = openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || inspect(fd, "", &status) < 0)
        return -1;
    if (is_mount(&status) && !may_be_mount) {
        errno = EXDEV;
        return -1;
    }

    fd_close(&walk->fd);
    walk->fd = fd_take(&fd);
    walk->here = (struct level){.folder = identity_of(&status)};
    walk->entries_length = walk->entries_used = 0;
    return 0;
}

static int walk_start(struct walk *walk, int top_fd)
{
    if (walk_open(walk, top_fd, ".", true) < 0)
        return -1;
    walk->top = walk->here.folder;
    return 0;
}

static bool walk_is_at_top(const struct walk *walk)
{
    return identity_equal(walk->here.folder, walk->top);
}

/* `*out_name` is NULL at the end of the folder, and is valid until the walk moves. */
static int walk_next(struct walk *walk, const char **out_name)
{
    for (;;) {
        if (walk->entries_used == walk->entries_length) {
            ssize_t length = getdents64(walk->fd, walk->entries, sizeof(walk->entries));
            if (length <= 0) {
                *out_name = NULL;
                return length < 0 && errno != ENOENT ? -1 : 0; /* ENOENT: it was removed */
            }
            walk->entries_length = (size_t)length;
            walk->entries_used = 0;
        }

        const struct dirent64 *entry = (const void *)(walk->entries + walk->entries_used);
        walk->entries_used += entry->d_reclen;
        walk->here.entry_offset = walk->here.next_offset;
        walk->here.next_offset = entry->d_off;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            *out_name = entry->d_name;
            return 0;
        }
    }
}

static int walk_down(struct walk *walk, const char *name)
{
    struct level left = walk->here;
    if (walk_open(walk, walk->fd, name, false) < 0)
        return -1;
    walk->above[walk->depth++ % LEVELS_KEPT] = left;
    walk->levels_known = MIN(walk->levels_known + 1, LEVELS_KEPT);
    return 0;
}

/* Reads on to just after the entry for `folder`, or to the end. */
static int walk_skip_past(struct walk *walk, struct identity folder)
{
    for (;;) {
        const char *name;
        struct statx status;
        if (walk_next(walk, &name) < 0)
            return -1;
        if (!name ||
            (inspect(walk->fd, name, &status) == 0 && identity_equal(identity_of(&status), folder)))
            return 0;
    }
}

/* Goes on in the parent: after the folder just left or, if `again`, no later than at it. */
static int walk_up(struct walk *walk, bool again)
{
    struct identity left = walk->here.folder;
    if (walk_open(walk, walk->fd, "..", true) < 0)
        return -1;
    /* The top has changed its identity, as a btrfs subvolume does when it is removed. */
    if (identity_equal(left, walk->here.folder)) {
        errno = ESTALE;
        return -1;
    }

    const struct level *level = &walk->above[--walk->depth % LEVELS_KEPT];
    if (walk->levels_known == 0 || !identity_equal(level->folder, walk->here.folder)) {
        walk->levels_known = 0;
        return again ? 0 : walk_skip_past(walk, left);
    }

    walk->levels_known--;
    walk->here.next_offset = again ? level->entry_offset : level->next_offset;
    return lseek(walk->fd, walk->here.next_offset, SEEK_SET) < 0 ? -1 : 0;
}

/* Only a walk without capabilities is ever kept out by a mode. */
int tree_walk_make_writable(int dir_fd, const char *name)
{
    if (faccessat(dir_fd, name, R_OK | W_OK | X_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) == 0 ||
        errno != EACCES)
        return 0;
    return fchmodat(dir_fd, name, 0700, AT_SYMLINK_NOFOLLOW);
}

/* Removes the entry, or goes down into it if it is a folder that isn't empty yet. */
static int walk_remove_entry(struct walk *walk, const char *name, bool *removed)
{
    if (unlinkat(walk->fd, name, 0) == 0 ||
        (errno == EISDIR && unlinkat(walk->fd, name, AT_REMOVEDIR) == 0) || errno == ENOENT) {
        *removed = true;
        return 0;
    }
    if (errno != ENOTEMPTY && errno != EEXIST)
        return -1;
    return tree_walk_make_writable(walk->fd, name) < 0 ? -1 : walk_down(walk, name);
}

int tree_walk_empty(int top_fd, struct err *err)
{
    CLEANUP(walk_close) struct walk walk = {.fd = -1};
    if (walk_start(&walk, top_fd) < 0)
        return err_from_errno(err, "open the folder");

    bool removed = false;
    bool top_was_empty = true;
    for (unsigned idle_passes = 0; idle_passes < IDLE_PASSES_MAX;) {
        const char *name;
        if (walk_next(&walk, &name) < 0)
            return err_from_errno(err, "read a folder");
        if (name) {
            top_was_empty = false;
            if (walk_remove_entry(&walk, name, &removed) < 0)
                return err_from_errno(err, "remove an entry at depth %zu", walk.depth + 1);
            continue;
        }
        if (top_was_empty)
            return 0;

        /* Some filesystems renumber entries as others go, so one pass may have missed a few. */
        top_was_empty = walk_is_at_top(&walk);
        if ((top_was_empty ? walk_start(&walk, top_fd) : walk_up(&walk, true)) < 0)
            return err_from_errno(err, "return to a folder");
        idle_passes = removed ? 0 : idle_passes + 1;
        removed = false;
    }
    return err_set(err, ERR_INTERNAL, "a folder lists no entries, yet is not empty");
}

uint64_t tree_walk_cost(uint64_t blocks)
{
    return MAX(blocks * S_BLKSIZE, INODE_MIN_BYTES);
}

/* Counts the entry, and goes down into it if it is a folder. */
static int walk_measure_entry(struct walk *walk, const char *name, uint64_t *bytes)
{
    struct statx status;
    if (inspect(walk->fd, name, &status) < 0)
        return -1;
    if (is_mount(&status))
        return 0;

    /* Each link pays its share, so a file counts once with no table of those seen. */
    uint64_t links = S_ISDIR(status.stx_mode) ? 1 : MAX(status.stx_nlink, 1);
    *bytes += (tree_walk_cost(status.stx_blocks) + links - 1) / links;
    return S_ISDIR(status.stx_mode) ? walk_down(walk, name) : 0;
}

static bool means_entry_changed(int errnum)
{
    return errnum == ENOENT || errnum == ENOTDIR || errnum == ELOOP || errnum == EXDEV;
}

int tree_walk_measure(int top_fd, uint64_t *bytes, struct err *err)
{
    CLEANUP(walk_close) struct walk walk = {.fd = -1};
    if (walk_start(&walk, top_fd) < 0)
        return err_from_errno(err, "open the folder");

    for (;;) {
        const char *name;
        if (walk_next(&walk, &name) < 0)
            return err_from_errno(err, "read a folder");
        if (name) {
            if (walk_measure_entry(&walk, name, bytes) < 0 && !means_entry_changed(errno))
                return err_from_errno(err, "look at an entry at depth %zu", walk.depth + 1);
        } else if (walk_is_at_top(&walk)) {
            return 0;
        } else if (walk_up(&walk, false) < 0) {
            return err_from_errno(err, "return to a folder");
        }
    }
}
