/*
 * What comes is the sandbox's to choose. So it all passes through the reader of tars, which keeps
 * every name below the one that we give it, and through unpack.c, which follows no link. A single
 * file gets a tar's header from us, and goes the same way.
 */
#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "integrations/cli/pump.h"
#include "integrations/cli/sandboxes/copy.h"
#include "runtime/init/files/outflow.h"
#include "runtime/init/files/path.h"
#include "runtime/init/files/unpack.h"

/* A file of /proc has no size until it is read. */
#define UNSIZED_BYTES_MAX (64 * MIB)
#define USUAL_MODE 0644
#define LINKS_MAX 100000

struct download {
    struct connection connection;
    struct pump pump;
    struct buf head; /* what we put before the sandbox's bytes, */
    size_t zeros;    /* and after them */
    struct buf last; /* a file's last bytes, while we wait to hear that it is whole */
    uint64_t size;   /* how many there must be, or FILES_SIZE_UNKNOWN */
    bool has_begun;
};

static void download_free(struct download *download)
{
    pump_free(&download->pump);
    connection_close(&download->connection);
    buf_free(&download->head);
    buf_free(&download->last);
}

/* These bytes would put the file in the old one's place, and the download can still fail. */
static int hold_last(struct download *download, struct span *bytes, struct err *err)
{
    struct span excess;
    buf_append_span(&download->last, *bytes);
    *bytes = buf_span(&download->last);
    return download->last.failed ? err_no_memory(err) : pump_next(&download->pump, &excess, err);
}

static int fetch(void *context, struct span *out_bytes, struct err *err)
{
    static const uint8_t zeros[3 * TAR_BLOCK_BYTES];
    struct download *download = context;
    *out_bytes = download->has_begun ? span_of("", 0) : buf_span(&download->head);
    download->has_begun = true;
    if (out_bytes->length == 0 && pump_next(&download->pump, out_bytes, err) < 0)
        return -1;
    if (!download->pump.end && download->pump.done_bytes == download->size &&
        hold_last(download, out_bytes, err) < 0)
        return -1;

    uint64_t done = download->pump.done_bytes;
    if (download->size != FILES_SIZE_UNKNOWN &&
        (download->pump.end ? done != download->size : done > download->size))
        return err_set(err, ERR_CONFLICT, "The file is not of the size that the sandbox gave.");
    if (out_bytes->length == 0) {
        *out_bytes = span_of(zeros, download->zeros);
        download->zeros = 0;
    }
    return 0;
}

static int wrap_file(struct download *download, struct err *err)
{
    const json_t *answer = download->connection.answer;
    OWNED_BUF content = {0};
    while (!json_has(answer, "size") && !download->pump.end) {
        struct span bytes;
        if (pump_next(&download->pump, &bytes, err) < 0)
            return -1;
        buf_append_span(&content, bytes);
        if (content.length > UNSIZED_BYTES_MAX)
            return err_set(err, ERR_LIMIT,
                           "The file has no size, and seems to have no end. Read it with: paddock "
                           "exec SANDBOX cat FILE");
    }

    download->size =
        json_has(answer, "size") ? (uint64_t)json_get_integer(answer, "size") : content.length;
    download->zeros = tar_padding(download->size) + 2 * (size_t)TAR_BLOCK_BYTES;
    const struct tar_entry entry = {
        .type = TAR_FILE,
        .path = "file",
        .link = "",
        .mode = json_has(answer, "mode") ? (uint32_t)json_get_integer(answer, "mode") & ACCESSPERMS
                                         : USUAL_MODE,
        .modified =
            json_has(answer, "modified") ? json_get_integer(answer, "modified") : time(NULL),
        .size = download->size,
    };
    tar_put_header(&download->head, &entry);
    buf_append_span(&download->head, buf_span(&content));
    return content.failed || download->head.failed ? err_no_memory(err) : 0;
}

/* An earlier download may have left a link, which only a slash after it tells us to follow. */
static int probe(struct copy *copy UNUSED, const char *path, enum copy_kind *out_kind,
                 struct err *err)
{
    struct stat status;
    *out_kind = COPY_MISSING;
    if (lstat(path, &status) < 0)
        return errno == ENOENT ? 0 : path_explain(path, "write", errno, err);
    if (S_ISLNK(status.st_mode))
        return err_set(err, ERR_CONFLICT,
                       "%s is a symbolic link, and a download follows none. Remove it, or name "
                       "what it leads to: for a folder, %s/ will do.",
                       path, path);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return err_set(
            err, ERR_CONFLICT,
            "%s is no plain file or folder. For a file's bytes, run: paddock exec SANDBOX cat FILE",
            path);
    *out_kind = S_ISDIR(status.st_mode) ? COPY_FOLDER : COPY_FILE;
    return 0;
}

