#include "integrations/cli/workspace/link.h"

#include <errno.h>
#include <unistd.h>

#include "integrations/cli/workspace/link_stream.h"

/* Of a frame's 1 MiB. */
#define EVENT_MAX_BYTES (512 * KIB)
#define WARNINGS_MAX 8
#define PULLED_MAX_BYTES (64 * KIB) /* JSON may take six bytes for one */

struct link {
    struct link_stream stream;
    struct buf rows;
    struct buf entries; /* they point into `rows` */
    struct buf kept;    /* of struct buf: what was handed out until the link is closed */
    struct buf pulled;
    bool has_moved_head;
    json_t *warnings;
};

void link_close(struct link **link)
{
    OWNED struct link *closed = TAKE(*link);
    if (!closed)
        return;
    link_stream_free(&closed->stream);
    buf_free(&closed->rows);
    buf_free(&closed->entries);
    buf_free(&closed->pulled);
    json_decref(closed->warnings);
    for (size_t i = 0; i < closed->kept.length / sizeof(struct buf); i++)
        buf_free((struct buf *)closed->kept.data + i);
    buf_free(&closed->kept);
}

int link_sink_buf(void *buf, struct span piece, struct err *err)
{
    buf_append_span(buf, piece);
    return ((struct buf *)buf)->failed ? err_no_memory(err) : 0;
}

struct answer {
    uint64_t max_bytes;
    link_sink *sink;
    void *context;
    struct sync_hasher *hasher; /* optional */
    struct wire done;
};

/* Reads it to its end even if the sink fails, so that the link stays good. */
static int receive_answer(struct link *link, struct answer *answer, struct err *err)
{
    struct err later;
    int result = 0;
    for (uint64_t size = 0;;) {
        struct wire *message = &answer->done;
        if (link_stream_receive(&link->stream, message, err) < 0)
            return -1;
        uint8_t type = wire_get_u8(message);
        if (type == SYNC_DONE)
            return result;
        if (type == SYNC_FAILED)
            return wire_get_printable_err(message, result < 0 ? &later : err);

        size += message->rest.length;
        if (type != SYNC_PIECE || message->rest.length == 0 || !answer->sink ||
            size > answer->max_bytes)
            return link_stream_garbled(&link->stream, err);
        if (answer->hasher)
            sync_hasher_add(answer->hasher, message->rest);
        result = result ?: answer->sink(answer->context, message->rest, err);
    }
}

static int ask_for_rows(struct link *link, enum sync_message type, struct buf *out_rows,
                        struct wire *out_done, struct err *err)
{
    struct answer answer = {SYNC_ROWS_MAX_BYTES, link_sink_buf, .context = out_rows};
    sync_message_end(&link->stream.queued, sync_message_begin(&link->stream.queued, type));
    int result = receive_answer(link, &answer, err);
    *out_done = answer.done;
    return result;
}

static int load_entries(struct link *link, struct err *err)
{
    struct wire done;
    buf_truncate(&link->entries, 0);
    buf_truncate(&link->rows, 0);
    if (ask_for_rows(link, SYNC_LIST, &link->rows, &done, err) < 0)
        return -1;
    if (sync_entries_parse(buf_span(&link->rows), &link->entries) < 0)
        return link_stream_garbled(&link->stream, err);
    return link->entries.failed ? err_no_memory(err) : 0;
}

int link_open(const struct link_target *target, const char *sandbox, struct link **out_link,
              struct err *err)
{
    OWNED_JSON *hello = NULL;
    OWNED_LINK *link = calloc(1, sizeof(*link));
    if (!link)
        return err_no_memory(err);
    link->stream.connection.fd = -1;
    if (daemon_hello("workspace", target->policy, &hello, err) < 0)
        return -1;
    if (json_object_set_new(hello, "key", json_string(target->key)) < 0 ||
        (sandbox &&
         json_object_set_new(hello, "sandbox", json_from_bytes(span_of_string(sandbox))) < 0))
        return err_no_memory(err);
    if (daemon_open(target->daemon, hello, DAEMON_SLOW_ANSWER, &link->stream.connection, err) < 0)
        return -1;
    if (!link_sandbox_id(link) || !link_sandbox_name(link))
        return link_stream_garbled(&link->stream, err);
    if (load_entries(link, err) < 0)
        return -1;
    *out_link = TAKE(link);
    return 0;
}

const char *link_sandbox_id(const struct link *link)
{
    return json_get_string(link->stream.connection.answer, "sandbox");
}

const char *link_sandbox_name(const struct link *link)
{
    return json_get_string(link->stream.connection.answer, "name");
}

