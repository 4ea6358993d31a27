#include "runtime/init/files/protocol.h"

#include <limits.h>

#include "runtime/base/text.h"

enum outcome {
    OUTCOME_OK = 1,
    OUTCOME_ERROR = 2,
};

static void put_nested(struct buf *out, const struct buf *fields)
{
    out->failed |= fields->failed;
    wire_put_bytes(out, buf_span(fields));
}

void files_request_put(struct buf *out, const struct files_request *request)
{
    OWNED_BUF fields = {0};
    wire_put_u8(&fields, request->operation);
    wire_put_string(&fields, request->path);
    wire_put_u32(&fields, request->time_ms);

    switch (request->operation) {
    case FILES_READ:
        wire_put_u8(&fields, request->read.raw);
        wire_put_u8(&fields, request->read.whole_lines);
        wire_put_u64(&fields, request->read.offset);
        wire_put_u64(&fields, request->read.skip_lines);
        wire_put_u64(&fields, request->read.max_lines);
        wire_put_u32(&fields, request->read.max_bytes);
        break;
    case FILES_WRITE:
        wire_put_u8(&fields, request->write.append);
        wire_put_u8(&fields, request->write.text);
        wire_put_u32(&fields, request->write.mode);
        wire_put_u64(&fields, request->write.content_bytes);
        break;
    case FILES_EDIT:
        wire_put_bytes(&fields, request->edit.old_text);
        wire_put_bytes(&fields, request->edit.new_text);
        wire_put_u8(&fields, request->edit.replace_all);
        break;
    case FILES_LIST:
        wire_put_string(&fields, request->list.glob);
        wire_put_u32(&fields, request->list.depth);
        wire_put_u32(&fields, request->list.max_results);
        break;
    case FILES_SEARCH:
        wire_put_string(&fields, request->search.glob);
        wire_put_string(&fields, request->search.pattern);
        wire_put_u8(&fields, request->search.ignore_case);
        wire_put_u8(&fields, request->search.literal);
        wire_put_u32(&fields, request->search.context_lines);
        wire_put_u32(&fields, request->search.max_results);
        break;
    case FILES_STAT:
        wire_put_u8(&fields, request->stat.to_receive);
        break;
    case FILES_SEND:
        wire_put_u8(&fields, request->send.from_end);
        wire_put_u64(&fields, request->send.offset);
        wire_put_u64(&fields, request->send.length);
        break;
    case FILES_RECEIVE:
        wire_put_string(&fields, request->receive.name);
        wire_put_u8(&fields, request->receive.extract);
        wire_put_u64(&fields, request->receive.size);
        wire_put_u64(&fields, request->receive.room_bytes);
        break;
    case FILES_SYNC:
        wire_put_u8(&fields, request->sync.is_fresh);
        wire_put_u64(&fields, request->sync.room_bytes);
        break;
    }
    put_nested(out, &fields);
}

