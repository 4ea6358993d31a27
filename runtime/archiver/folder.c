/* Objects as files in the working folder. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/archiver/place.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

#define DRAFT_SUFFIX ".part"
/* No path has it, so no listing shows a draft. */
#define DRAFT_MARK "~"
#define DRAFT_RANDOM_BYTES ((size_t)8)
/* For a folder or a note that another archiver removes just then. */
#define ATTEMPTS 20

struct path {
    char text[OBJECT_PATH_MAX + sizeof(DRAFT_MARK) + 2 * DRAFT_RANDOM_BYTES];
};

/* No two puts have the same key, but several may have the same path at once. */
static struct path draft_of(const char *key)
{
    uint8_t bytes[DRAFT_RANDOM_BYTES];
    char random[2 * sizeof(bytes) + 1];
    id_random_bytes(bytes, sizeof(bytes));
    text_encode_hex(random, span_of(bytes, sizeof(bytes)));

    struct path draft;
    bool is_path = strchr(key, '/');
    snprintf(draft.text, sizeof(draft.text), "%s%s%s", key, is_path ? DRAFT_MARK : DRAFT_SUFFIX,
             is_path ? random : "");
    return draft;
}

static struct path parent_of(const char *key)
{
    struct path parent = {"."};
    const char *slash = strrchr(key, '/');
    if (slash)
        snprintf(parent.text, sizeof(parent.text), "%.*s", (int)(slash - key), key);
    return parent;
}

/* The folder that has it. One that is gone has nothing to flush. */
static int flush_parent(const char *key, struct err *err)
{
    OWNED_FD fd = open(parent_of(key).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 ? errno != ENOENT : fsync(fd) < 0)
        return err_from_errno(err, "flush the archive's folder");
    return 0;
}

static int make_parents(const char *key, struct err *err)
{
    for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
        struct path folder;
        snprintf(folder.text, sizeof(folder.text), "%.*s", (int)(slash - key), key);
        if (mkdir(folder.text, 0777) == 0) {
            if (flush_parent(folder.text, err) < 0)
                return -1;
        } else if (errno != EEXIST && errno != ENOENT) {
            return err_from_errno(err, "make %s in the archive's folder", folder.text);
        }
    }
    return 0;
}

/* As in a bucket, a folder ends with the last thing in it. Those at the top are few, and stay. */
static int tidy_parents(const char *key, struct err *err)
{
    int result = flush_parent(key, err);
    struct path folder = parent_of(key);
    while (strchr(folder.text, '/') && rmdir(folder.text) == 0)
        folder = parent_of(folder.text);
    return result;
}

static int open_draft(const char *name, int *out_fd, struct err *err)
{
    for (int attempt = 1;; attempt++) {
        *out_fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (*out_fd >= 0)
            return 0;
        if (errno != ENOENT || attempt == ATTEMPTS)
            return err_from_errno(err, "make a file in the archive's folder");
        if (make_parents(name, err) < 0)
            return -1;
    }
}