const json_t *link_others(const struct link *link)
{
    return json_object_get(link->stream.connection.answer, "others");
}

bool link_is_fresh(const struct link *link)
{
    return json_get_bool(link->stream.connection.answer, "fresh");
}

const struct sync_entry *link_entries(const struct link *link, size_t *out_count)
{
    *out_count = link->entries.length / sizeof(struct sync_entry);
    return (const struct sync_entry *)link->entries.data;
}

static int compare_path(const void *path, const void *entry)
{
    return strcmp(path, ((const struct sync_entry *)entry)->path);
}

const struct sync_entry *link_find(const struct link *link, const char *path)
{
    size_t count;
    const struct sync_entry *entries = link_entries(link, &count);
    return count > 0 ? bsearch(path, entries, count, sizeof(*entries), compare_path) : NULL;
}

int link_read(struct link *link, const char *path, enum link_side side, uint64_t max_bytes,
              link_sink *sink, void *context, struct sync_version *out_version, struct err *err)
{
    OWNED_HASHER *hasher = sync_hasher_new();
    if (!hasher)
        return err_no_memory(err);
    struct buf *out = &link->stream.queued;
    size_t start = sync_message_begin(out, SYNC_READ);
    wire_put_string(out, path);
    wire_put_u8(out, (uint8_t)side);
    wire_put_u64(out, max_bytes);
    wire_put_u8(out, sink != NULL);
    sync_message_end(out, start);

    struct answer answer = {max_bytes, sink, context, .hasher = hasher};
    if (receive_answer(link, &answer, err) < 0)
        return -1;
    struct sync_version version = sync_version_get(&answer.done);
    if (!wire_ok(&answer.done))
        return link_stream_garbled(&link->stream, err);
    *out_version = sink ? sync_hasher_finish(hasher, version.kind) : version;
    return 0;
}

int link_look(struct link *link, const char *path, enum link_side side,
              struct sync_version *out_version, struct err *err)
{
    if (link_read(link, path, side, UINT64_MAX, NULL, NULL, out_version, err) == 0)
        return 0;
    *out_version = (struct sync_version){0};
    return err->code == ERR_NOT_FOUND ? 0 : -1;
}

static int ask_for_changes(struct link *link, enum sync_message type,
                           const struct sync_change **out_changes, size_t *out_count,
                           struct wire *out_done, struct err *err)
{
    struct buf *bufs = (struct buf *)buf_reserve(&link->kept, 2 * sizeof(*bufs));
    if (!bufs)
        return err_no_memory(err);
    struct buf *rows = memset(&bufs[0], 0, sizeof(*bufs));
    struct buf *changes = memset(&bufs[1], 0, sizeof(*bufs));
    buf_commit(&link->kept, 2 * sizeof(*bufs));

    if (ask_for_rows(link, type, rows, out_done, err) < 0)
        return -1;
    if (sync_changes_parse(buf_span(rows), type == SYNC_CHANGES, changes) < 0)
        return link_stream_garbled(&link->stream, err);
    *out_changes = (const struct sync_change *)changes->data;
    *out_count = changes->length / sizeof(struct sync_change);
    return changes->failed ? err_no_memory(err) : 0;
}

int link_changes(struct link *link, const struct sync_change **out_changes, size_t *out_count,
                 uint64_t *out_ignored_count, struct err *err)
{
    struct wire done;
    if (ask_for_changes(link, SYNC_CHANGES, out_changes, out_count, &done, err) < 0)
        return -1;
    if (out_ignored_count)
        *out_ignored_count = wire_get_u64(&done);
    return 0;
}

int link_commit(struct link *link, const struct sync_change **out_refused, size_t *out_count,
                struct err *err)
{
    struct wire done;
    if (ask_for_changes(link, SYNC_COMMIT, out_refused, out_count, &done, err) < 0)
        return -1;
    return wire_get_u8(&done) ? load_entries(link, err) : 0;
}

/* Appends the put's content from `offset` on, as much as one message takes. */
static int append_content(struct buf *out, const struct link_put *put, uint64_t offset,
                          bool *out_has_more)
{
    if (put->content_fd < 0 || !sync_kind_is_file(put->kind)) {
        buf_append_span(out, span_slice(put->content, offset, SYNC_CONTENT_MAX_BYTES));
        *out_has_more = put->content.length - offset > SYNC_CONTENT_MAX_BYTES;
        return 0;
    }

    /* One byte more tells whether it goes on. */
    const size_t wanted = SYNC_CONTENT_MAX_BYTES + 1;
    uint8_t *room = buf_reserve(out, wanted);
    size_t size = 0;
    for (ssize_t length = 1; room && length > 0 && size < wanted; size += (size_t)length) {
        length = TEMP_FAILURE_RETRY(
            pread(put->content_fd, room + size, wanted - size, (off_t)(offset + size)));
        if (length < 0)
            return -1;
    }
    *out_has_more = size == wanted;
    if (room)
        buf_commit(out, MIN(size, SYNC_CONTENT_MAX_BYTES));
    return 0;
}