int files_request_get(struct span bytes, struct files_request *out_request, struct err *err)
{
    struct wire wire = wire_of(bytes);
    struct files_request request = {.operation = wire_get_u8(&wire)};
    request.path = wire_get_string(&wire);
    request.time_ms = wire_get_u32(&wire);

    switch (request.operation) {
    case FILES_READ:
        request.read.raw = wire_get_u8(&wire);
        request.read.whole_lines = wire_get_u8(&wire);
        request.read.offset = wire_get_u64(&wire);
        request.read.skip_lines = wire_get_u64(&wire);
        request.read.max_lines = wire_get_u64(&wire);
        request.read.max_bytes = wire_get_u32(&wire);
        break;
    case FILES_WRITE:
        request.write.append = wire_get_u8(&wire);
        request.write.text = wire_get_u8(&wire);
        request.write.mode = wire_get_u32(&wire);
        request.write.content_bytes = wire_get_u64(&wire);
        break;
    case FILES_EDIT:
        request.edit.old_text = wire_get_bytes(&wire);
        request.edit.new_text = wire_get_bytes(&wire);
        request.edit.replace_all = wire_get_u8(&wire);
        break;
    case FILES_LIST:
        request.list.glob = wire_get_string(&wire);
        request.list.depth = wire_get_u32(&wire);
        request.list.max_results = wire_get_u32(&wire);
        break;
    case FILES_SEARCH:
        request.search.glob = wire_get_string(&wire);
        request.search.pattern = wire_get_string(&wire);
        request.search.ignore_case = wire_get_u8(&wire);
        request.search.literal = wire_get_u8(&wire);
        request.search.context_lines = wire_get_u32(&wire);
        request.search.max_results = wire_get_u32(&wire);
        break;
    case FILES_STAT:
        request.stat.to_receive = wire_get_u8(&wire);
        break;
    case FILES_SEND:
        request.send.from_end = wire_get_u8(&wire);
        request.send.offset = wire_get_u64(&wire);
        request.send.length = wire_get_u64(&wire);
        break;
    case FILES_RECEIVE:
        request.receive.name = wire_get_string(&wire);
        request.receive.extract = wire_get_u8(&wire);
        request.receive.size = wire_get_u64(&wire);
        request.receive.room_bytes = wire_get_u64(&wire);
        break;
    case FILES_SYNC:
        request.sync.is_fresh = wire_get_u8(&wire);
        request.sync.room_bytes = wire_get_u64(&wire);
        break;
    case FILES_UNAPPLIED:
        break;
    default:
        return err_set(err, ERR_UNSUPPORTED,
                       "An older Paddock started this sandbox, and it lacks this file operation. "
                       "Stop and start it with sandbox_control.");
    }

    if (!wire_ok(&wire))
        return err_set(err, ERR_INTERNAL, "The file request is malformed.");
    *out_request = request;
    return 0;
}

void files_reply_put(struct buf *out, uint8_t operation, const struct files_reply *reply)
{
    wire_put_u8(out, OUTCOME_OK);
    switch (operation) {
    case FILES_READ:
        wire_put_u8(out, reply->read.kind);
        wire_put_u8(out, reply->read.charset);
        wire_put_u8(out, reply->read.bom);
        wire_put_u8(out, reply->read.endings);
        wire_put_u8(out, reply->read.replaced);
        wire_put_u8(out, reply->read.truncated);
        wire_put_u8(out, reply->read.mid_line);
        wire_put_u64(out, reply->read.size);
        wire_put_u64(out, reply->read.offset);
        wire_put_u64(out, reply->read.end_offset);
        wire_put_u64(out, reply->read.skipped_lines);
        wire_put_u64(out, reply->read.lines);
        wire_put_bytes(out, reply->read.content);
        break;
    case FILES_WRITE:
    case FILES_EDIT:
        wire_put_u64(out, reply->change.size);
        wire_put_u32(out, reply->change.mode);
        wire_put_u8(out, reply->change.created);
        wire_put_u8(out, reply->change.charset);
        wire_put_u64(out, reply->change.replacements);
        wire_put_u64(out, reply->change.first_line);
        break;
    case FILES_LIST:
    case FILES_SEARCH:
        wire_put_u32(out, reply->walk.cut);
        wire_put_u32(out, reply->walk.unreadable);
        wire_put_u32(out, reply->walk.skipped_folders);
        wire_put_u32(out, reply->walk.skipped_binaries);
        wire_put_bytes(out, reply->walk.rows);
        break;
    case FILES_STAT:
        wire_put_u8(out, reply->stat.is_folder);
        wire_put_string(out, reply->stat.name);
        wire_put_u64(out, reply->stat.size);
        wire_put_u64(out, reply->stat.version);
        wire_put_u64(out, reply->stat.offset);
        wire_put_u64(out, reply->stat.length);
        if (reply->stat.mode != 0) {
            wire_put_u32(out, reply->stat.mode);
            wire_put_u64(out, (uint64_t)reply->stat.modified);
        }
        break;
    case FILES_SEND:
    case FILES_RECEIVE:
    case FILES_SYNC:
        wire_put_u64(out, reply->transfer.bytes);
        wire_put_u64(out, reply->transfer.entries);
        wire_put_u64(out, reply->transfer.skipped);
        break;
    case FILES_UNAPPLIED:
        wire_put_u64(out, reply->unapplied.count);
        wire_put_u8(out, reply->unapplied.has_commits);
        wire_put_bytes(out, reply->unapplied.paths);
        break;
    }
}

