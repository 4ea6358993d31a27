/*
 * The list is its own queue: the scan opens each folder in it by its path from the top, and appends
 * what is there. It never climbs, so a folder that is moved meanwhile can't lead it anywhere.
 */
#include "runtime/storage/tree_list.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <time.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define WORK_SUFFIX "-work"
#define SECOND_NS 1000000000ULL
#define MILLISECOND_NS 1000000ULL
/* A precise timestamp is ahead of the coarse clock by a tick or so. */
#define AHEAD_MAX_NS (100 * MILLISECOND_NS)
#define WAIT_MAX_MS 50

struct scan {
    struct tree_list *list;
    bool is_live;
    unsigned waited_ms;
};

void tree_list_free(struct tree_list *list)
{
    buf_free(&list->entries);
    buf_free(&list->names);
}

bool tree_is_layer(const char *name)
{
    const char *suffix = strrchr(name, '-');
    return !suffix || strcmp(suffix, WORK_SUFFIX) != 0;
}

static uint64_t nanoseconds_of(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND_NS + (uint64_t)time.tv_nsec;
}

struct tree_entry tree_entry_of(const struct stat *status)
{
    /* Whiteouts are links to one in the work folder, so their ctime moves while they don't. */
    bool is_whiteout = S_ISCHR(status->st_mode) && status->st_rdev == 0;
    return (struct tree_entry){.inode = status->st_ino,
                               .size = (uint64_t)status->st_size,
                               .blocks = (uint64_t)status->st_blocks,
                               .mtime_ns = nanoseconds_of(status->st_mtim),
                               .ctime_ns = is_whiteout ? 0 : nanoseconds_of(status->st_ctim),
                               .links = (uint32_t)status->st_nlink,
                               .mode = (uint16_t)status->st_mode};
}

bool tree_entry_is_same(const struct tree_entry *a, const struct tree_entry *b)
{
    return a->inode == b->inode && a->ctime_ns == b->ctime_ns && a->mtime_ns == b->mtime_ns &&
           a->size == b->size && a->mode == b->mode;
}

bool tree_means_changed(int errnum)
{
    return errnum == ENOENT || errnum == ENOTDIR || errnum == ELOOP || errnum == EXDEV ||
           errnum == ENXIO;
}

void tree_cursor_close(struct tree_cursor *cursor)
{
    fd_close(&cursor->fd);
}

static int open_below(int dir_fd, const char *path, int flags)
{
    return fd_open_resolved(dir_fd, path, flags | O_RDONLY | O_NOATIME, 0,
                            RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV);
}

/* Goes down through the folders in `chain`, from its end, in steps as long as a path can be. */
static int descend(struct tree_cursor *cursor, const uint32_t *chain, size_t length)
{
    while (length > 0) {
        char path[PATH_MAX];
        char *end = path;
        uint32_t reached = TREE_TOP;
        while (length > 0 && (size_t)(end - path) + NAME_MAX + 2 <= sizeof(path)) {
            reached = chain[--length];
            end = stpcpy(stpcpy(end, tree_list_name(cursor->list, reached)), "/");
        }

        int fd = open_below(cursor->fd < 0 ? cursor->top_fd : cursor->fd, path, O_DIRECTORY);
        if (fd < 0)
            return -1;
        fd_close(&cursor->fd);
        cursor->fd = fd;
        cursor->folder = reached;
    }
    return 0;
}

int tree_cursor_enter(struct tree_cursor *cursor, uint32_t folder)
{
    OWNED_BUF chain = {0};
    for (; folder != cursor->folder && folder != TREE_TOP;
         folder = tree_list_at(cursor->list, folder)->parent)
        buf_append(&chain, &folder, sizeof(folder));
    if (chain.failed) {
        errno = ENOMEM;
        return -1;
    }

    if (folder == TREE_TOP) {
        fd_close(&cursor->fd);
        cursor->folder = TREE_TOP;
    }
    if (descend(cursor, (const void *)chain.data, chain.length / sizeof(folder)) < 0)
        return -1;
    return cursor->fd < 0 ? cursor->top_fd : cursor->fd;
}

int tree_cursor_approach(struct tree_cursor *cursor, uint32_t number)
{
    return tree_cursor_enter(cursor, tree_list_at(cursor->list, number)->parent);
}

