/*
 * LAYERS_EXTRACT: writes an image's hostile layer to the root folder, which is empty, in the form
 * that an overlay takes as a lower layer. Links are followed, as in other runtimes: nothing else is
 * in sight. An ordinary file takes four system calls.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/layers/blob.h"
#include "runtime/layers/entry.h"
#include "runtime/layers/members.h"
#include "runtime/layers/reply.h"

/* Of the names that start so, all but TAR_OPAQUE_NAME are AUFS's own bookkeeping. */
#define AUFS_PREFIX "/.wh..wh."

struct extractor {
    struct members members;
    struct blob *blob;
    bool has_blob_failed;
    struct err blob_failure;

    struct place place;
    struct buf folder_path; /* what `place.folder_fd` is, since a folder's members come together */
    bool has_whiteouts;     /* that folder is marked so */
    /* The headers of folders, which get their attributes last: their times, and default ACLs. */
    struct buf folders;
    struct buf marks;
};

static la_ssize_t read_piece(struct archive *archive UNUSED, void *context, const void **out_data)
{
    struct extractor *extractor = context;
    struct span piece;
    extractor->has_blob_failed = extractor->has_blob_failed ||
                                 blob_read(extractor->blob, &piece, &extractor->blob_failure) < 0;
    if (extractor->has_blob_failed)
        return -1;
    *out_data = piece.data;
    return (la_ssize_t)piece.length;
}

static int add_mark(struct extractor *extractor, char kind, const struct buf *path, struct err *err)
{
    buf_printf(&extractor->marks, "%c%s%c", kind, path->length > 0 ? buf_string(path) : "/", '\0');
    if (extractor->marks.length > LAYERS_MARKS_MAX_BYTES)
        return err_set(err, ERR_INVALID_ARGUMENT, "The layer deletes files in too many folders.");
    return extractor->marks.failed ? err_no_memory(err) : 0;
}

/* A tar need not have a member for each folder. */
static int make_parents(struct extractor *extractor, struct err *err)
{
    char *path = (char *)extractor->folder_path.data;
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int result = mkdirat(AT_FDCWD, path, 0755);
        *slash = '/';
        if (result < 0 && errno != EEXIST)
            return err_from_errno(err, "create its folder");
        if (result == 0 && members_charge(&extractor->members, tar_entry_cost(S_IFDIR), err) < 0)
            return -1;
    }
    return 0;
}

static int open_folder(struct extractor *extractor, struct span path, struct err *err)
{
    int *fd = &extractor->place.folder_fd;
    if (*fd >= 0 && span_equal(path, buf_span(&extractor->folder_path)))
        return 0;
    fd_close(fd);
    extractor->has_whiteouts = false;
    buf_truncate(&extractor->folder_path, 0);
    buf_append_span(&extractor->folder_path, path);
    if (extractor->folder_path.failed)
        return err_no_memory(err);

    const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
    *fd = open(buf_string(&extractor->folder_path), flags);
    if (*fd < 0 && errno == ENOENT) {
        if (make_parents(extractor, err) < 0)
            return -1;
        *fd = open(buf_string(&extractor->folder_path), flags);
    }
    return *fd < 0 ? err_from_errno(err, "open its folder") : 0;
}

/* Moves `place` to that path, which it has. */
static int find_place(struct extractor *extractor, struct err *err)
{
    struct place *place = &extractor->place;
    const char *path = buf_string(&place->path);
    place->name = path[0] == '\0' ? "." : basename(path);
    return open_folder(
        extractor,
        path[0] == '\0' ? span_of_string("/") : span_of(path, (size_t)(place->name - path)), err);
}

/* It hides only what the layers below have, whether it comes before or after this one's own. */
static int make_whiteout(struct extractor *extractor, struct err *err)
{
    const struct place *place = &extractor->place;
    const char *name = place->name + strlen(TAR_WHITEOUT_PREFIX);
    if (strcmp(place->name, TAR_OPAQUE_NAME) == 0)
        return add_mark(extractor, LAYERS_MARK_OPAQUE, &extractor->folder_path, err);
    if (name[0] == '\0' || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "It would remove a folder that it lies in.");

    if (mknodat(place->folder_fd, name, S_IFCHR, 0) == 0) {
        bool is_first = !extractor->has_whiteouts;
        extractor->has_whiteouts = true;
        return is_first ? add_mark(extractor, LAYERS_MARK_WHITEOUTS, &extractor->folder_path, err)
                        : 0;
    }
    if (errno == EPERM)
        return err_set(err, ERR_UNSUPPORTED,
                       "Whiteouts are refused in the state folder. If that is on an overlay, as in "
                       "a container, move it to a volume.");
    if (errno != EEXIST)
        return err_from_errno(err, "create it");
    OWNED_BUF path = {0};
    buf_printf(&path, "%s%s", buf_string(&extractor->folder_path), name);
    return path.failed ? err_no_memory(err) : add_mark(extractor, LAYERS_MARK_OPAQUE, &path, err);
}