void files_error_put(struct buf *out, const struct err *err)
{
    wire_put_u8(out, OUTCOME_ERROR);
    wire_put_err(out, err);
}

static uint8_t get_enum(struct wire *wire, uint8_t count)
{
    uint8_t value = wire_get_u8(wire);
    wire->failed |= value >= count;
    return value;
}

/* JSON's integers are signed. */
static uint64_t get_count(struct wire *wire)
{
    uint64_t value = wire_get_u64(wire);
    wire->failed |= value > INT64_MAX;
    return value;
}

static void get_stat(struct wire *wire, struct files_stat_reply *stat)
{
    stat->is_folder = wire_get_u8(wire);
    stat->name = wire_get_string(wire);
    stat->size = wire_get_u64(wire);
    stat->version = wire_get_u64(wire);
    stat->offset = get_count(wire);
    stat->length = get_count(wire);
    if (wire->rest.length > 0) {
        stat->mode = wire_get_u32(wire);
        stat->modified = (int64_t)wire_get_u64(wire);
        wire->failed |= stat->mode == 0;
    }
    wire->failed |= strlen(stat->name) > NAME_MAX || stat->offset + stat->length > stat->size ||
                    (stat->size > INT64_MAX && stat->size != FILES_SIZE_UNKNOWN);
}

static void get_unapplied(struct wire *wire, struct files_unapplied_reply *unapplied)
{
    unapplied->count = get_count(wire);
    unapplied->has_commits = wire_get_u8(wire);
    unapplied->paths = wire_get_bytes(wire);

    struct wire paths = wire_of(unapplied->paths);
    for (int i = 0; i < FILES_UNAPPLIED_PATHS_MAX && paths.rest.length > 0; i++)
        paths.failed |= strlen(wire_get_string(&paths)) >= PATH_MAX;
    wire->failed |= paths.failed || paths.rest.length > 0;
}

static int get_error(struct wire *wire, struct err *err)
{
    OWNED_BUF message = {0};
    wire_get_err(wire, err);
    text_append_valid(&message, span_of_string(err->message));

    struct span kept = span_slice(buf_span(&message), 0, ERR_MESSAGE_MAX - 1);
    return err_reword(err, "%.*s", (int)(kept.length - text_cut_tail(kept)), kept.data);
}

int files_reply_get(struct span bytes, uint8_t operation, struct files_reply *out_reply,
                    struct err *err)
{
    struct wire wire = wire_of(bytes);
    uint8_t outcome = wire_get_u8(&wire);
    if (outcome == OUTCOME_ERROR)
        return get_error(&wire, err);

