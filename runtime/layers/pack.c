/*
 * LAYERS_PACK: all that the later tree has over an empty one, as an OCI layer. What the layer can't
 * hold is an error, since it may become the only copy.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/layers/compare.h"
#include "runtime/layers/inodes.h"
#include "runtime/layers/members.h"
#include "runtime/layers/reply.h"
#include "runtime/layers/tar.h"
#include "runtime/sync/protocol.h"

/* libarchive reads no header of over 1 MiB, and may triple a name's length. */
#define ATTRIBUTES_MAX_BYTES (768 * KIB)
/* Its newer versions ignore a header unless each record's length and key fit in 512 bytes. */
#define ENCODED_NAME_MAX 480
/* Unpacking must fit in the memory and processor time that runtime/launcher/layers.c allows. */
#define ENTRIES_MAX 1000000
/* Holes take no room, but libarchive takes time to pass them. */
#define HOLES_MAX_TIB 16

struct packer {
    struct reply *reply;
    struct archive *archive;
    struct inodes linked;
    struct err *err;
    uint64_t max_bytes;
    uint64_t entries;
    uint64_t hole_bytes;
    bool has_send_failed;
    bool is_whole_image;
};

/* Counts as unpacking will. Copies that share their blocks here would each have their own there. */
static int charge(struct packer *packer, uint64_t bytes, struct err *err)
{
    if (bytes > packer->max_bytes - packer->reply->end.size_bytes)
        return err_set(err, ERR_LIMIT,
                       "Unpacked, the files would take far more than disk_mb, since every copy "
                       "counts in full. Raise the sandbox's disk_mb, or delete some.");
    packer->reply->end.size_bytes += bytes;
    return 0;
}

static int charge_hole(struct packer *packer, uint64_t bytes, struct err *err)
{
    if (bytes > ((uint64_t)HOLES_MAX_TIB << 40) - packer->hole_bytes)
        return err_set(err, ERR_LIMIT,
                       "The sparse files have over %d TB of holes. Shorten or delete them.",
                       HOLES_MAX_TIB);
    packer->hole_bytes += bytes;
    return 0;
}

static la_ssize_t send_piece(struct archive *archive UNUSED, void *context, const void *data,
                             size_t length)
{
    struct packer *packer = context;
    packer->has_send_failed = reply_add_data(packer->reply, span_of(data, length), packer->err) < 0;
    return packer->has_send_failed ? -1 : (la_ssize_t)length;
}

static int check(const struct packer *packer, bool is_fine, struct err *err)
{
    if (is_fine)
        return 0;
    return packer->has_send_failed ? -1
                                   : err_set(err, ERR_INTERNAL, "write the layer: %s",
                                             tar.error_string(packer->archive) ?: "it failed");
}

static int write_header(struct packer *packer, struct archive_entry *header, struct err *err)
{
    return check(packer, tar.write_header(packer->archive, header) == ARCHIVE_OK, err);
}

/* Leaves NULL if this is the file's first name. */
static int find_first_name(struct packer *packer, const struct stat *info, const char *name,
                           const char **out_first, struct err *err)
{
    if (S_ISDIR(info->st_mode) || info->st_nlink < 2)
        return 0;
    /* Within a view, two btrfs subvolumes can have one device and repeat each other's numbers. */
    struct inode_key key = {info->st_dev, info->st_ino,
                            (uint64_t)info->st_ctim.tv_sec * 1000000000 +
                                (uint64_t)info->st_ctim.tv_nsec};
    *out_first = inodes_find(&packer->linked, key);
    return *out_first ? 0 : inodes_add(&packer->linked, key, name, err);
}

static size_t encoded_length(const char *name)
{
    size_t length = 0;
    for (; *name != '\0'; name++)
        length += *name <= ' ' || *name > '~' || *name == '%' || *name == '=' ? 3 : 1;
    return length;
}

