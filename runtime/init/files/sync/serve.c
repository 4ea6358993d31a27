/* FILES_SYNC: does what the client asks, as runtime/sync/protocol.h has it. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "runtime/init/files/inflow.h"
#include "runtime/init/files/job.h"
#include "runtime/init/files/outflow.h"
#include "runtime/init/files/path.h"
#include "runtime/init/files/sync/changes.h"
#include "runtime/init/files/sync/put.h"
#include "runtime/init/files/sync/tree.h"

#define PIECE_BYTES (128 * KIB)

struct server {
    int root_fd;
    struct bases bases;
    struct putter putter;
    struct inflow inflow;
    struct outflow outflow;
    struct buf message; /* one that didn't come in one piece */
    struct buf done;    /* the fields of the present answer's end */
};

static void server_free(struct server *server)
{
    putter_free(&server->putter);
    bases_free(&server->bases);
    inflow_free(&server->inflow);
    outflow_free(&server->outflow);
    buf_free(&server->message);
    buf_free(&server->done);
    fd_close(&server->root_fd);
}

static int malformed(struct err *err)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "The workspace's client sent a malformed message.");
}

/* Fewer come only at the end. They hold until the next call. */
static int take(struct server *server, size_t length, struct span *out, struct err *err)
{
    if (inflow_read(&server->inflow, length, out, err) < 0)
        return -1;
    if (out->length == 0 || out->length == length)
        return 0;
    buf_truncate(&server->message, 0);
    buf_append_span(&server->message, *out);
    if (inflow_append(&server->inflow, length - out->length, &server->message, err) < 0)
        return -1;
    *out = buf_span(&server->message);
    return 0;
}

/* Returns 1, or 0 at the end. */
static int receive(struct server *server, struct wire *out_message, struct err *err)
{
    struct span bytes;
    if (take(server, sizeof(uint32_t), &bytes, err) < 0)
        return -1;
    if (bytes.length == 0)
        return 0;
    struct wire header = wire_of(bytes);
    uint32_t length = wire_get_u32(&header);
    if (length == 0 || length > SYNC_MESSAGE_MAX_BYTES)
        return malformed(err);
    if (take(server, length, &bytes, err) < 0)
        return -1;
    *out_message = wire_of(bytes);
    return bytes.length == length ? 1 : malformed(err);
}

static int send_message(struct server *server, enum sync_message type, struct span fields,
                        struct err *err)
{
    struct buf *out = &server->outflow.pending;
    size_t start = sync_message_begin(out, type);
    buf_append_span(out, fields);
    sync_message_end(out, start);
    return type == SYNC_PIECE ? outflow_flush_if_full(&server->outflow, err)
                              : outflow_flush(&server->outflow, err);
}

static int send_pieces(struct server *server, const struct buf *answer, struct err *err)
{
    if (answer->failed)
        return err_no_memory(err);
    for (size_t at = 0; at < answer->length; at += PIECE_BYTES)
        if (send_message(server, SYNC_PIECE, span_slice(buf_span(answer), at, PIECE_BYTES), err) <
            0)
            return -1;
    return 0;
}

static int do_list(struct server *server, struct wire *fields UNUSED, struct err *err)
{
    OWNED_BUF pointers = {0};
    OWNED_BUF rows = {0};
    if (bases_list(&server->bases, &pointers, err) < 0)
        return -1;
    for (size_t i = 0; i < pointers.length / sizeof(void *); i++)
        sync_entry_put(&rows, &((struct base **)pointers.data)[i]->entry);
    return send_pieces(server, &rows, err);
}

struct reading {
    const char *path;
    uint64_t max_bytes;
    bool with_content;
    struct sync_version version;
};

static int check_size(const struct reading *reading, uint64_t size, struct err *err)
{
    if (size <= reading->max_bytes)
        return 0;
    return err_set(err, ERR_LIMIT, "%s has more than %" PRIu64 " bytes.",
                   path_show(reading->path).text, reading->max_bytes);
}

static int read_base(struct server *server, struct reading *reading, struct err *err)
{
    OWNED_BUF text = {0};
    const struct base *base = bases_find(&server->bases, reading->path);
    if (!base)
        return err_set(err, ERR_NOT_FOUND, "%s has no base.", path_show(reading->path).text);
    reading->version = base->entry.base;
    if (check_size(reading, reading->version.size, err) < 0 ||
        texts_read(&server->bases.texts, base->base_text, &reading->version, &text, err) < 0)
        return -1;
    return reading->with_content ? send_pieces(server, &text, err) : 0;
}