    struct files_reply reply = {0};
    switch (operation) {
    case FILES_READ:
        reply.read.kind = get_enum(&wire, FILES_CONTENT_COUNT);
        reply.read.charset = get_enum(&wire, CHARSET_COUNT);
        reply.read.bom = wire_get_u8(&wire);
        reply.read.endings = wire_get_u8(&wire);
        reply.read.replaced = wire_get_u8(&wire);
        reply.read.truncated = wire_get_u8(&wire);
        reply.read.mid_line = wire_get_u8(&wire);
        reply.read.size = get_count(&wire);
        reply.read.offset = get_count(&wire);
        reply.read.end_offset = get_count(&wire);
        reply.read.skipped_lines = get_count(&wire);
        reply.read.lines = get_count(&wire);
        reply.read.content = wire_get_bytes(&wire);
        if (reply.read.kind == FILES_CONTENT_PICTURE && !files_picture_type(reply.read.content))
            wire.failed = true;
        break;
    case FILES_WRITE:
    case FILES_EDIT:
        reply.change.size = get_count(&wire);
        reply.change.mode = wire_get_u32(&wire);
        reply.change.created = wire_get_u8(&wire);
        reply.change.charset = get_enum(&wire, CHARSET_COUNT);
        reply.change.replacements = get_count(&wire);
        reply.change.first_line = get_count(&wire);
        break;
    case FILES_LIST:
    case FILES_SEARCH:
        reply.walk.cut = wire_get_u32(&wire);
        reply.walk.unreadable = wire_get_u32(&wire);
        reply.walk.skipped_folders = wire_get_u32(&wire);
        reply.walk.skipped_binaries = wire_get_u32(&wire);
        reply.walk.rows = wire_get_bytes(&wire);
        wire.failed |= reply.walk.rows.length > FILES_ROWS_BYTES_MAX;
        break;
    case FILES_STAT:
        get_stat(&wire, &reply.stat);
        break;
    case FILES_SEND:
    case FILES_RECEIVE:
    case FILES_SYNC:
        reply.transfer.bytes = get_count(&wire);
        reply.transfer.entries = get_count(&wire);
        reply.transfer.skipped = get_count(&wire);
        break;
    case FILES_UNAPPLIED:
        get_unapplied(&wire, &reply.unapplied);
        break;
    }

    if (outcome != OUTCOME_OK || !wire_ok(&wire))
        return err_set(err, ERR_INTERNAL, "The sandbox's reply can't be read.");
    *out_reply = reply;
    return 0;
}

void files_entry_put(struct buf *rows, const struct files_entry *entry)
{
    OWNED_BUF fields = {0};
    wire_put_string(&fields, entry->path);
    wire_put_u32(&fields, entry->mode);
    wire_put_u64(&fields, entry->size);
    wire_put_string(&fields, entry->target);
    put_nested(rows, &fields);
}

bool files_entry_next(struct wire *rows, struct files_entry *out_entry)
{
    if (rows->rest.length == 0)
        return false;

    struct wire row = wire_of(wire_get_bytes(rows));
    out_entry->path = wire_get_string(&row);
    out_entry->mode = wire_get_u32(&row);
    out_entry->size = get_count(&row);
    out_entry->target = wire_get_string(&row);
    rows->failed |= row.failed;
    return wire_ok(rows);
}

void files_line_put(struct buf *rows, const struct files_line *line)
{
    OWNED_BUF fields = {0};
    wire_put_string(&fields, line->path);
    wire_put_u64(&fields, line->number);
    wire_put_u8(&fields, line->matches);
    wire_put_bytes(&fields, line->text);
    put_nested(rows, &fields);
}

bool files_line_next(struct wire *rows, struct files_line *out_line)
{
    if (rows->rest.length == 0)
        return false;

    struct wire row = wire_of(wire_get_bytes(rows));
    out_line->path = wire_get_string(&row);
    out_line->number = get_count(&row);
    out_line->matches = wire_get_u8(&row);
    out_line->text = wire_get_bytes(&row);
    rows->failed |= row.failed;
    return wire_ok(rows);
}

const char *files_picture_type(struct span head)
{
    if (span_starts_with(head, "\x89PNG\r\n\x1A\n"))
        return "image/png";
    if (span_starts_with(head, "\xFF\xD8\xFF"))
        return "image/jpeg";
    /* These two start with plain letters, as a text might. Their headers always hold a NUL. */
    if (!memchr(head.data, '\0', MIN(head.length, KIB)))
        return NULL;
    if (span_starts_with(head, "GIF87a") || span_starts_with(head, "GIF89a"))
        return "image/gif";
    if (span_starts_with(head, "RIFF") && span_starts_with(span_slice(head, 8, 4), "WEBP"))
        return "image/webp";
    return NULL;
}
