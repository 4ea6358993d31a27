#include "runtime/layers/entry.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/wire.h"

#define PIECE_BYTES (64 * KIB)

int entry_find(int folder_fd, const char *name, struct entry *out, struct err *err)
{
    *out = (struct entry){.folder_fd = folder_fd, .name = name};
    if (folder_fd < 0 || fstatat(folder_fd, name, &out->info, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    out->info = (struct stat){0};
    return errno == ENOENT ? 0 : err_from_errno(err, "look at it");
}

enum change_type entry_type(const struct entry *entry)
{
    switch (entry->info.st_mode & S_IFMT) {
    case S_IFREG:
        return CHANGE_FILE;
    case S_IFDIR:
        return CHANGE_FOLDER;
    case S_IFLNK:
        return CHANGE_SYMLINK;
    default:
        return CHANGE_OTHER;
    }
}

int entry_open(const struct entry *entry)
{
    return openat(entry->folder_fd, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

int entry_read(const struct entry *entry, entry_sink *sink, void *context, struct err *err)
{
    char piece[PIECE_BYTES];
    if (entry_size(entry) == 0)
        return 0;
    if (S_ISLNK(entry->info.st_mode)) {
        ssize_t length = readlinkat(entry->folder_fd, entry->name, piece, sizeof(piece));
        return length < 0 ? err_from_errno(err, "read the link")
                          : sink(context, span_of(piece, (size_t)length), err);
    }

    OWNED_FD fd = entry_open(entry);
    if (fd < 0)
        return err_from_errno(err, "open it");
    for (ssize_t length; (length = read(fd, piece, sizeof(piece))) != 0;) {
        if (length < 0)
            return err_from_errno(err, "read it");
        if (sink(context, span_of(piece, (size_t)length), err) < 0)
            return -1;
    }
    return 0;
}

static int append_piece(void *context, struct span piece, struct err *err)
{
    struct buf *out = context;
    buf_append_span(out, piece);
    return out->failed ? err_no_memory(err) : 0;
}

int entry_load(const struct entry *entry, struct buf *out, struct err *err)
{
    return entry_read(entry, append_piece, out, err);
}

static int compare_files(const struct entry *a, const struct entry *b, bool *out_same,
                         struct err *err)
{
    OWNED_FD a_fd = entry_open(a);
    OWNED_FD b_fd = a_fd < 0 ? -1 : entry_open(b);
    *out_same = false;
    /* Rootless, a sandbox can replace a file of the host's that it can't read. */
    if (b_fd < 0)
        return errno == EACCES ? 0 : err_from_errno(err, "open it");

    for (;;) {
        char a_piece[PIECE_BYTES];
        char b_piece[PIECE_BYTES];
        ssize_t a_length = read(a_fd, a_piece, sizeof(a_piece));
        ssize_t b_length = a_length < 0 ? -1 : read(b_fd, b_piece, sizeof(b_piece));
        if (b_length < 0)
            return err_from_errno(err, "read it");
        *out_same =
            span_equal(span_of(a_piece, (size_t)a_length), span_of(b_piece, (size_t)b_length));
        if (!*out_same || a_length == 0)
            return 0;
    }
}

int entry_compare_content(const struct entry *a, const struct entry *b, bool *out_same,
                          struct err *err)
{
    *out_same = entry_size(a) == entry_size(b);
    if (!*out_same || entry_size(a) == 0)
        return 0;
    if (S_ISREG(a->info.st_mode))
        return compare_files(a, b, out_same, err);

    OWNED_BUF a_target = {0};
    OWNED_BUF b_target = {0};
    if (entry_load(a, &a_target, err) < 0 || entry_load(b, &b_target, err) < 0)
        return -1;
    *out_same = span_equal(buf_span(&a_target), buf_span(&b_target));
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int put_extended(int fd, struct buf *out, struct err *err)
{
    static char list[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    static const char *names[XATTR_LIST_MAX / 2];
    ssize_t length = flistxattr(fd, list, sizeof(list));
    if (length < 0 && errno != ENOTSUP && errno != E2BIG)
        return err_from_errno(err, "list its extended attributes");
    /* More than the kernel can list. */
    wire_put_u8(out, length < 0 && errno == E2BIG);

    size_t count = 0;
    for (ssize_t at = 0; at < length; at += (ssize_t)strlen(list + at) + 1)
        if (list[at] != '\0' && strcmp(list + at, ENTRY_LABEL_NAME) != 0)
            names[count++] = list + at;
    qsort(names, count, sizeof(names[0]), compare_names);

    for (size_t i = 0; i < count; i++) {
        /* The kernel keeps back a value that names ids which we lack. */
        ssize_t size = fgetxattr(fd, names[i], value, sizeof(value));
        wire_put_string(out, names[i]);
        wire_put_bytes(out, span_of(value, (size_t)MAX(size, 0)));
    }
    return 0;
}

int entry_put_attributes(const struct entry *entry, struct buf *out, struct err *err)
{
    wire_put_u32(out, entry->info.st_mode);
    wire_put_u32(out, entry->info.st_uid);
    wire_put_u32(out, entry->info.st_gid);
    if (S_ISREG(entry->info.st_mode) || S_ISDIR(entry->info.st_mode)) {
        OWNED_FD fd = entry_open(entry);
        if (fd < 0 && errno != EACCES)
            return err_from_errno(err, "open it");
        if (fd >= 0 && put_extended(fd, out, err) < 0)
            return -1;
    }
    return out->failed ? err_no_memory(err) : 0;
}