static int unpack(struct copy *copy, enum copy_kind kind, struct tar_reader *reader,
                  uint64_t *out_skipped, struct err *err)
{
    OWNED_COPY_PLACE place = {0};
    if (copy_find_place(copy, kind, probe, &place, err) < 0)
        return -1;
    OWNED_FD fd = open(buf_string(&place.folder), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return path_explain(buf_string(&place.folder), "write", errno, err);

    mode_t mask = umask(0);
    umask(mask);
    struct files_transfer_reply counts = {0};
    reader->top = buf_string(&place.name);
    reader->withheld_mode |= mask;
    int result = unpack_download(reader, fd, &counts, err);
    reader->top = NULL;
    *out_skipped = counts.skipped;
    return result;
}

static int pass_entry(struct tar_reader *reader, const struct tar_entry *entry,
                      struct outflow *outflow, struct err *err)
{
    struct tar_entry passed = *entry;
    passed.path = entry->path[0] ? entry->path : ".";
    tar_put_header(&outflow->pending, &passed);
    for (uint64_t left = entry->size; left > 0;) {
        struct span bytes;
        if (tar_read(reader, &bytes, err) < 0)
            return -1;
        buf_append_span(&outflow->pending, bytes);
        left -= bytes.length;
        if (outflow_flush_if_full(outflow, err) < 0)
            return -1;
    }
    return outflow_pad(outflow, tar_padding(entry->size), err)
               ?: outflow_flush_if_full(outflow, err);
}

/* Whether `path` is one of `links`, or lies below one. */
static bool meets_link(const json_t *links, const char *path)
{
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        if (json_object_getn(links, path, (size_t)(end - path)))
            return true;
    }
    return false;
}

/* Some unpackers would write through a link that the same tar has made. No honest tar asks that. */
static int check_links(json_t *links, const struct tar_entry *entry, struct err *err)
{
    if (meets_link(links, entry->path) ||
        (entry->type == TAR_HARD_LINK && meets_link(links, entry->link)))
        return err_set(err, ERR_INVALID_ARGUMENT, "The tar names %s by way of a link.",
                       path_show(entry->path).text);
    if (entry->type != TAR_SYMLINK)
        return 0;
    if (json_object_size(links) == LINKS_MAX)
        return err_set(err, ERR_LIMIT, "The folder has over %d links. Copy it to a path.",
                       LINKS_MAX);
    return json_object_set_nocheck(links, entry->path, json_true()) < 0 ? err_no_memory(err) : 0;
}

/* Written anew, so that whatever unpacks it meets no "..", full path, device or set-id bit. */
static int pass_on(const struct copy *copy, struct tar_reader *reader, uint64_t *out_skipped,
                   struct err *err)
{
    OWNED_OUTFLOW outflow = {.fd = STDOUT_FILENO};
    struct span name = copy_name_of(copy->source);
    OWNED char *top = strndup((const char *)name.data, name.length);
    OWNED_JSON *links = json_object();
    if (!top || !links)
        return err_no_memory(err);

    struct tar_entry entry;
    int found;
    reader->top = top;
    while ((found = tar_next(reader, &entry, err)) > 0) {
        if (entry.type == TAR_SPECIAL || (entry.type != TAR_FOLDER && !entry.path[0]))
            ++*out_skipped;
        else if ((found = check_links(links, &entry, err)
                              ?: pass_entry(reader, &entry, &outflow, err)) < 0)
            break;
    }
    reader->top = NULL;
    return found ?: outflow_pad(&outflow, 2 * (uint64_t)TAR_BLOCK_BYTES, err) ?: outflow_flush(&outflow, err);
}

int copy_download(struct copy *copy, struct err *err)
{
    bool is_piped = strcmp(copy->destination, COPY_STREAM) == 0;
    if (is_piped && isatty(STDOUT_FILENO))
        return err_set(err, ERR_INVALID_ARGUMENT, "A tar is binary. Name a path, or redirect it.");

    CLEANUP(download_free)
    struct download download = {.connection.fd = -1, .size = FILES_SIZE_UNKNOWN};
    if (session_open_file(&copy->session,
                          json_pack("{ss ss}", "sandbox", copy->sandbox, "path", copy->source),
                          &download.connection, err) < 0)
        return -1;
    const json_t *answer = download.connection.answer;
    enum copy_kind kind = json_member_is(answer, "kind", "folder") ? COPY_FOLDER : COPY_FILE;
    download.pump = (struct pump){download.connection.fd, -1, copy->label,
                                  .total_bytes = (uint64_t)json_get_integer(answer, "size")};
    if (kind == COPY_FILE && wrap_file(&download, err) < 0)
        return -1;

    uint64_t skipped = 0;
    OWNED_INFLOW inflow = {.fetch = fetch, .context = &download};
    OWNED_TAR_READER reader = {.inflow = &inflow, .withheld_mode = S_ISUID | S_ISGID | S_ISVTX};
    if ((is_piped ? pass_on(copy, &reader, &skipped, err)
                  : unpack(copy, kind, &reader, &skipped, err)) < 0)
        return -1;
    copy_report_skipped(skipped + (uint64_t)json_get_integer(download.pump.end, "skipped"));
    return 0;
}