int tree_cursor_stat(struct tree_cursor *cursor, uint32_t number, struct stat *out_status)
{
    int dir_fd = tree_cursor_approach(cursor, number);
    if (dir_fd < 0)
        return -1;
    return fstatat(dir_fd, tree_list_name(cursor->list, number), out_status, AT_SYMLINK_NOFOLLOW);
}

int tree_cursor_open(struct tree_cursor *cursor, uint32_t number, struct stat *out_status)
{
    int dir_fd = tree_cursor_approach(cursor, number);
    if (dir_fd < 0)
        return -1;
    OWNED_FD fd = open_below(dir_fd, tree_list_name(cursor->list, number), O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, out_status) < 0)
        return -1;
    if (!S_ISREG(out_status->st_mode)) {
        errno = ENXIO;
        return -1;
    }
    return fd_take(&fd);
}

/* Whether a change made now could get this same ctime. Some filesystems keep only seconds. */
static bool is_racy(uint64_t ctime_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    uint64_t grain_ns = ctime_ns % SECOND_NS == 0 ? SECOND_NS : 1;
    return nanoseconds_of(now) < ctime_ns + grain_ns &&
           ctime_ns < nanoseconds_of(now) + AHEAD_MAX_NS;
}

/* An entry's content is read after this, so a change that hides behind its ctime is in the copy. */
static enum tree_trust settle(struct scan *scan, uint64_t ctime_ns)
{
    for (; scan->is_live && is_racy(ctime_ns); scan->waited_ms++) {
        if (scan->waited_ms == WAIT_MAX_MS)
            return TRUST_NOTHING;
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND_NS}, NULL);
    }
    return TRUST_ALL;
}

static int add_entry(struct tree_list *list, struct tree_entry entry, const char *name,
                     struct err *err)
{
    size_t size = strlen(name) + 1;
    if (tree_list_count(list) == TREE_ENTRIES_MAX ||
        list->names.length + size > TREE_NAMES_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "there are too many files (%u). Delete some",
                       tree_list_count(list));
    entry.name = (uint32_t)list->names.length;
    buf_append(&list->names, name, size);
    buf_append(&list->entries, &entry, sizeof(entry));
    return list->names.failed || list->entries.failed ? err_no_memory(err) : 0;
}

static int scan_entry(struct scan *scan, uint32_t folder, int fd, const char *name, struct err *err)
{
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strlen(name) > NAME_MAX ||
        (folder == TREE_TOP && !tree_is_layer(name)))
        return 0;

    struct stat status;
    if (fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "look at an entry");
    struct tree_entry entry = tree_entry_of(&status);
    entry.parent = folder;
    entry.trust = (uint16_t)settle(scan, entry.ctime_ns);
    return add_entry(scan->list, entry, name, err);
}

static int scan_folder(struct scan *scan, uint32_t folder, int fd, struct err *err)
{
    _Alignas(struct dirent64) char entries[32 * KIB];
    for (;;) {
        ssize_t length = getdents64(fd, entries, sizeof(entries));
        if (length <= 0) /* ENOENT: it was removed */
            return length < 0 && errno != ENOENT ? err_from_errno(err, "read a folder") : 0;

        for (ssize_t used = 0; used < length;) {
            const struct dirent64 *entry = (const void *)(entries + used);
            used += entry->d_reclen;
            if (scan_entry(scan, folder, fd, entry->d_name, err) < 0)
                return -1;
        }
    }
}

int tree_list_scan(struct tree_list *list, int top_fd, bool is_live, struct err *err)
{
    struct scan scan = {.list = list, .is_live = is_live};
    OWNED_FD own_top_fd = open_below(top_fd, ".", O_DIRECTORY);
    if (own_top_fd < 0)
        return err_from_errno(err, "open the folder");
    if (add_entry(list, (struct tree_entry){.mode = S_IFDIR, .trust = TRUST_ALL}, "", err) < 0)
        return -1;

    OWNED_TREE_CURSOR cursor = tree_cursor_of(list, own_top_fd);
    for (uint32_t number = 0; number < tree_list_count(list); number++) {
        if (!S_ISDIR(tree_list_at(list, number)->mode))
            continue;
        int fd = tree_cursor_enter(&cursor, number);
        if (fd < 0 && !tree_means_changed(errno))
            return err_from_errno(err, "open a folder");
        if (fd < 0)
            tree_list_at(list, number)->trust = TRUST_NOTHING;
        else if (scan_folder(&scan, number, fd, err) < 0)
            return -1;
    }
    return 0;
}
