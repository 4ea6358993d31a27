#include "runtime/puller/spool.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <inttypes.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/path.h"

#define MEMBERS_MAX 10000
#define NAME_MAX_BYTES 1024
#define LINKS_MAX 8
#define SPARE_BYTES (512 * MIB)

static struct {
    int fd;
    /* By name and by digest: {"digest", "size", "offset"}, or for a link the name it leads to. */
    json_t *by_name;
    json_t *by_digest;
} spool;

struct filling {
    archive_input *input;
    uint64_t max_bytes;
    uint64_t read_bytes;
    uint64_t kept_bytes;
    bool has_ended;
    bool has_failed; /* and `err` says why */
    struct err *err;
    struct archive *tar;
};

static int too_large(const struct filling *filling)
{
    return err_set(filling->err, ERR_LIMIT,
                   "The archive is, or expands to, more than the limit of %" PRIu64
                   " MB. Use a smaller image, or have the operator raise quota.images_mb.",
                   filling->max_bytes / MIB);
}

static int read_piece(struct filling *filling, struct span *out_piece)
{
    *out_piece = span_of("", 0);
    if (!filling->has_ended && filling->input(out_piece, filling->err) < 0)
        return -1;
    filling->has_ended = out_piece->length == 0;
    filling->read_bytes += out_piece->length;
    return filling->read_bytes > filling->max_bytes ? too_large(filling) : 0;
}

static la_ssize_t on_read(struct archive *tar UNUSED, void *context, const void **out_data)
{
    struct filling *filling = context;
    struct span piece = {0};
    filling->has_failed = filling->has_failed || read_piece(filling, &piece) < 0;
    *out_data = piece.data;
    return filling->has_failed ? ARCHIVE_FATAL : (la_ssize_t)piece.length;
}

static int damaged(const struct filling *filling)
{
    if (filling->has_failed)
        return -1;
    return err_set(filling->err, ERR_INVALID_ARGUMENT,
                   "The archive is cut short, damaged or no tar (%.100s). Make it anew, with "
                   "`docker save` or as an oci-archive.",
                   archive_error_string(filling->tar) ?: "unreadable");
}

/* Appends the parts of `path` to `name`, with no "." or ".." and no slash at either end. */
static void walk(struct buf *name, struct span path)
{
    path_append(name, path);
    if (buf_string(name)[0] == '/')
        buf_consume(name, 1);
}

/* The store is on the same disk. A small one keeps a twentieth free. */
static int check_room(struct err *err)
{
    struct statfs disk;
    if (fstatfs(spool.fd, &disk) == 0 && disk.f_bavail < disk.f_blocks / 20 &&
        disk.f_bavail * (uint64_t)disk.f_bsize < SPARE_BYTES)
        return err_set(err, ERR_LIMIT,
                       "The host's disk has no room for the archive. Free some, as with `paddock "
                       "image prune`.");
    return 0;
}

static int keep_content(struct filling *filling, json_t **out_member)
{
    static uint8_t piece[256 * KIB];
    uint64_t offset = filling->kept_bytes;
    struct sha256_ctx hash;
    sha256_init(&hash);
    for (la_ssize_t length;
         (length = archive_read_data(filling->tar, piece, sizeof(piece))) != 0;) {
        if (length < 0)
            return damaged(filling);
        filling->kept_bytes += (uint64_t)length;
        if (filling->kept_bytes > filling->max_bytes)
            return too_large(filling);
        if (check_room(filling->err) < 0)
            return -1;
        sha256_update(&hash, (size_t)length, piece);
        if (fd_write_all(spool.fd, span_of(piece, (size_t)length)) < 0)
            return err_from_errno(filling->err, "keep the archive in the state folder");
    }

    struct oci_digest digest = blob_digest(&hash);
    *out_member = json_pack("{s:s, s:I, s:I}", "digest", digest.text, "offset", (json_int_t)offset,
                            "size", (json_int_t)(filling->kept_bytes - offset));
    return json_object_set(spool.by_digest, digest.text, *out_member) < 0
               ? err_no_memory(filling->err)
               : 0;
}