/* Returns a file's descriptor, 0 for anything else, or -1 with errno set. */
static int create(const struct place *place, struct archive_entry *header)
{
    mode_t mode = tar.entry_mode(header);
    if (tar.entry_hardlink(header)) {
        OWNED_BUF first = {0};
        path_clean(&first, "", tar.entry_hardlink(header));
        return linkat(AT_FDCWD, buf_string(&first), place->folder_fd, place->name, 0);
    }
    switch (mode & S_IFMT) {
    case S_IFREG:
        return openat(place->folder_fd, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      mode & 0777);
    case S_IFDIR:
        return mkdirat(place->folder_fd, place->name, 0755);
    case S_IFLNK:
        return symlinkat(tar.entry_symlink(header) ?: "", place->folder_fd, place->name);
    default:
        return mknodat(place->folder_fd, place->name, S_IFIFO | 0600, 0);
    }
}

static bool is_folder(struct archive_entry *header)
{
    return !tar.entry_hardlink(header) && S_ISDIR(tar.entry_mode(header));
}

/* Of two members with one name, the later counts. Two folders are one. */
static int create_or_replace(struct extractor *extractor, struct archive_entry *header,
                             struct err *err)
{
    const struct place *place = &extractor->place;
    int result = create(place, header);
    if (result < 0 && errno == EEXIST) {
        struct entry existing;
        if (entry_find(place->folder_fd, place->name, &existing, err) < 0)
            return -1;
        if (is_folder(header) && S_ISDIR(existing.info.st_mode))
            return 0;
        if (place_remove(place->folder_fd, place->name, err) < 0 ||
            (is_folder(header) && add_mark(extractor, LAYERS_MARK_OPAQUE, &place->path, err) < 0))
            return -1;
        result = create(place, header);
    }
    if (result < 0 && errno == ENOENT && tar.entry_hardlink(header))
        return err_set(err, ERR_INVALID_ARGUMENT, "It links to a file that is not the layer's.");
    return result < 0 ? err_from_errno(err, "create it") : result;
}

static int finish_file(struct extractor *extractor, int fd, struct archive_entry *header,
                       struct err *err)
{
    if (members_write_content(&extractor->members, fd, tar.entry_size(header), err) < 0)
        return -1;
    if (tar.entry_uid(header) != 0 || tar.entry_gid(header) != 0 ||
        (tar.entry_mode(header) & 07000) || tar.entry_xattr_reset(header) > 0)
        return members_set_attributes(&extractor->members, &extractor->place, header, err);

    const struct timespec time = {tar.entry_mtime(header), tar.entry_mtime_nsec(header)};
    if (futimens(fd, (struct timespec[]){time, time}) < 0)
        return err_from_errno(err, "set its times");
    return 0;
}

static int remember_folder(struct extractor *extractor, struct archive_entry *header,
                           struct err *err)
{
    struct archive_entry **place = (void *)buf_reserve(&extractor->folders, sizeof(void *));
    if (!place || !(*place = tar.entry_clone(header)))
        return err_no_memory(err);
    buf_commit(&extractor->folders, sizeof(void *));
    return 0;
}

static bool is_dropped(const char *path, struct archive_entry *header)
{
    const char *aufs = strstr(path, AUFS_PREFIX);
    mode_t mode = tar.entry_hardlink(header) ? S_IFREG : tar.entry_mode(header);
    return (aufs && strcmp(aufs + 1, TAR_OPAQUE_NAME) != 0) || S_ISCHR(mode) || S_ISBLK(mode);
}

static int take_name(struct extractor *extractor, struct archive_entry *header, struct err *err)
{
    buf_truncate(&extractor->place.path, 0);
    if (place_check_name(tar.entry_pathname(header), err) < 0)
        return -1;
    path_clean(&extractor->place.path, "", tar.entry_pathname(header));
    return extractor->place.path.failed ? err_no_memory(err) : 0;
}

