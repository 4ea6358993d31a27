/* Objects as files in the working folder. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/archiver/place.h"
#include "runtime/base/fd.h"

#define DRAFT_SUFFIX ".part"

struct draft_name {
    char text[sizeof(struct object_key) + sizeof(DRAFT_SUFFIX)];
};

static struct draft_name draft_of(const char *key)
{
    struct draft_name name;
    snprintf(name.text, sizeof(name.text), "%s" DRAFT_SUFFIX, key);
    return name;
}

static int flush_folder(struct err *err)
{
    OWNED_FD fd = open(".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || fsync(fd) < 0 ? err_from_errno(err, "flush the archive's folder") : 0;
}

static int write_draft(const char *name, struct err *err)
{
    OWNED_FD fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_from_errno(err, "make a file in the archive's folder");
    for (struct span piece = {0};;) {
        if (daemon_read(&piece, err) < 0)
            return -1;
        if (piece.length > 0 ? fd_write_all(fd, piece) < 0 : fsync(fd) < 0)
            return err_from_errno(err, "write to the archive's folder");
        if (piece.length == 0)
            break;
    }
    /* So that reading it back reads the disk. */
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return 0;
}

static int put(const char *key, struct err *err)
{
    struct draft_name draft = draft_of(key);
    int result = write_draft(draft.text, err);
    if (result == 0 && renameat(AT_FDCWD, draft.text, AT_FDCWD, key) < 0)
        result = err_from_errno(err, "name a file in the archive's folder");
    if (result == 0)
        return flush_folder(err);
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

/* The draft goes first, so that a put that is still under way can't name it afterwards. */
static int delete_both(const char *key, struct err *err)
{
    if ((unlink(draft_of(key).text) < 0 && errno != ENOENT) || (unlink(key) < 0 && errno != ENOENT))
        return err_from_errno(err, "remove %s from the archive's folder", key);
    return flush_folder(err);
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

const struct place folder_place = {put, get, delete_both, list};
