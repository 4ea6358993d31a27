/*
 * The copy is ours alone, and has a folder wherever the list has one. A folder gets its attributes
 * once its entries are made, so that they neither change its times nor inherit its default ACL.
 *
 * The static functions without an `err` return -1 with errno set.
 */
#include "runtime/storage/tree_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/tree_file.h"
#include "runtime/storage/tree_inodes.h"
#include "runtime/storage/tree_walk.h"

/* A twin must have room for all the links that follow. ext4 allows 65,000. */
#define TWIN_LINKS_MAX 30000

struct copier {
    const struct tree_copy *request;
    struct tree_list *list;
    struct tree_cursor from;
    struct tree_cursor to;
    struct tree_cursor twin;
    struct tree_cursor first_link;  /* in the copy */
    struct tree_inodes first_links; /* of the files with several: the entry that was made first */
    uint64_t bytes;
};

static void copier_close(struct copier *copier)
{
    tree_cursor_close(&copier->from);
    tree_cursor_close(&copier->to);
    tree_cursor_close(&copier->twin);
    tree_cursor_close(&copier->first_link);
    tree_inodes_free(&copier->first_links);
}

static int make_link(struct tree_cursor *cursor, uint32_t number, struct tree_file to)
{
    int dir_fd = tree_cursor_approach(cursor, number);
    return dir_fd < 0 ? -1
                      : linkat(dir_fd, tree_list_name(cursor->list, number), to.fd, to.name, 0);
}

static bool link_twin(struct copier *copier, uint32_t number, struct tree_file to)
{
    const uint32_t *twins = copier->request->twins.numbers;
    struct stat status;
    if (!twins || twins[number] == TREE_NONE ||
        tree_cursor_stat(&copier->twin, twins[number], &status) < 0)
        return false;

    const struct tree_entry *entry = tree_list_at(copier->list, number);
    struct tree_entry twin = tree_entry_of(&status);
    return twin.mode == entry->mode && twin.size == entry->size &&
           twin.mtime_ns == entry->mtime_ns && twin.links + entry->links <= TWIN_LINKS_MAX &&
           make_link(&copier->twin, twins[number], to) == 0;
}

static void distrust_if_changed(struct tree_entry *entry, const struct stat *status)
{
    struct tree_entry found = tree_entry_of(status);
    if (!tree_entry_is_same(entry, &found))
        entry->trust = TRUST_NOTHING;
}

