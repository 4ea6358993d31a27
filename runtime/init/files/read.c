/* file_read: a page of text, exact bytes, or a picture. */
#include <inttypes.h>

#include "runtime/init/files/job.h"
#include "runtime/init/files/path.h"
#include "runtime/init/files/reader.h"

/* A long line is taken in pieces, so that time and size are checked on the way. */
#define PIECE_BYTES (32 * KIB)
/* As in \u001b. */
#define JSON_ESCAPE_MAX 6

static void take_bytes(struct reader *reader, size_t max_bytes, struct buf *out)
{
    for (struct span next; (next = span_slice(reader_peek(reader), 0, max_bytes)).length > 0;) {
        buf_append_span(out, next);
        reader_advance(reader, next.length);
        max_bytes -= next.length;
    }
}

static int read_picture(struct files_job *job, struct reader *reader, struct err *err)
{
    job->reply.read.kind = FILES_CONTENT_PICTURE;
    take_bytes(reader, FILES_PICTURE_MAX, &job->data);
    if (reader_peek(reader).length == 0)
        return 0;
    return err_set(err, ERR_LIMIT,
                   "%s is a picture of %" PRIu64 " bytes, and at most %d can be shown. Make a "
                   "smaller copy with exec, or get its bytes with encoding \"base64\".",
                   path_show(job->request.path).text, job->reply.read.size, FILES_PICTURE_MAX);
}

static int skip_lines(struct files_job *job, struct reader *reader, struct err *err)
{
    OWNED_BUF piece = {0};
    uint64_t *skipped = &job->reply.read.skipped_lines;
    uint64_t next_check = reader_offset(reader) + MIB;
    while (*skipped < job->request.read.skip_lines && reader_peek(reader).length > 0) {
        bool replaced = false;
        buf_truncate(&piece, 0);
        if (reader_take_text(reader, PIECE_BYTES, &piece, &replaced)) {
            reader_take_ending(reader);
            ++*skipped;
        }

        if (reader_offset(reader) < next_check)
            continue;
        next_check += MIB;
        if (files_job_is_late(job))
            return err_set(err, ERR_LIMIT,
                           "Counting lines took too long: offset %" PRIu64 " is in line %" PRIu64
                           ". Read by offset instead of start_line.",
                           reader_offset(reader), *skipped + 1);
    }
    return 0;
}

static size_t json_length(struct span text)
{
    size_t length = text.length;
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = text.data[i];
        if (byte == '"' || byte == '\\' || byte == '\t' || byte == '\n' || byte == '\r')
            length += 1;
        else if (byte < ' ')
            length += JSON_ESCAPE_MAX - 1;
    }
    return length;
}

struct page {
    struct buf *text;
    size_t max_bytes;
    size_t json_bytes;
    struct files_read_reply *reply;
};

/* Takes as much of a line as fits, with its ending. Returns whether all did. */
static bool take_line(struct page *page, struct reader *reader)
{
    struct buf *text = page->text;
    for (bool whole = false; !whole;) {
        size_t before = text->length;
        size_t room = MIN(page->max_bytes - before, PIECE_BYTES);
        if (page->json_bytes + room * JSON_ESCAPE_MAX > FILES_READ_JSON_MAX)
            return false;
        whole = reader_take_text(reader, room, text, &page->reply->replaced);
        if (!whole && text->length == before)
            return false;
        page->json_bytes += json_length(span_slice(buf_span(text), before, SIZE_MAX));
    }

    size_t length;
    struct span next = reader_peek(reader);
    enum line_ending ending = charset_decode_ending(reader->guess.charset, next, &length);
    struct span shown = span_of_string(line_ending_text(ending));
    if (shown.length > page->max_bytes - text->length)
        return false;

    buf_append_span(text, shown);
    reader_advance(reader, length);
    page->json_bytes += json_length(shown);
    page->reply->endings |= ending;
    return true;
}

static void take_page(struct page *page, struct reader *reader, const struct files_read *read)
{
    struct files_read_reply *reply = page->reply;
    uint64_t max_lines = read->max_lines > 0 ? read->max_lines : UINT64_MAX;
    while (reply->lines < max_lines && reader_peek(reader).length > 0 && !page->text->failed) {
        size_t length_before = page->text->length;
        uint64_t offset_before = reader_offset(reader);
        bool replaced_before = reply->replaced;
        if (take_line(page, reader)) {
            reply->lines++;
        } else if (page->text->length == 0) {
            page->max_bytes++; /* one character is the least, or paging would never move on */
        } else if (length_before == page->text->length ||
                   (read->whole_lines && length_before > 0)) {
            buf_truncate(page->text, length_before);
            reader_seek(reader, offset_before);
            reply->replaced = replaced_before;
            return;
        } else {
            reply->lines++;
            reply->mid_line = true;
            return;
        }
    }
}

static int read_text(struct files_job *job, struct reader *reader, size_t max_bytes,
                     struct err *err)
{
    struct files_read_reply *reply = &job->reply.read;
    reader_seek_text(reader, job->request.read.offset);
    if (reader->guess.binary)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is a binary file (%" PRIu64 " bytes), not text. Read it with encoding "
                       "\"base64\", or examine it with exec.",
                       path_show(job->request.path).text, reply->size);
    if (skip_lines(job, reader, err) < 0)
        return -1;

    reply->kind = FILES_CONTENT_TEXT;
    reply->offset = reader_offset(reader);
    take_page(&(struct page){.text = &job->data, .max_bytes = max_bytes, .reply = reply}, reader,
              &job->request.read);
    reply->charset = reader->guess.charset;
    reply->bom = reader->guess.bom_bytes > 0;
    return 0;
}

/* What was read counts for more than the stated size, which is made up in /proc and /sys. */
static void correct_size(const struct reader *reader, uint64_t *size)
{
    uint64_t seen = reader->base + reader->length;
    if (reader->length > 0 && (reader->ended || seen > *size))
        *size = seen;
}

int files_read(struct files_job *job, struct err *err)
{
    const struct files_read *read = &job->request.read;
    struct files_read_reply *reply = &job->reply.read;
    size_t max_bytes = MIN(read->max_bytes, FILES_READ_MAX);

    struct stat status;
    OWNED_FD fd = -1;
    if (path_open_file(job->request.path, &fd, &status, err) < 0)
        return -1;
    struct reader reader;
    reader_start(&reader, fd);
    reply->size = (uint64_t)status.st_size;
    correct_size(&reader, &reply->size);

    if (read->raw) {
        reply->kind = FILES_CONTENT_RAW;
        reply->offset = read->offset;
        reader_seek(&reader, read->offset);
        take_bytes(&reader, max_bytes, &job->data);
    } else if (files_picture_type(reader_peek(&reader))) {
        if (read_picture(job, &reader, err) < 0)
            return -1;
    } else if (read_text(job, &reader, max_bytes, err) < 0) {
        return -1;
    }

    reply->truncated = reader_peek(&reader).length > 0;
    reply->end_offset = reader_offset(&reader);
    reply->content = buf_span(&job->data);
    correct_size(&reader, &reply->size);
    return reader.errnum ? path_explain(job->request.path, "read", reader.errnum, err) : 0;
}
