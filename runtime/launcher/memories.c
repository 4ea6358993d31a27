#include "runtime/launcher/memories.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/launcher/exchange.h"

static bool is_name(const char *text)
{
    size_t length = strnlen(text, sizeof(struct memory_name));
    return length > 0 && length < sizeof(struct memory_name) &&
           strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == length;
}

static int open_folder(const char *name, int *out_fd, struct err *err)
{
    if (!is_name(name))
        return err_set(err, ERR_INTERNAL, "The launcher got a malformed name of a memory image.");
    return folder_make_at(AT_FDCWD, STATE_MEMORIES, 0700, out_fd, err);
}

static int remove_file(int folder_fd, const char *name, struct err *err)
{
    if (unlinkat(folder_fd, name, 0) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove " STATE_MEMORIES "/%s", name);
    return 0;
}

/* Always a new inode, since VMs may have the old one mapped. Only the folder keeps readers out. */
int memories_serve_make(struct exchange *x, struct err *err)
{
    const char *name = x->request.memories[0].text;
    OWNED_FD folder_fd = -1;
    if (open_folder(name, &folder_fd, err) < 0 || remove_file(folder_fd, name, err) < 0)
        return -1;
    x->reply_fd = openat(folder_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    if (x->reply_fd < 0 || fchmod(x->reply_fd, 0444) < 0)
        return err_from_errno(err, "make " STATE_MEMORIES "/%s", name);
    return 0;
}

/* Through a read-only mount: rootless, its holder owns the file, and could reopen it to write. */
int memories_serve_open(struct exchange *x, struct err *err)
{
    const char *name = x->request.memories[0].text;
    OWNED_FD folder_fd = -1;
    if (open_folder(name, &folder_fd, err) < 0)
        return -1;

    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
    OWNED_FD view_fd =
        open_tree(folder_fd, "", AT_EMPTY_PATH | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (view_fd < 0 || mount_setattr(view_fd, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)) < 0)
        return err_from_errno(err, "mount " STATE_MEMORIES " read-only");
    x->reply_fd = openat(view_fd, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    return x->reply_fd < 0 ? err_from_errno(err, "open " STATE_MEMORIES "/%s", name) : 0;
}

int memories_serve_rename(struct exchange *x, struct err *err)
{
    const char *name = x->request.memories[0].text;
    const char *new_name = x->request.memories[1].text;
    OWNED_FD folder_fd = -1;
    if (open_folder(is_name(name) ? new_name : name, &folder_fd, err) < 0)
        return -1;
    OWNED_FD synced_fd = openat(folder_fd, ".", O_RDONLY | O_CLOEXEC);
    if (synced_fd < 0 || renameat(folder_fd, name, folder_fd, new_name) < 0 || fsync(synced_fd) < 0)
        return err_from_errno(err, "rename " STATE_MEMORIES "/%s", name);
    return 0;
}

int memories_serve_remove(struct exchange *x, struct err *err)
{
    const char *name = x->request.memories[0].text;
    OWNED_FD folder_fd = -1;
    return open_folder(name, &folder_fd, err) ?: remove_file(folder_fd, name, err);
}

/* It makes nothing, so that a daemon can start on a full disk. */
int memories_serve_list(struct exchange *x, struct err *err)
{
    OWNED_FD folder_fd = open(STATE_MEMORIES, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = folder_fd < 0 ? NULL : folder_list(folder_fd);
    if (!listing && errno != ENOENT)
        return err_from_errno(err, "list " STATE_MEMORIES);

    OWNED_BUF files = {0};
    for (const struct dirent *entry; listing && (entry = folder_next(listing));) {
        struct stat status;
        if (!is_name(entry->d_name) ||
            fstatat(folder_fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        struct memory_file file = {.modified_ms = status.st_mtim.tv_sec * 1000};
        memcpy(file.name.text, entry->d_name, strlen(entry->d_name));
        buf_append(&files, &file, sizeof(file));
    }
    return exchange_reply_with_file(x, &files, err);
}