static int send_file(struct server *server, int fd, struct reading *reading, struct err *err)
{
    uint8_t piece[PIECE_BYTES];
    for (uint64_t size = 0;;) {
        ssize_t length = TEMP_FAILURE_RETRY(read(fd, piece, sizeof(piece)));
        if (length <= 0)
            return length < 0 ? path_explain(reading->path, "read", errno, err) : 0;
        size += (uint64_t)length;
        if (check_size(reading, size, err) < 0 ||
            send_message(server, SYNC_PIECE, span_of(piece, (size_t)length), err) < 0)
            return -1;
    }
}

/* With content, only the kind is told: the client hashes what it gets. */
static int read_path(struct server *server, int root_fd, struct reading *reading, struct err *err)
{
    struct stat status;
    OWNED_FD path_fd = sync_path_open(root_fd, reading->path, O_PATH | O_NOFOLLOW, 0);
    if (path_fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "%s doesn't exist.", path_show(reading->path).text);
    if (path_fd < 0 || fstat(path_fd, &status) < 0) {
        reading->version.kind = SYNC_OTHER;
        return tree_is_obstacle(errno) ? 0 : path_explain(reading->path, "read", errno, err);
    }

    bool has_content = S_ISREG(status.st_mode) || S_ISLNK(status.st_mode);
    if (has_content && check_size(reading, (uint64_t)status.st_size, err) < 0)
        return -1;
    if (!has_content || !reading->with_content)
        return sync_version_at(root_fd, reading->path, &reading->version) < 0
                   ? path_explain(reading->path, "read", errno, err)
                   : 0;

    if (S_ISLNK(status.st_mode)) {
        char target[SYNC_PATH_MAX];
        ssize_t length = readlinkat(path_fd, "", target, sizeof(target));
        reading->version.kind = SYNC_LINK;
        return length < 0 ? path_explain(reading->path, "read", errno, err)
                          : send_message(server, SYNC_PIECE, span_of(target, (size_t)length), err);
    }
    OWNED_FD fd = sync_path_open(root_fd, reading->path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    reading->version.kind = status.st_mode & S_IXUSR ? SYNC_PROGRAM : SYNC_FILE;
    return fd < 0 ? path_explain(reading->path, "read", errno, err)
                  : send_file(server, fd, reading, err);
}

static int read_theirs(struct server *server, struct reading *reading, struct err *err)
{
    OWNED_FD fd = sync_path_open(server->bases.state_fd, THEIRS_NAME, O_PATH | O_DIRECTORY, 0);
    return fd < 0 ? path_explain(SYNC_THEIRS_FOLDER, "read", errno, err)
                  : read_path(server, fd, reading, err);
}

static int do_read(struct server *server, struct wire *fields, struct err *err)
{
    struct reading reading = {.path = sync_path_get(fields)};
    uint8_t side = wire_get_u8(fields);
    reading.max_bytes = wire_get_u64(fields);
    reading.with_content = wire_get_u8(fields);
    if (!wire_ok(fields) || side > SYNC_THEIRS)
        return malformed(err);
    int result = side == SYNC_BASE     ? read_base(server, &reading, err)
                 : side == SYNC_THEIRS ? read_theirs(server, &reading, err)
                                       : read_path(server, server->root_fd, &reading, err);
    sync_version_put(&server->done, &reading.version);
    return result;
}

static int do_changes(struct server *server, struct wire *fields UNUSED, struct err *err)
{
    OWNED_CHANGES changes = {0};
    OWNED_BUF rows = {0};
    if (changes_find(server->root_fd, &server->bases, INT64_MAX, &changes, err) < 0)
        return -1;
    for (size_t i = 0; i < changes_count(&changes); i++)
        sync_change_put(&rows, changes_at(&changes, i));
    wire_put_u64(&server->done, changes.ignored_count);
    return send_pieces(server, &rows, err);
}

static int do_commit(struct server *server, struct wire *fields UNUSED, struct err *err)
{
    OWNED_BUF refused = server->putter.refused;
    server->putter.refused = (struct buf){0};
    putter_prune(&server->putter);
    wire_put_u8(&server->done, server->bases.is_changed);
    if (server->bases.is_changed && bases_save(&server->bases, err) < 0)
        return -1;
    return send_pieces(server, &refused, err);
}

static int receive_more(void *server, struct span *out_content, bool *out_has_more, struct err *err)
{
    struct wire message = {0};
    if (receive(server, &message, err) < 0)
        return -1;
    uint8_t type = wire_get_u8(&message);
    *out_has_more = wire_get_u8(&message);
    *out_content = message.rest;
    return type == SYNC_MORE && wire_ok(&message) ? 0 : malformed(err);
}

static int do_put(struct server *server, struct wire *fields, struct err *err)
{
    struct sync_put put = sync_put_get(fields);
    return wire_ok(fields) ? putter_put(&server->putter, &put, receive_more, server, err)
                           : malformed(err);
}

static int do_restamp(struct server *server, struct wire *fields, struct err *err)
{
    struct base *base = bases_find(&server->bases, sync_path_get(fields));
    uint8_t flags = wire_get_u8(fields);
    uint64_t stamp = wire_get_u64(fields);
    if (!wire_ok(fields))
        return malformed(err);
    if (base && (base->entry.flags != flags || base->entry.stamp != stamp)) {
        base->entry.flags = flags;
        base->entry.stamp = stamp;
        server->bases.is_changed = true;
    }
    return 0;
}

static int do_resolve(struct server *server, struct wire *fields, struct err *err)
{
    struct base *base = bases_find(&server->bases, sync_path_get(fields));
    if (!wire_ok(fields))
        return malformed(err);
    if (base && base->entry.has_conflict) {
        const struct sync_entry *old = &base->entry;
        *base = (struct base){.entry = {old->path, old->flags, old->theirs, .stamp = old->stamp},
                              .base_text = base->theirs_text};
        server->bases.is_changed = true;
    }
    return 0;
}

static int do_excludes(struct server *server, struct wire *fields, struct err *err)
{
    struct buf *excludes = &server->bases.excludes;
    if (span_equal(fields->rest, buf_span(excludes)))
        return 0;
    buf_truncate(excludes, 0);
    buf_append_span(excludes, fields->rest);
    server->bases.is_changed = true;
    return excludes->failed ? err_no_memory(err) : 0;
}

static const struct request {
    int (*run)(struct server *server, struct wire *fields, struct err *err);
    bool has_answer;
} requests[] = {
    [SYNC_LIST] = {do_list, true},        [SYNC_READ] = {do_read, true},
    [SYNC_CHANGES] = {do_changes, true},  [SYNC_COMMIT] = {do_commit, true},
    [SYNC_PUT] = {do_put, false},         [SYNC_RESTAMP] = {do_restamp, false},
    [SYNC_RESOLVE] = {do_resolve, false}, [SYNC_EXCLUDES] = {do_excludes, false},
};

static int handle(struct server *server, struct wire *message, struct err *err)
{
    uint8_t type = wire_get_u8(message);
    if (type >= ARRAY_LENGTH(requests) || !requests[type].run)
        return err_set(err, ERR_UNSUPPORTED,
                       "An older Paddock started this sandbox. Stop it, and start it again.");
    buf_truncate(&server->done, 0);
    int result = requests[type].run(server, message, err);
    if (!requests[type].has_answer)
        return result;

    if (result < 0) {
        buf_free(&server->done);
        wire_put_err(&server->done, err);
    }
    if (server->done.failed)
        return err_no_memory(err);
    return send_message(server, result < 0 ? SYNC_FAILED : SYNC_DONE, buf_span(&server->done), err);
}

int files_sync(struct files_job *job, struct err *err)
{
    CLEANUP(server_free)
    struct server server = {.root_fd = -1,
                            .bases = BASES_NONE,
                            .putter.parent_fd = -1,
                            .inflow = {.fd = job->input_fd, .size = FILES_SIZE_UNKNOWN},
                            .outflow.fd = job->output_fd};
    if (folder_make_path(job->request.path, 0777, &server.root_fd, err) < 0 ||
        bases_load(&server.bases, SYNC_STATE_FOLDER, true, err) < 0 ||
        files_job_begin(job, &(struct files_stat_reply){true, "", .size = FILES_SIZE_UNKNOWN},
                        err) < 0)
        return -1;
    server.putter.root_fd = server.root_fd;
    server.putter.bases = &server.bases;
    server.putter.is_fresh = job->request.sync.is_fresh;
    server.putter.room_bytes = job->request.sync.room_bytes;

    struct wire message;
    int result;
    while ((result = receive(&server, &message, err)) > 0 &&
           (result = handle(&server, &message, err)) == 0)
        continue;

    /* Also after a failure: files that have been written must not pass for the agent's work. */
    struct err ignored;
    putter_prune(&server.putter);
    if (server.bases.is_changed && bases_save(&server.bases, result < 0 ? &ignored : err) < 0)
        return -1;
    job->reply.transfer.bytes = server.inflow.received_bytes;
    return result;
}
