/*
 * The merged views say what is there, so the kernel resolves whiteouts, opaque folders and
 * redirects. The raw layers only say where not to look:
 *
 * - A name that neither tree has in its raw folder comes from the image. If both views list it with
 *   one inode, it is the same, and so is all below it. A redirect can make it another.
 * - A file that both raw folders have is the same if the storage kept its inode.
 * - So is a folder, with all below it, if the storage also says that nothing there was touched.
 */
#include "runtime/layers/compare.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/btrfs.h>
#include <sys/ioctl.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/sealed.h"
#include "runtime/base/text.h"

/* Two ticks of the slowest clock that files' times are taken from. */
#define TICKS_NS 20000000
#define TOUCHED_MAX_BYTES (16 * MIB)

enum {
    BEFORE,
    AFTER,
    SIDES
};

/* One path in both trees. A descriptor is -1 where that is no folder. */
struct folders {
    int view_fds[SIDES];
    int raw_fds[SIDES];
};

struct walk {
    const struct layers_request *request;
    difference_visit *visit;
    void *context;
    struct folders top; /* the trees' own folders, in which the views are */
    int64_t settled_ns; /* a ctime below this tells one content from another; 0 if none does */
    struct buf touched; /* see LAYERS_FD_EXTRA */
    struct buf path;
    unsigned depth;
};

struct name {
    ino_t inode;
    char text[];
};

/* Holds pointers to names, sorted. */
struct listing {
    struct buf items;
    size_t next;
};

static void folders_close(struct folders *folders)
{
    for (int side = 0; side < SIDES; side++) {
        fd_close(&folders->view_fds[side]);
        fd_close(&folders->raw_fds[side]);
    }
}

static const struct folders no_folders = {{-1, -1}, {-1, -1}};

/* Leaves -1 for what is no folder, or one that a sandbox can't read either. */
static int open_folder(int parent_fd, const char *name, int *out_fd, struct err *err)
{
    if (parent_fd < 0)
        return 0;
    *out_fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (*out_fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EACCES)
        return err_from_errno(err, "open it");
    return 0;
}

static struct name *listing_at(const struct listing *listing, size_t index)
{
    struct name **names = (struct name **)listing->items.data;
    return index < listing->items.length / sizeof(void *) ? names[index] : NULL;
}