static int extract(struct extractor *extractor, struct archive_entry *header, struct err *err)
{
    const struct place *place = &extractor->place;
    if (take_name(extractor, header, err) < 0 ||
        members_charge(&extractor->members, tar_entry_cost(tar.entry_mode(header)), err) < 0)
        return -1;
    if (is_dropped(buf_string(&place->path), header))
        return 0;
    if (find_place(extractor, err) < 0)
        return -1;
    if (span_starts_with(span_of_string(place->name), TAR_WHITEOUT_PREFIX))
        return make_whiteout(extractor, err);

    int result = create_or_replace(extractor, header, err);
    if (result < 0 || tar.entry_hardlink(header))
        return MIN(result, 0);
    if (is_folder(header))
        return remember_folder(extractor, header, err);
    if (!S_ISREG(tar.entry_mode(header)))
        return members_set_attributes(&extractor->members, place, header, err);
    OWNED_FD fd = result;
    return finish_file(extractor, fd, header, err);
}

static struct archive_entry *folder_at(const struct extractor *extractor, size_t index)
{
    struct archive_entry **headers = (void *)extractor->folders.data;
    return index < extractor->folders.length / sizeof(void *) ? headers[index] : NULL;
}

static int finish_folder(struct extractor *extractor, struct archive_entry *header, struct err *err)
{
    struct stat info;
    if (take_name(extractor, header, err) < 0)
        return -1;
    /* A later member may have taken its place, or that of a folder above it. */
    const struct buf *path = &extractor->place.path;
    if (path->length > 0 && (lstat(buf_string(path), &info) < 0 || !S_ISDIR(info.st_mode)))
        return 0;
    if (find_place(extractor, err) < 0)
        return -1;
    return members_set_attributes(&extractor->members, &extractor->place, header, err);
}

static int extract_all(struct extractor *extractor, struct err *err)
{
    struct archive *archive = extractor->members.archive;
    if (tar.read_support_format_tar(archive) != ARCHIVE_OK ||
        tar.read_support_format_empty(archive) != ARCHIVE_OK ||
        tar.read_open(archive, extractor, NULL, read_piece, NULL) != ARCHIVE_OK)
        return members_malformed(&extractor->members, err);

    struct archive_entry *header;
    do {
        if (members_next(&extractor->members, &header, err) < 0)
            return -1;
        if (header && extract(extractor, header, err) < 0)
            return members_blame(tar.entry_pathname(header) ?: "", err);
    } while (header);

    for (size_t i = 0; (header = folder_at(extractor, i)); i++)
        if (finish_folder(extractor, header, err) < 0)
            return members_blame(tar.entry_pathname(header), err);
    if (fd_write_all(LAYERS_FD_EXTRA, buf_span(&extractor->marks)) < 0)
        return err_from_errno(err, "write the layer's marks");
    return 0;
}

static void extractor_free(struct extractor *extractor)
{
    for (size_t i = 0; folder_at(extractor, i); i++)
        tar.entry_free(folder_at(extractor, i));
    buf_free(&extractor->folders);
    buf_free(&extractor->marks);
    buf_free(&extractor->folder_path);
    place_close(&extractor->place);
    tar.free(extractor->members.archive);
    blob_close(&extractor->blob);
}

int extract_serve(const struct layers_request *request, struct reply *reply, struct err *err)
{
    /* An overlay's attributes are dropped in both modes. */
    CLEANUP(extractor_free)
    struct extractor extractor = {
        .members = {tar.read_new(), request->max_bytes, LAYERS_USERXATTR, &reply->end},
        .place = PLACE_NONE,
    };
    if (!extractor.members.archive)
        return err_no_memory(err);
    if (blob_open(request->input_fd, layers_tar_max_bytes(request->max_bytes), &extractor.blob,
                  err) < 0)
        return -1;

    reply->end.has_digest = true;
    if (extract_all(&extractor, err) == 0 &&
        blob_finish(extractor.blob, reply->end.digest, err) == 0)
        return 0;
    if (extractor.has_blob_failed)
        *err = extractor.blob_failure;
    reply->end.is_partial = err->errnum == EFBIG;
    return reply->end.is_partial ? 0 : -1;
}