/* The view doesn't show the overlay's own. */
static int add_attributes(struct packer *packer, const struct entry *entry,
                          struct archive_entry *header, struct err *err)
{
    static char list[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    ssize_t length = fchdir(entry->folder_fd) ?: llistxattr(entry->name, list, sizeof(list));
    if (length < 0 && errno != ENOTSUP)
        return err_from_errno(err, "list its extended attributes");

    uint64_t bytes = 0;
    for (const char *name = list; name - list < length; name += strlen(name) + 1) {
        if (strcmp(name, ENTRY_LABEL_NAME) == 0)
            continue;
        if (encoded_length(name) > ENCODED_NAME_MAX)
            return err_set(err, ERR_LIMIT, "An extended attribute's name is too long. Remove it.");
        ssize_t size = lgetxattr(entry->name, name, value, sizeof(value));
        if (size < 0)
            return err_from_errno(err, "read an extended attribute");
        bytes += 3 * strlen(name) + (uint64_t)size + 32;
        if (bytes > ATTRIBUTES_MAX_BYTES)
            return err_set(err, ERR_LIMIT, "Its extended attributes are too large. Remove some.");
        tar.entry_xattr_add_entry(header, name, value, (size_t)size);
    }
    return charge(packer, bytes, err);
}

struct extent {
    off_t start, end;
};

/* The next data from the end of `extent` on. After the last, it is empty and at `size`. */
static int next_extent(int fd, off_t size, struct extent *extent, struct err *err)
{
    off_t start = lseek(fd, extent->end, SEEK_DATA);
    off_t end = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
    if (end < 0 && errno != ENXIO)
        return err_from_errno(err, "look for holes");
    *extent = end < 0 ? (struct extent){size, size} : (struct extent){start, end};
    return 0;
}

static int add_extents(struct packer *packer, int fd, off_t size, struct archive_entry *header,
                       struct err *err)
{
    for (struct extent extent = {0}; extent.end < size;) {
        uint64_t previous_end = (uint64_t)extent.end;
        if (next_extent(fd, size, &extent, err) < 0 ||
            charge_hole(packer, (uint64_t)extent.start - previous_end, err) < 0)
            return -1;
        uint64_t cost = tar_data_cost(previous_end, (uint64_t)extent.start, (uint64_t)extent.end);
        if (extent.start < extent.end && charge(packer, cost, err) < 0)
            return -1;
        if (extent.start > 0 || extent.end < size)
            tar.entry_sparse_add_entry(header, extent.start, extent.end - extent.start);
    }
    return 0;
}

/* libarchive wants to be given the holes too, but doesn't look at them. */
static int write_content(struct packer *packer, int fd, off_t size, struct err *err)
{
    static char piece[MIB];
    struct extent extent = {0};
    for (off_t at = 0; at < size;) {
        if (at == extent.end && next_extent(fd, size, &extent, err) < 0)
            return -1;
        bool is_hole = at < extent.start;
        ssize_t length = MIN((is_hole ? extent.start : extent.end) - at, (off_t)sizeof(piece));
        if (!is_hole && (length = pread(fd, piece, (size_t)length, at)) <= 0)
            return length < 0 ? err_from_errno(err, "read it")
                              : err_set(err, ERR_INTERNAL, "It is shorter than it says.");
        if (check(packer, tar.write_data(packer->archive, piece, (size_t)length) == length, err) <
            0)
            return -1;
        at += length;
    }
    return 0;
}

static int write_file(struct packer *packer, const struct entry *entry,
                      struct archive_entry *header, struct err *err)
{
    OWNED_FD fd = entry_open(entry);
    if (fd < 0)
        return err_from_errno(err, "open it");
    tar.entry_set_size(header, entry->info.st_size);
    if (add_extents(packer, fd, entry->info.st_size, header, err) < 0 ||
        write_header(packer, header, err) < 0)
        return -1;
    return write_content(packer, fd, entry->info.st_size, err);
}

static int write_entry(struct packer *packer, const struct entry *entry, const char *name,
                       struct archive_entry *header, struct err *err)
{
    const struct stat *info = &entry->info;
    /* A view shows no whiteouts, so this is one in a container's layer. */
    bool is_whiteout = S_ISCHR(info->st_mode) && info->st_rdev == 0;
    if ((S_ISCHR(info->st_mode) && !is_whiteout) || S_ISBLK(info->st_mode))
        return err_set(err, ERR_UNSUPPORTED, "It is a device. Delete it.");
    tar.entry_copy_pathname(header, name);
    tar.entry_set_mode(header,
                       S_ISSOCK(info->st_mode) ? S_IFIFO | (info->st_mode & 07777) : info->st_mode);
    tar.entry_set_uid(header, info->st_uid);
    tar.entry_set_gid(header, info->st_gid);
    tar.entry_set_atime(header, info->st_atim.tv_sec, info->st_atim.tv_nsec);
    tar.entry_set_mtime(header, info->st_mtim.tv_sec, info->st_mtim.tv_nsec);
    if (S_ISSOCK(info->st_mode))
        tar.entry_xattr_add_entry(header, TAR_MARK_SOCKET, "1", 1);
    if (span_starts_with(span_of_string(entry->name), TAR_WHITEOUT_PREFIX))
        tar.entry_xattr_add_entry(header, TAR_MARK_LITERAL, "1", 1);