static void listings_free(struct listing (*listings)[SIDES])
{
    for (struct listing *listing = *listings; listing < *listings + SIDES; listing++) {
        for (size_t i = 0; listing_at(listing, i); i++)
            free(listing_at(listing, i));
        buf_free(&listing->items);
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp((*(struct name *const *)a)->text, (*(struct name *const *)b)->text);
}

static int listing_read(int folder_fd, struct listing *out, struct err *err)
{
    if (folder_fd < 0)
        return 0;
    OWNED_DIR *folder = folder_list(folder_fd);
    if (!folder)
        return err_from_errno(err, "list it");

    for (const struct dirent *entry; errno = 0, (entry = folder_next(folder));) {
        size_t size = strlen(entry->d_name) + 1;
        struct name **place = (struct name **)buf_reserve(&out->items, sizeof(void *));
        if (!place || !(*place = malloc(sizeof(struct name) + size)))
            return err_no_memory(err);
        (*place)->inode = entry->d_ino;
        memcpy((*place)->text, entry->d_name, size);
        buf_commit(&out->items, sizeof(void *));
    }
    if (errno != 0)
        return err_from_errno(err, "list it");
    if (out->items.length > 0)
        qsort(out->items.data, out->items.length / sizeof(void *), sizeof(void *), compare_names);
    return 0;
}

static int64_t nanoseconds(int64_t seconds, int64_t rest)
{
    return seconds * 1000000000 + rest;
}

/*
 * A btrfs snapshot keeps inodes' numbers and ctimes. But a file can be written, frozen and written
 * again within one tick, so a ctime counts only if it is well before the subvolume's last change.
 */
static int64_t find_settled_ns(const struct folders *top)
{
    int64_t settled_ns = INT64_MAX;
    for (int side = 0; side < SIDES; side++) {
        struct btrfs_ioctl_get_subvol_info_args info = {0};
        if (ioctl(top->raw_fds[side], BTRFS_IOC_GET_SUBVOL_INFO, &info) < 0)
            return 0;
        settled_ns =
            MIN(settled_ns, nanoseconds((int64_t)info.ctime.sec, info.ctime.nsec) - TICKS_NS);
    }
    return settled_ns;
}

static bool is_untouched(const struct walk *walk, uint64_t inode)
{
    return walk->touched.length > 0 &&
           !bsearch(&inode, walk->touched.data, walk->touched.length / sizeof(inode), sizeof(inode),
                    compare_u64);
}

static bool is_same_inode(const struct walk *walk, const struct stat *a, const struct stat *b)
{
    if (a->st_mode != b->st_mode || a->st_ino != b->st_ino)
        return false;
    if (is_untouched(walk, a->st_ino))
        return true;
    if (S_ISDIR(a->st_mode))
        return false;
    int64_t changed_ns = nanoseconds(a->st_ctim.tv_sec, a->st_ctim.tv_nsec);
    return a->st_dev == b->st_dev ||
           (changed_ns == nanoseconds(b->st_ctim.tv_sec, b->st_ctim.tv_nsec) &&
            changed_ns < walk->settled_ns && a->st_size == b->st_size);
}

/* Of a name that both views have. */
static int is_surely_same(const struct walk *walk, const struct folders *parent,
                          const struct name *const names[SIDES], bool *out_same, struct err *err)
{
    struct entry raw[SIDES];
    for (int side = 0; side < SIDES; side++)
        if (entry_find(parent->raw_fds[side], names[side]->text, &raw[side], err) < 0)
            return -1;
    *out_same = entry_exists(&raw[BEFORE]) || entry_exists(&raw[AFTER])
                    ? is_same_inode(walk, &raw[BEFORE].info, &raw[AFTER].info)
                    : names[BEFORE]->inode == names[AFTER]->inode;
    return 0;
}

static bool is_exact(const struct walk *walk)
{
    return walk->request->flags & LAYERS_EXACT;
}

static int report(struct walk *walk, struct difference *difference, struct err *err)
{
    const struct entry *before = &difference->before;
    const struct entry *after = &difference->after;
    if (!is_exact(walk) && (before->info.st_mode & S_IFMT) == (after->info.st_mode & S_IFMT) &&
        entry_compare_content(before, after, &difference->has_same_content, err) < 0)
        return -1;

    if (difference->has_same_content && !difference->is_too_deep) {
        OWNED_BUF old = {0};
        OWNED_BUF new = {0};
        if (entry_put_attributes(before, &old, err) < 0 ||
            entry_put_attributes(after, &new, err) < 0)
            return -1;
        if (span_equal(buf_span(&old), buf_span(&new)))
            return 0;
    }
    difference->path = walk->path.length > 0 ? buf_string(&walk->path) : "/";
    return walk->visit(difference, walk->context, err);
}

static int walk_folders(struct walk *walk, const struct folders *folders, struct err *err);

/* `name` in `parent` is what the walk's path has come to. */
static int walk_entry(struct walk *walk, const struct folders *parent, const char *name,
                      struct err *err)
{
    struct difference difference = {0};
    if (entry_find(parent->view_fds[BEFORE], name, &difference.before, err) < 0 ||
        entry_find(parent->view_fds[AFTER], name, &difference.after, err) < 0)
        return -1;
    if (!entry_exists(&difference.before) && !entry_exists(&difference.after))
        return 0;

    bool is_folder = S_ISDIR(difference.after.info.st_mode) ||
                     (S_ISDIR(difference.before.info.st_mode) && !is_exact(walk));
    difference.is_too_deep = is_folder && (walk->depth >= LAYERS_DEPTH_MAX ||
                                           walk->path.length + 1 + NAME_MAX >= LAYERS_PATH_MAX);
    if ((difference.is_too_deep || path_is_within(buf_string(&walk->path), walk->request->path)) &&
        report(walk, &difference, err) < 0)
        return -1;
    if (!is_folder || difference.is_too_deep)
        return 0;

    CLEANUP(folders_close) struct folders folders = no_folders;
    for (int side = 0; side < SIDES; side++)
        if (open_folder(parent->view_fds[side], name, &folders.view_fds[side], err) < 0 ||
            open_folder(parent->raw_fds[side], name, &folders.raw_fds[side], err) < 0)
            return -1;
    if (is_exact(walk) && folders.view_fds[AFTER] < 0)
        return err_set(err, ERR_DENIED, "It can't be read.");
    walk->depth++;
    int result = walk_folders(walk, &folders, err);
    walk->depth--;
    return result;
}

/* One of `names` may be NULL. A failure leaves the walk's path at its cause. */
static int walk_name(struct walk *walk, const struct folders *parent,
                     const struct name *const names[SIDES], struct err *err)
{
    const char *name = (names[BEFORE] ?: names[AFTER])->text;
    size_t parent_length = walk->path.length;
    buf_append_byte(&walk->path, '/');
    buf_append_string(&walk->path, name);
    if (walk->path.failed)
        return err_no_memory(err);

    const char *path = buf_string(&walk->path);
    const char *wanted = walk->request->path;
    bool is_skipped = strcmp(path, walk->request->except) == 0 ||
                      !(path_is_within(path, wanted) || path_is_within(wanted, path));
    bool is_usr =
        !(walk->request->flags & LAYERS_OWN_USR) && strcmp(path, "/" LAYERS_VIEW_USR) == 0;
    if (!is_skipped && !is_usr && names[BEFORE] && names[AFTER] &&
        is_surely_same(walk, parent, names, &is_skipped, err) < 0)
        return -1;
    if (!is_skipped && walk_entry(walk, is_usr ? &walk->top : parent, name, err) < 0)
        return -1;
    buf_truncate(&walk->path, parent_length);
    return 0;
}

static int walk_folders(struct walk *walk, const struct folders *folders, struct err *err)
{
    CLEANUP(listings_free) struct listing listings[SIDES] = {0};
    for (int side = 0; side < SIDES; side++)
        if (listing_read(folders->view_fds[side], &listings[side], err) < 0)
            return -1;

    for (;;) {
        const struct name *old = listing_at(&listings[BEFORE], listings[BEFORE].next);
        const struct name *new = listing_at(&listings[AFTER], listings[AFTER].next);
        if (!old && !new)
            return 0;
        int order = !old ? 1 : !new ? -1 : strcmp(old->text, new->text);
        const struct name *names[SIDES] = {order <= 0 ? old : NULL, order >= 0 ? new : NULL};
        listings[BEFORE].next += order <= 0;
        listings[AFTER].next += order >= 0;
        if (walk_name(walk, folders, names, err) < 0)
            return -1;
    }
}

static void walk_free(struct walk *walk)
{
    folders_close(&walk->top);
    buf_free(&walk->touched);
    buf_free(&walk->path);
}

int compare_trees(const struct layers_request *request, difference_visit *visit, void *context,
                  struct err *err)
{
    static const char *const trees[SIDES] = {LAYERS_BEFORE, LAYERS_AFTER};
    CLEANUP(walk_free) struct walk walk = {request, visit, context, .top = no_folders};
    for (int side = 0; side < SIDES; side++) {
        walk.top.view_fds[side] = open(trees[side], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        walk.top.raw_fds[side] =
            openat(walk.top.view_fds[side], LAYERS_RAW, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (walk.top.raw_fds[side] < 0)
            return err_from_errno(err, "open the tree from %s", trees[side]);
    }
    if (sealed_read(LAYERS_FD_EXTRA, TOUCHED_MAX_BYTES, &walk.touched) < 0)
        return err_from_errno(err, "read what may differ");
    if (request->flags & LAYERS_ONE_HOLDER)
        walk.settled_ns = find_settled_ns(&walk.top);

    if (walk_entry(&walk, &walk.top, LAYERS_VIEW_ROOT, err) == 0)
        return 0;
    OWNED_BUF shown = {0};
    text_append_printable(&shown, buf_span(&walk.path));
    return err_wrap(err, "%.300s", shown.length > 0 ? buf_string(&shown) : "/");
}