/* Without a note, its content is the daemon's to send. */
static int write_draft(const char *name, const struct span *note, struct err *err)
{
    OWNED_FD fd = -1;
    struct span piece = note ? *note : (struct span){0};
    if (open_draft(name, &fd, err) < 0)
        return -1;
    do {
        if (!note && daemon_read(&piece, err) < 0)
            return -1;
        if (fd_write_all(fd, piece) < 0)
            return err_from_errno(err, "write to the archive's folder");
    } while (!note && piece.length > 0);
    if (fsync(fd) < 0)
        return err_from_errno(err, "write to the archive's folder");
    /* So that reading it back reads the disk. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

static int put(const char *key, struct err *err)
{
    struct path draft = draft_of(key);
    int result = write_draft(draft.text, NULL, err);
    if (result == 0 && renameat(AT_FDCWD, draft.text, AT_FDCWD, key) < 0)
        result = err_from_errno(err, "name a file in the archive's folder");
    if (result == 0)
        return flush_parent(key, err);
    unlink(draft.text);
    return -1;
}

static int get(const char *key, struct err *err)
{
    OWNED_FD fd = open(key, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "The archive's folder has no %s.", key);
    if (fd < 0)
        return err_from_errno(err, "open %s in the archive's folder", key);

    static uint8_t data[ARCHIVER_PACKET_MAX - 1];
    for (ssize_t length; (length = TEMP_FAILURE_RETRY(read(fd, data, sizeof(data)))) != 0;) {
        if (length < 0)
            return err_from_errno(err, "read %s in the archive's folder", key);
        if (daemon_write(span_of(data, (size_t)length), err) < 0)
            return -1;
    }
    return 0;
}

static int remove_file(const char *key, struct err *err)
{
    if (unlink(key) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove %s from the archive's folder", key);
    return 0;
}

static int remove_drafts(const char *key, struct err *err)
{
    const char *slash = strrchr(key, '/');
    if (!slash)
        return remove_file(draft_of(key).text, err);

    struct path start;
    snprintf(start.text, sizeof(start.text), "%s" DRAFT_MARK, slash + 1);
    OWNED_DIR *listing = opendir(parent_of(key).text);
    for (const struct dirent *entry; listing && (entry = folder_next(listing));)
        if (span_starts_with(span_of_string(entry->d_name), start.text))
            unlinkat(dirfd(listing), entry->d_name, 0);
    return 0;
}

/* The draft goes first, so that a put that is still under way can't name it afterwards. */
static int delete_both(const char *key, struct err *err)
{
    return remove_drafts(key, err) ?: remove_file(key, err) ?: tidy_parents(key, err);
}

static int list(struct err *err)
{
    OWNED_DIR *listing = opendir(".");
    if (!listing)
        return err_from_errno(err, "list the archive's folder");
    struct stat info;
    for (const struct dirent *entry; (entry = folder_next(listing));)
        if (fstatat(AT_FDCWD, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(info.st_mode) &&
            daemon_list(entry->d_name, (uint64_t)info.st_size,
                        info.st_mtim.tv_sec * 1000 + info.st_mtim.tv_nsec / 1000000, err) < 0)
            return -1;
    return 0;
}

/* Unlike O_EXCL, a link shows the note whole or not at all. It is atomic on NFS too. */
static int link_note(const char *draft, const char *path, struct buf *out_holder, struct err *err)
{
    for (int attempt = 1; linkat(AT_FDCWD, draft, AT_FDCWD, path, 0) < 0; attempt++) {
        if (errno != EEXIST)
            return err_from_errno(err, "link %s in the archive's folder", path);
        if (file_read_at(AT_FDCWD, path, ARCHIVER_NOTE_MAX_BYTES, out_holder, err) == 0)
            return out_holder->length > 0 ? 0 : err_set(err, ERR_INTERNAL, "%s is empty.", path);
        if (err->errnum != ENOENT || attempt == ATTEMPTS)
            return -1;
    }
    return 0;
}

static int create_note(const char *path, struct span note, struct buf *out_holder, struct err *err)
{
    struct path draft = draft_of(path);
    int result =
        write_draft(draft.text, &note, err) ?: link_note(draft.text, path, out_holder, err);
    unlink(draft.text);
    return result ?: flush_parent(path, err);
}

/* Of two that delete the same note, the second would otherwise remove its successor. */
static int remove_if_same(const char *path, struct span only, struct err *err)
{
    OWNED_FD fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "open %s in the archive's folder", path);
    if (fcntl(fd, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK}) < 0)
        return err_from_errno(err, "lock %s in the archive's folder", path);

    OWNED_BUF locked = {0};
    OWNED_BUF present = {0};
    if (fd_read_all(fd, ARCHIVER_NOTE_MAX_BYTES, &locked) < 0)
        return errno == ESTALE ? 0 : err_from_errno(err, "read %s in the archive's folder", path);
    if (file_read_at(AT_FDCWD, path, ARCHIVER_NOTE_MAX_BYTES, &present, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    bool is_same = span_equal(buf_span(&locked), only) && span_equal(buf_span(&present), only);
    return is_same ? remove_file(path, err) : 0;
}

static int delete_note(const char *path, struct span only, struct err *err)
{
    return (only.length > 0 ? remove_if_same(path, only, err) : remove_file(path, err))
               ?: tidy_parents(path, err);
}

static int names(const char *folder, struct err *err)
{
    OWNED_DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT ? 0 : err_from_errno(err, "list %s in the archive's folder", folder);
    for (const struct dirent *entry; (entry = folder_next(listing));)
        if (daemon_name(span_of_string(entry->d_name), err) < 0)
            return -1;
    return 0;
}

const struct place folder_place = {put, get, delete_both, list, create_note, delete_note, names};