static int finish(struct copier *copier, struct tree_file from, struct tree_file to,
                  const struct stat *status)
{
    struct stat made;
    if (tree_file_copy_attributes(from, to, status) < 0 ||
        fstatat(to.fd, to.name ? to.name : "", &made, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    copier->bytes += tree_walk_cost((uint64_t)made.st_blocks);
    return 0;
}

static int copy_regular(struct copier *copier, uint32_t number, struct tree_file to)
{
    struct stat status;
    OWNED_FD from_fd = tree_cursor_open(&copier->from, number, &status);
    if (from_fd < 0)
        return -1;

    struct tree_entry *entry = tree_list_at(copier->list, number);
    distrust_if_changed(entry, &status);
    if (copier->request->is_live && entry->trust == TRUST_ALL &&
        tree_file_may_change_unseen(from_fd))
        entry->trust = TRUST_ATTRIBUTES;

    OWNED_FD to_fd = openat(to.fd, to.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to_fd < 0)
        return -1;
    if (tree_file_copy_content(from_fd, to_fd, status.st_size) < 0) {
        errno = tree_means_changed(errno) ? EIO : errno; /* both are open, so nothing excuses it */
        return -1;
    }
    return finish(copier, (struct tree_file){.fd = from_fd}, (struct tree_file){.fd = to_fd},
                  &status);
}

static int copy_symlink(struct tree_file from, struct tree_file to)
{
    char target[PATH_MAX + 1];
    ssize_t length = readlinkat(from.fd, from.name, target, PATH_MAX);
    if (length < 0) {
        errno = errno == EINVAL ? ENXIO : errno;
        return -1;
    }
    target[length] = '\0';
    return symlinkat(target, to.fd, to.name);
}

/* A symlink, fifo, socket or whiteout. */
static int copy_special(struct copier *copier, uint32_t number, struct tree_file to)
{
    struct tree_entry *entry = tree_list_at(copier->list, number);
    struct tree_file from = {tree_cursor_approach(&copier->from, number), to.name};
    struct stat status;
    if (from.fd < 0 || tree_cursor_stat(&copier->from, number, &status) < 0)
        return -1;
    distrust_if_changed(entry, &status);

    mode_t type = status.st_mode & S_IFMT;
    if (type != (entry->mode & S_IFMT)) {
        errno = ENXIO;
        return -1;
    }
    if ((type == S_IFLNK ? copy_symlink(from, to)
                         : mknodat(to.fd, to.name, type | 0600, status.st_rdev)) < 0)
        return -1;
    if (finish(copier, from, to, &status) == 0)
        return 0;

    /* What was read may be another file's by now, which need not suit this type. */
    int errnum = errno;
    if (tree_cursor_stat(&copier->from, number, &status) < 0 || status.st_ino != entry->inode ||
        type != (status.st_mode & S_IFMT))
        errnum = ENXIO;
    unlinkat(to.fd, to.name, 0);
    errno = errnum;
    return -1;
}

/* A listing that is read while it changes can even have a name twice. */
static int excuse(struct copier *copier, uint32_t number, struct err *err)
{
    if (!copier->request->is_live || !(tree_means_changed(errno) || errno == EEXIST))
        return err_from_errno(err, "copy a file");
    tree_list_at(copier->list, number)->trust = TRUST_NOTHING;
    return 0;
}

static int copy_entry(struct copier *copier, uint32_t number, struct err *err)
{
    struct tree_entry *entry = tree_list_at(copier->list, number);
    struct tree_file to = {tree_cursor_approach(&copier->to, number),
                           tree_list_name(copier->list, number)};
    if (to.fd < 0)
        return excuse(copier, number, err);
    if (S_ISDIR(entry->mode))
        return mkdirat(to.fd, to.name, 0700) < 0 ? excuse(copier, number, err) : 0;

    uint32_t first = entry->links > 1 ? tree_inodes_get(&copier->first_links, entry->inode) : 0;
    if (first != TREE_NONE) {
        const struct tree_entry *made = tree_list_at(copier->list, first);
        entry->trust = tree_entry_is_same(entry, made) ? made->trust : TRUST_NOTHING;
        return make_link(&copier->first_link, first, to) < 0 ? excuse(copier, number, err) : 0;
    }

    if (!link_twin(copier, number, to) &&
        (S_ISREG(entry->mode) ? copy_regular : copy_special)(copier, number, to) < 0)
        return excuse(copier, number, err);
    return entry->links > 1 ? tree_inodes_set(&copier->first_links, entry->inode, number, err) : 0;
}

static int finish_folder(struct copier *copier, uint32_t number)
{
    struct tree_entry *entry = tree_list_at(copier->list, number);
    struct tree_file to = {.fd = tree_cursor_enter(&copier->to, number)};
    if (to.fd < 0)
        return -1;

    struct stat status;
    struct tree_file from = {.fd = tree_cursor_enter(&copier->from, number)};
    if (from.fd < 0 || fstat(from.fd, &status) < 0) {
        int errnum = errno;
        fchmod(to.fd, entry->mode & ALLPERMS);
        copier->bytes += tree_walk_cost(0);
        errno = errnum;
        return -1;
    }
    distrust_if_changed(entry, &status);
    return finish(copier, from, to, &status);
}

int tree_copy(const struct tree_copy *request, uint64_t *out_bytes, struct err *err)
{
    struct tree_list *list = request->list;
    CLEANUP(copier_close)
    struct copier copier = {
        .request = request,
        .list = list,
        .from = tree_cursor_of(list, request->from_fd),
        .to = tree_cursor_of(list, request->to_fd),
        .twin = tree_cursor_of(request->twins.list, request->twins.top_fd),
        .first_link = tree_cursor_of(list, request->to_fd),
        .bytes = tree_walk_cost(0),
    };

    uint32_t count = tree_list_count(list);
    for (uint32_t folder = TREE_TOP, next = 1; folder < count; folder++) {
        if (!S_ISDIR(tree_list_at(list, folder)->mode))
            continue;
        for (; next < count && tree_list_at(list, next)->parent == folder; next++)
            if (copy_entry(&copier, next, err) < 0)
                return -1;
        if (folder != TREE_TOP && finish_folder(&copier, folder) < 0 &&
            excuse(&copier, folder, err) < 0)
            return -1;
    }
    *out_bytes = copier.bytes;
    return 0;
}