static struct span bounded(const char *path)
{
    return span_slice(span_of_string(path), 0, NAME_MAX_BYTES);
}

static int keep_member(struct filling *filling, struct archive_entry *entry)
{
    OWNED_BUF name = {0};
    OWNED_BUF target = {0};
    OWNED_JSON *member = NULL;
    walk(&name, bounded(archive_entry_pathname(entry)));
    /* Also for what is no file, since the content that it may claim must count. */
    if (keep_content(filling, &member) < 0)
        return -1;

    if (archive_entry_symlink(entry)) {
        walk(&target, buf_span(&name));
        walk(&target, span_of_string(".."));
        walk(&target, bounded(archive_entry_symlink(entry)));
    } else if (archive_entry_hardlink(entry)) {
        walk(&target, bounded(archive_entry_hardlink(entry)));
    } else if (archive_entry_filetype(entry) != AE_IFREG) {
        return 0;
    }
    json_t *value = target.length > 0 ? json_string_nocheck(buf_string(&target)) : TAKE(member);
    if (json_object_set_new_nocheck(spool.by_name, buf_string(&name), value) < 0 || name.failed ||
        target.failed)
        return err_no_memory(filling->err);
    return 0;
}

static int keep_members(struct filling *filling)
{
    archive_read_support_format_tar(filling->tar);
    archive_read_support_filter_gzip(filling->tar);
    archive_read_support_filter_zstd(filling->tar);
    archive_read_support_filter_xz(filling->tar);
    archive_read_support_filter_bzip2(filling->tar);
    if (archive_read_open(filling->tar, filling, NULL, on_read, NULL) != ARCHIVE_OK)
        return damaged(filling);

    for (int count = 0; count <= MEMBERS_MAX; count++) {
        struct archive_entry *entry;
        int result = archive_read_next_header(filling->tar, &entry);
        if (result == ARCHIVE_EOF)
            return filling->has_failed ? -1 : 0;
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            return damaged(filling);
        if (keep_member(filling, entry) < 0)
            return -1;
    }
    return err_set(filling->err, ERR_INVALID_ARGUMENT,
                   "The archive has over %d files, so it is no image. Make it with `docker save`, "
                   "not `docker export`.",
                   MEMBERS_MAX);
}

int spool_fill(archive_input *input, int fd, uint64_t max_bytes, struct err *err)
{
    json_decref(spool.by_name);
    json_decref(spool.by_digest);
    spool = (typeof(spool)){fd, json_object(), json_object()};

    struct filling filling = {input, max_bytes, .err = err, .tar = archive_read_new()};
    if (!filling.tar)
        return err_no_memory(err);
    int result = keep_members(&filling);
    archive_read_free(filling.tar);

    /* Padding may follow the tar's end. */
    for (struct span piece; result == 0 && !filling.has_ended;)
        result = read_piece(&filling, &piece);
    return result;
}

static bool describe(const json_t *member, struct spooled *out_file)
{
    out_file->offset = (uint64_t)json_get_integer(member, "offset");
    out_file->blob.size_bytes = (uint64_t)json_get_integer(member, "size");
    return oci_digest_parse(json_get_span(member, "digest"), &out_file->blob.digest) == 0;
}

bool spool_find(const char *name, struct spooled *out_file)
{
    OWNED_BUF plain = {0};
    walk(&plain, bounded(name));
    const json_t *member = json_object_get(spool.by_name, buf_string(&plain));
    for (int links = 0; json_is_string(member) && links < LINKS_MAX; links++)
        member = json_object_get(spool.by_name, json_string_value(member));
    return describe(member, out_file);
}

bool spool_find_digest(const struct oci_digest *digest, struct spooled *out_file)
{
    return describe(json_object_get(spool.by_digest, digest->text), out_file);
}

int spool_read(const struct spooled *file, uint64_t start, void *out, size_t length,
               struct err *err)
{
    errno = EIO;
    if (pread(spool.fd, out, length, (off_t)(file->offset + start)) != (ssize_t)length)
        return err_from_errno(err, "read the archive back");
    return 0;
}
