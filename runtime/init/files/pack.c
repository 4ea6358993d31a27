/* Unlike walk.c, this leaves nothing out and sorts nothing, so no folder is too large for it. */
#include "runtime/init/files/pack.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <unistd.h>

#include "runtime/init/files/path.h"
#include "runtime/init/files/tar.h"

#define DEPTH_MAX 200
/* Past this, further files with hard links are sent once for each name. */
#define LINKED_BYTES_MAX (4 * MIB)
#define TREE_NODE_BYTES 48

struct linked_file {
    dev_t device;
    ino_t inode;
    char path[];
};

struct pack {
    struct outflow *outflow;
    struct files_transfer_reply *reply;
    struct buf path;
    void *linked; /* a tree of linked_file, for tsearch() */
    size_t linked_bytes;
};

static int compare_files(const void *a, const void *b)
{
    const struct linked_file *first = a;
    const struct linked_file *second = b;
    if (first->device != second->device)
        return first->device < second->device ? -1 : 1;
    return first->inode < second->inode ? -1 : first->inode > second->inode;
}

/* The path under which the file was sent already, or NULL. */
static const char *earlier_path(struct pack *pack, const struct stat *status)
{
    const struct linked_file key = {status->st_dev, status->st_ino};
    void *const *found = tfind(&key, &pack->linked, compare_files);
    if (found)
        return ((const struct linked_file *)*found)->path;

    size_t size = sizeof(key) + pack->path.length + 1;
    struct linked_file *file = pack->linked_bytes < LINKED_BYTES_MAX ? malloc(size) : NULL;
    if (file) {
        *file = key;
        memcpy(file->path, buf_string(&pack->path), pack->path.length + 1);
        pack->linked_bytes += size + TREE_NODE_BYTES;
        if (!tsearch(file, &pack->linked, compare_files))
            free(file);
    }
    return NULL;
}

static int put_header(struct pack *pack, enum tar_type type, const struct stat *status,
                      const char *link, struct err *err)
{
    if (pack->path.failed)
        return err_no_memory(err);
    const struct tar_entry entry = {
        .type = type,
        .path = buf_string(&pack->path),
        .link = link,
        .mode = status->st_mode & ALLPERMS,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .modified = status->st_mtime,
        .size = type == TAR_FILE ? (uint64_t)status->st_size : 0,
    };
    tar_put_header(&pack->outflow->pending, &entry);
    pack->reply->entries++;
    return outflow_flush_if_full(pack->outflow, err);
}

/* What has gone meanwhile is not missed. What can't be read would be, so that fails it all. */
static int fail_unless_gone(const struct pack *pack, struct err *err)
{
    return errno == ENOENT ? 0 : path_explain(buf_string(&pack->path), "read", errno, err);
}

static int put_file(struct pack *pack, int fd, const struct stat *status, struct err *err)
{
    const char *earlier = status->st_nlink > 1 ? earlier_path(pack, status) : NULL;
    if (earlier)
        return put_header(pack, TAR_HARD_LINK, status, earlier, err);

    uint64_t size = (uint64_t)status->st_size;
    uint64_t copied;
    if (put_header(pack, TAR_FILE, status, "", err) < 0 ||
        outflow_copy(pack->outflow, fd, buf_string(&pack->path), size, &copied, err) < 0)
        return -1;
    return outflow_pad(pack->outflow, size - copied + tar_padding(size), err);
}

static int put_folder(struct pack *pack, int fd, const struct stat *status, unsigned depth,
                      struct err *err);

static int put_entry(struct pack *pack, int folder_fd, const char *name, unsigned depth,
                     struct err *err)
{
    struct stat status;
    if (fstatat(folder_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_unless_gone(pack, err);
    if (S_ISLNK(status.st_mode)) {
        char link[PATH_MAX] = "";
        if (readlinkat(folder_fd, name, link, sizeof(link) - 1) < 0)
            return fail_unless_gone(pack, err);
        return put_header(pack, TAR_SYMLINK, &status, link, err);
    }

    /* Look first, since merely opening a FIFO or a device has effects. */
    OWNED_FD fd = -1;
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
        fd = openat(folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0)
            return fail_unless_gone(pack, err);
    }
    if (S_ISREG(status.st_mode))
        return put_file(pack, fd, &status, err);
    if (S_ISDIR(status.st_mode))
        return put_folder(pack, fd, &status, depth + 1, err);
    pack->reply->skipped++;
    return 0;
}

static int put_folder(struct pack *pack, int fd, const struct stat *status, unsigned depth,
                      struct err *err)
{
    if (depth > DEPTH_MAX)
        return err_set(err, ERR_LIMIT, "%s is more than %d folders deep. Pack it with exec.",
                       path_show(buf_string(&pack->path)).text, DEPTH_MAX);
    buf_append_byte(&pack->path, '/');
    if (put_header(pack, TAR_FOLDER, status, "", err) < 0)
        return -1;
    if (path_is_of_kernel(fd)) {
        pack->reply->skipped++;
        return 0;
    }

    OWNED_DIR *listing = folder_list(fd);
    if (!listing)
        return fail_unless_gone(pack, err);
    for (size_t folder_length = pack->path.length;;) {
        buf_truncate(&pack->path, folder_length);
        errno = 0;
        const struct dirent *entry = folder_next(listing);
        if (!entry)
            return errno == 0 ? 0 : fail_unless_gone(pack, err);
        buf_append_string(&pack->path, entry->d_name);
        if (put_entry(pack, fd, entry->d_name, depth, err) < 0)
            return -1;
    }
}

int pack_folder(struct outflow *outflow, int folder_fd, const char *top,
                struct files_transfer_reply *out_reply, struct err *err)
{
    struct stat status;
    if (fstat(folder_fd, &status) < 0)
        return path_explain(top, "read", errno, err);

    struct pack pack = {.outflow = outflow, .reply = out_reply};
    buf_append_string(&pack.path, top);
    int result = put_folder(&pack, folder_fd, &status, 0, err);
    buf_free(&pack.path);
    tdestroy(pack.linked, free);
    return result < 0 ? -1 : outflow_pad(outflow, 2 * (uint64_t)TAR_BLOCK_BYTES, err);
}