    const char *first_name = NULL;
    if (find_first_name(packer, info, name, &first_name, err) < 0 ||
        charge(packer, tar_entry_cost(first_name ? S_IFREG : info->st_mode), err) < 0)
        return -1;
    if (first_name) {
        tar.entry_copy_hardlink(header, first_name);
        return write_header(packer, header, err);
    }

    if (add_attributes(packer, entry, header, err) < 0)
        return -1;
    if (S_ISREG(info->st_mode))
        return write_file(packer, entry, header, err);
    if (S_ISLNK(info->st_mode)) {
        OWNED_BUF target = {0};
        if (entry_load(entry, &target, err) < 0)
            return -1;
        tar.entry_copy_symlink(header, buf_string(&target));
    }
    return write_header(packer, header, err);
}

static int write_whiteout(struct packer *packer, const char *name, struct archive_entry *header,
                          struct err *err)
{
    const char *last = basename(name);
    OWNED_BUF whiteout = {0};
    buf_printf(&whiteout, "%.*s" TAR_WHITEOUT_PREFIX "%s", (int)(last - name), name, last);
    if (whiteout.failed)
        return err_no_memory(err);
    if (strcmp(basename(buf_string(&whiteout)), TAR_OPAQUE_NAME) == 0)
        return err_set(err, ERR_UNSUPPORTED, "A layer can't say that this was deleted.");
    tar.entry_copy_pathname(header, buf_string(&whiteout));
    tar.entry_set_mode(header, S_IFREG | 0600);
    if (charge(packer, tar_entry_cost(S_IFREG), err) < 0)
        return -1;
    return write_header(packer, header, err);
}

static int add(const struct difference *difference, void *context, struct err *err)
{
    struct packer *packer = context;
    if (++packer->entries > ENTRIES_MAX)
        return err_set(err, ERR_LIMIT,
                       "There are over %d files, which is more than can be unpacked. Delete some, "
                       "or put them in a tar file.",
                       ENTRIES_MAX);
    if (difference->is_too_deep)
        return err_set(err, ERR_LIMIT,
                       "Its folders lie too deep to be packed. Move them up, or delete them.");
    OWNED_TAR_ENTRY *header = tar.entry_new();
    if (!header)
        return err_no_memory(err);
    const char *name = difference->path[1] == '\0' ? "." : difference->path + 1;
    return entry_exists(&difference->after)
               ? write_entry(packer, &difference->after, name, header, err)
               : write_whiteout(packer, name, header, err);
}

static bool has_entries(int folder_fd, const char *path)
{
    OWNED_FD fd = openat(folder_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    return listing && folder_next(listing);
}

/* A folder that furnish.c has added for sandboxes. A Dockerfile may want to make it itself. */
static bool is_furnished(const char *path, const struct entry *entry)
{
    return (strcmp(path, "/./workspace") == 0 || strcmp(path, "/." SYNC_STATE_FOLDER) == 0) &&
           entry->info.st_mode == (S_IFDIR | 0777) && !has_entries(entry->folder_fd, entry->name);
}

/* Adds what `name` is and has, as it is on the disk. A failure leaves `path` at its cause. */
static int add_raw(struct packer *packer, int folder_fd, const char *name, struct buf *path,
                   unsigned depth, struct err *err)
{
    struct difference difference = {.path = buf_string(path)};
    if (path->failed)
        return err_no_memory(err);
    if (entry_find(folder_fd, name, &difference.after, err) < 0)
        return -1;
    if (packer->is_whole_image && is_furnished(difference.path, &difference.after))
        return 0;
    bool is_folder = S_ISDIR(difference.after.info.st_mode);
    difference.is_too_deep =
        is_folder && (depth >= LAYERS_DEPTH_MAX || path->length + 1 + NAME_MAX >= LAYERS_PATH_MAX);
    if (add(&difference, packer, err) < 0)
        return -1;
    if (!is_folder)
        return 0;

    OWNED_FD fd = entry_open(&difference.after);
    OWNED_DIR *listing = fd < 0 ? NULL : folder_list(fd);
    if (!listing)
        return err_from_errno(err, "list it");
    size_t length = path->length;
    for (const struct dirent *entry; errno = 0, (entry = folder_next(listing));) {
        buf_printf(path, "/%s", entry->d_name);
        if (add_raw(packer, fd, entry->d_name, path, depth + 1, err) < 0)
            return -1;
        buf_truncate(path, length);
    }
    return errno != 0 ? err_from_errno(err, "list it") : 0;
}

static int add_containers(struct packer *packer, struct err *err)
{
    struct entry top;
    OWNED_BUF path = {0};
    OWNED_FD raw_fd = open("/" LAYERS_AFTER "/" LAYERS_RAW, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (raw_fd < 0)
        return err_from_errno(err, "open the tree");
    if (entry_find(raw_fd, LAYERS_RAW_CONTAINERS, &top, err) < 0)
        return -1;
    buf_append_string(&path, LAYERS_CONTAINERS_PATH);
    if (!entry_exists(&top) || add_raw(packer, raw_fd, top.name, &path, 2, err) == 0)
        return 0;
    members_blame(buf_string(&path) + MIN(path.length, strlen(LAYERS_CONTAINERS_PATH)), err);
    return err_wrap(err, "the containers' files");
}

static int add_whole_image(struct packer *packer, struct err *err)
{
    OWNED_BUF path = {0};
    OWNED_FD fd = open("/" LAYERS_AFTER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "open the image");
    buf_append_string(&path, "/.");
    if (add_raw(packer, fd, LAYERS_VIEW_ROOT, &path, 0, err) == 0)
        return 0;
    return members_blame(buf_string(&path) + MIN(path.length, strlen("/.")), err);
}

/* Never finishes the layer: after a failure, that would pad a file to its full size. */
static void packer_free(struct packer *packer)
{
    if (packer->archive) {
        tar.write_fail(packer->archive);
        tar.free(packer->archive);
    }
    inodes_free(&packer->linked);
}

int pack_serve(const struct layers_request *request, struct reply *reply, struct err *err)
{
    if (has_entries(AT_FDCWD, LAYERS_AFTER "/" LAYERS_RAW "/" LAYERS_VIEW_USR) &&
        !has_entries(AT_FDCWD, LAYERS_BEFORE "/" LAYERS_VIEW_USR))
        return err_set(err, ERR_UNSUPPORTED,
                       "The files have changes to /usr, which this host can no longer mount.");

    CLEANUP(packer_free)
    struct packer packer = {reply, tar.write_new(), .err = err, .max_bytes = request->max_bytes};
    packer.is_whole_image = request->flags & LAYERS_WHOLE_IMAGE;
    struct archive *archive = packer.archive;
    if (!archive)
        return err_no_memory(err);
    bool is_plain = packer.is_whole_image && !(request->flags & LAYERS_COMPRESSED);
    /* Names are bytes. Attributes are written as OCI's tools read them. */
    bool is_open = tar.write_set_format_pax(archive) == ARCHIVE_OK &&
                   (is_plain || tar.write_add_filter_zstd(archive) == ARCHIVE_OK) &&
                   tar.write_set_options(archive, "hdrcharset=BINARY,xattrheader=SCHILY") == 0 &&
                   tar.write_set_bytes_per_block(archive, 0) == ARCHIVE_OK &&
                   tar.write_open(archive, &packer, NULL, send_piece, NULL) == ARCHIVE_OK;
    if (check(&packer, is_open, err) < 0)
        return -1;
    if (packer.is_whole_image
            ? add_whole_image(&packer, err) < 0
            : compare_trees(request, add, &packer, err) < 0 || add_containers(&packer, err) < 0)
        return -1;
    return check(&packer, tar.write_close(archive) == ARCHIVE_OK && !packer.has_send_failed, err);
}