int link_put(struct link *link, const struct link_put *put, struct err *err)
{
    struct buf *out = &link->stream.queued;
    size_t start = sync_message_begin(out, SYNC_PUT);
    sync_put_put(out, &(struct sync_put){
                          .path = put->path,
                          .effects = (uint8_t)put->effects,
                          .flags = put->flags,
                          .kind = (uint8_t)put->kind,
                          .has_expected = put->expected != NULL,
                          .expected = put->expected ? *put->expected : (struct sync_version){0},
                          .stamp = put->stamp,
                          .mtime_ns = put->mtime_ns,
                      });

    /* In both kinds of message, the field before the content says whether more follows. */
    for (uint64_t offset = 0;; offset += SYNC_CONTENT_MAX_BYTES) {
        size_t flag_at = out->length - 1;
        bool has_more;
        if (append_content(out, put, offset, &has_more) < 0) {
            err_from_errno(err, "read %s", put->path);
            return link_stream_break(&link->stream, err);
        }
        if (!out->failed)
            out->data[flag_at] = has_more;
        sync_message_end(out, start);
        if (link_stream_send_some(&link->stream, err) < 0)
            return -1;
        if (!has_more)
            return 0;
        start = sync_message_begin(out, SYNC_MORE);
        wire_put_u8(out, false);
    }
}

int link_restamp(struct link *link, const char *path, uint8_t flags, uint64_t stamp,
                 struct err *err)
{
    struct buf *out = &link->stream.queued;
    size_t start = sync_message_begin(out, SYNC_RESTAMP);
    wire_put_string(out, path);
    wire_put_u8(out, flags);
    wire_put_u64(out, stamp);
    sync_message_end(out, start);
    return link_stream_send_some(&link->stream, err);
}

int link_resolve(struct link *link, const char *path, struct err *err)
{
    struct buf *out = &link->stream.queued;
    size_t start = sync_message_begin(out, SYNC_RESOLVE);
    wire_put_string(out, path);
    sync_message_end(out, start);
    return link_stream_send_some(&link->stream, err);
}

int link_set_excludes(struct link *link, struct span rules, struct err *err)
{
    if (rules.length > SYNC_CONTENT_MAX_BYTES)
        return err_set(err, ERR_LIMIT, "The project's rules for ignoring files are over 1 MiB.");
    struct buf *out = &link->stream.queued;
    size_t start = sync_message_begin(out, SYNC_EXCLUDES);
    buf_append_span(out, rules);
    sync_message_end(out, start);
    return link_stream_send_some(&link->stream, err);
}

void link_note_pulled(struct link *link, const struct buf *paths, bool has_moved_head)
{
    buf_append_span(&link->pulled, buf_span(paths));
    link->has_moved_head |= has_moved_head;
}

void link_warn(struct link *link, struct span sentence)
{
    link->warnings = link->warnings ?: json_array();
    if (json_array_size(link->warnings) < WARNINGS_MAX)
        json_array_append_new(link->warnings, json_from_bytes(span_slice(sentence, 0, KIB)));
}

int link_finish(struct link *link, const char *digest, const json_t *event, struct err *err)
{
    OWNED_JSON *pulled = json_array();
    OWNED_JSON *told = json_deep_copy(event);
    json_int_t count = 0;
    for (size_t at = 0; at < link->pulled.length; count++) {
        struct span path = span_of_string(buf_string(&link->pulled) + at);
        at += path.length + 1;
        if (at <= PULLED_MAX_BYTES)
            json_array_append_new(pulled, json_from_bytes(path));
    }
    if (told && json_dumpb(told, NULL, 0, JSON_COMPACT) > EVENT_MAX_BYTES)
        json_array_clear(json_object_get(told, "paths"));

    // clang-format off
    OWNED_JSON *last = json_pack("{s:s, s:O, s:I, s:b, s:O*, s:O*}",
        "digest", digest,
        "pulled", pulled,
        "pulled_count", count,
        "moved_head", link->has_moved_head,
        "warnings", link->warnings,
        "event", told);
    // clang-format on
    return last ? link_stream_finish(&link->stream, last, err) : err_no_memory(err);
}
