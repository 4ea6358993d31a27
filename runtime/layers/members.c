#include "runtime/layers/members.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/layers/entry.h"

/* A name that isn't ASCII keeps its bytes. Any other warning means that something was ignored. */
static bool warns_of_name(const struct members *members)
{
    return strstr(tar.error_string(members->archive) ?: "", "can't be converted from");
}

int members_next(struct members *members, struct archive_entry **out_header, struct err *err)
{
    int status = tar.read_next_header(members->archive, out_header);
    if (status == ARCHIVE_EOF)
        *out_header = NULL;
    else if (status != ARCHIVE_OK && !(status == ARCHIVE_WARN && warns_of_name(members)))
        return members_malformed(members, err);
    return 0;
}

int members_blame(const char *path, struct err *err)
{
    OWNED_BUF shown = {0};
    text_append_printable(&shown, span_of_string(path));
    return err_wrap(err, "%.300s", shown.length > 0 ? buf_string(&shown) : "/");
}

int members_malformed(const struct members *members, struct err *err)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "The layer is malformed: %s",
                   tar.error_string(members->archive) ?: "it can't be read");
}

int members_charge(struct members *members, uint64_t bytes, struct err *err)
{
    if (bytes > members->max_bytes - members->end->size_bytes) {
        err_record(err, ERR_LIMIT, "The files take more than the %" PRIu64 " MB of disk_mb.",
                   members->max_bytes / MIB);
        err->errnum = EFBIG;
        return -1;
    }
    members->end->size_bytes += bytes;
    return 0;
}

bool members_is_containers(const struct members *members, const struct place *place)
{
    return (members->flags & LAYERS_CONTAINERS) &&
           path_is_within(buf_string(&place->path), LAYERS_CONTAINERS_PATH);
}

struct attribute {
    const char *name;
    const void *value;
    size_t size;
};

static bool next_attribute(struct archive_entry *header, struct attribute *out)
{
    return tar.entry_xattr_next(header, &out->name, &out->value, &out->size) == ARCHIVE_OK;
}

bool members_has_mark(struct archive_entry *header, const char *mark)
{
    tar.entry_xattr_reset(header);
    for (struct attribute attribute; next_attribute(header, &attribute);)
        if (strcmp(attribute.name, mark) == 0)
            return true;
    return false;
}

static int set_extended(struct members *members, const struct place *place,
                        struct archive_entry *header, struct err *err)
{
    if (tar.entry_xattr_reset(header) > 0 && fchdir(place->folder_fd) < 0)
        return err_from_errno(err, "enter its folder");
    for (struct attribute attribute; next_attribute(header, &attribute);) {
        OWNED_BUF decoded = {0};
        text_decode_percent(&decoded, span_of_string(attribute.name), false);
        const char *name = buf_string(&decoded);
        if (strcmp(name, TAR_MARK_LITERAL) == 0 || strcmp(name, TAR_MARK_SOCKET) == 0)
            continue;
        if (members_charge(members, decoded.length + attribute.size, err) < 0)
            return -1;

        bool is_overlays = (members->flags & LAYERS_USERXATTR) &&
                           !members_is_containers(members, place) &&
                           span_starts_with(buf_span(&decoded), "user.overlay.");
        bool is_allowed = !span_starts_with(buf_span(&decoded), "trusted.") && !is_overlays &&
                          strcmp(name, ENTRY_LABEL_NAME) != 0;
        if (is_allowed && lsetxattr(place->name, name, attribute.value, attribute.size, 0) == 0)
            continue;
        if (is_allowed && errno != EINVAL && errno != ENOTSUP && errno != EPERM)
            return err_from_errno(err, "set an extended attribute");
        members->end->lost_attributes++;
    }
    return 0;
}

/* In this order, since a change of owner takes set-id bits and capabilities away. */
int members_set_attributes(struct members *members, const struct place *place,
                           struct archive_entry *header, struct err *err)
{
    mode_t mode = tar.entry_mode(header);
    uint64_t uid = (uint64_t)tar.entry_uid(header);
    uint64_t gid = (uint64_t)tar.entry_gid(header);
    errno = EINVAL;
    if (uid >= UINT32_MAX || gid >= UINT32_MAX ||
        fchownat(place->folder_fd, place->name, (uid_t)uid, (gid_t)gid, AT_SYMLINK_NOFOLLOW) < 0) {
        if (errno != EINVAL)
            return err_from_errno(err, "set its owner");
        members->end->lost_owners++;
        if (!S_ISDIR(mode))
            mode &= ~(mode_t)(S_ISUID | S_ISGID);
    }
    if (set_extended(members, place, header, err) < 0)
        return -1;

    struct timespec times[] = {{tar.entry_atime(header), tar.entry_atime_is_set(header)
                                                             ? tar.entry_atime_nsec(header)
                                                             : UTIME_OMIT},
                               {tar.entry_mtime(header), tar.entry_mtime_nsec(header)}};
    if ((!S_ISLNK(mode) && fchmodat(place->folder_fd, place->name, mode & 07777, 0) < 0) ||
        utimensat(place->folder_fd, place->name, times, AT_SYMLINK_NOFOLLOW) < 0)
        return err_from_errno(err, "set its mode and times");
    return 0;
}

int members_write_content(struct members *members, int fd, int64_t size, struct err *err)
{
    for (int64_t end = 0;;) {
        const void *data;
        size_t length;
        la_int64_t offset;
        int status = tar.read_data_block(members->archive, &data, &length, &offset);
        if (status == ARCHIVE_EOF)
            return end < size && ftruncate(fd, size) < 0 ? err_from_errno(err, "extend it") : 0;
        if (status == ARCHIVE_OK && length == 0)
            continue;
        if (status != ARCHIVE_OK || offset < end || offset > size ||
            length > (uint64_t)(size - offset))
            return members_malformed(members, err);
        uint64_t cost = tar_data_cost((uint64_t)end, (uint64_t)offset, (uint64_t)offset + length);
        if (members_charge(members, cost, err) < 0)
            return -1;
        if ((offset != end && lseek(fd, offset, SEEK_SET) < 0) ||
            fd_write_all(fd, span_of(data, length)) < 0)
            return err_from_errno(err, "write it");
        end = offset + (int64_t)length;
    }
}
