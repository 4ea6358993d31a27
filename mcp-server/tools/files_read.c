/* file_read. The text block is the bare content, and a note only if there is more to know. */
#include <inttypes.h>

#include "mcp-server/tools/files.h"
#include "mcp-server/tools/picture.h"

static const char *endings_name(uint8_t endings)
{
    switch (endings) {
    case LINE_ENDING_NONE:
        return NULL;
    case LINE_ENDING_LF:
        return "lf";
    case LINE_ENDING_CRLF:
        return "crlf";
    case LINE_ENDING_CR:
        return "cr";
    default:
        return "mixed";
    }
}

static int show_picture(struct call *call, const struct files_read_reply *reply, struct buf *note,
                        struct err *err)
{
    const char *type = files_picture_type(reply->content);
    struct picture_size size = picture_measure(reply->content);
    if (picture_is_too_large(size))
        return err_set(err, ERR_LIMIT,
                       "The picture has %ux%u pixels, and clients show at most %d a side. Scale it "
                       "down first, or use encoding \"base64\".",
                       size.width, size.height, PICTURE_PIXELS_MAX);
    if (call_show_picture(call, reply->content, err) < 0)
        return -1;

    buf_printf(note,
               "A picture (%s, %" PRIu64 " bytes), sent as an image. For its bytes, use "
               "encoding \"base64\".",
               type, reply->size);
    return call_set(call, err, "{s:s}", "mime_type", type);
}

/* Says which part of the file this is, and how to get the next. A line of 0 is unknown. */
static void describe_part(const struct files_read_reply *reply, uint64_t first_line,
                          uint64_t next_line, struct buf *note)
{
    next_sentence(note);
    if (first_line > 0)
        buf_printf(note, "Lines %" PRIu64 "-%" PRIu64 "%s, bytes ", first_line,
                   first_line + reply->lines - 1, reply->mid_line ? " (the last in part)" : "");
    else
        buf_append_string(note, "Bytes ");
    buf_printf(note, "%" PRIu64 "-%" PRIu64 " of %" PRIu64 ".", reply->offset, reply->end_offset,
               reply->size);

    if (!reply->truncated)
        buf_append_string(note, " That is the end.");
    else if (next_line > 0)
        buf_printf(note, " Truncated: go on with start_line=%" PRIu64 ".", next_line);
    else
        buf_printf(note, " Truncated: go on with offset=%" PRIu64 ".", reply->end_offset);
}

static void describe_nothing(const struct files_read *read, const struct files_read_reply *reply,
                             struct buf *note)
{
    next_sentence(note);
    if (read->offset > 0)
        buf_printf(note, "Nothing is there: the file has %" PRIu64 " byte%s.", reply->size,
                   tool_files_plural(reply->size));
    else if (reply->skipped_lines > 0)
        buf_printf(note, "Nothing is there: the file has %" PRIu64 " line%s.", reply->skipped_lines,
                   tool_files_plural(reply->skipped_lines));
    else
        buf_append_string(note, "The file is empty.");
}

static int describe_place(struct call *call, const struct files_read *read,
                          const struct files_read_reply *reply, struct buf *note, struct err *err)
{
    if (reply->content.length == 0) {
        describe_nothing(read, reply, note);
        return 0;
    }

    bool numbered = !read->raw && read->offset == 0;
    uint64_t first_line = numbered ? read->skip_lines + 1 : 0;
    uint64_t next_line = numbered && !reply->mid_line ? first_line + reply->lines : 0;
    if (reply->truncated || read->offset > 0 || read->skip_lines > 0)
        describe_part(reply, first_line, next_line, note);

    if (call_set(call, err, "{s:I}", "offset", (json_int_t)reply->offset) < 0)
        return -1;
    if (numbered && call_set(call, err, "{s:I,s:I}", "start_line", (json_int_t)first_line,
                             "end_line", (json_int_t)(first_line + reply->lines - 1)) < 0)
        return -1;
    if (!reply->truncated)
        return 0;
    if (next_line > 0 && call_set(call, err, "{s:I}", "next_line", (json_int_t)next_line) < 0)
        return -1;
    return call_set(call, err, "{s:I}", "next_offset", (json_int_t)reply->end_offset);
}

static int show_text(struct call *call, const struct files_read_reply *reply, struct buf *note,
                     struct err *err)
{
    bool replaced = text_append_valid(&call->text, reply->content) || reply->replaced;
    const char *encoding = charset_name(reply->charset);
    const char *endings = endings_name(reply->endings);

    bool odd_endings = reply->endings & ~LINE_ENDING_LF;
    if (reply->charset != CHARSET_UTF8 || reply->bom || odd_endings)
        buf_printf(note, "Encoding: %s%s%s%s. file_edit keeps that.", encoding,
                   reply->bom ? " with a BOM" : "", odd_endings ? "; line endings: " : "",
                   odd_endings ? endings : "");
    if (replaced) {
        buf_append_string(next_sentence(note),
                          "NULs or invalid bytes are shown as U+FFFD; encoding \"base64\" "
                          "gives exact bytes.");
    }
    return call_set(call, err, "{s:s,s:s*,s:o*,s:o*}", "encoding", encoding, "line_ending", endings,
                    "bom", reply->bom ? json_true() : NULL, "replaced",
                    replaced ? json_true() : NULL);
}

static int show_bytes(struct call *call, const struct files_read_reply *reply, struct err *err)
{
    text_encode_base64(&call->text, reply->content);
    return call_set(call, err, "{s:s}", "encoding", "base64");
}

static int parse_arguments(const json_t *arguments, struct files_read *out_read, struct err *err)
{
    struct files_read read = {
        .raw = json_member_is(arguments, "encoding", "base64"),
        .whole_lines = !json_has(arguments, "offset"),
        .offset = (uint64_t)json_get_integer(arguments, "offset"),
        .skip_lines = (uint64_t)MAX(json_get_integer(arguments, "start_line") - 1, 0),
        .max_lines = (uint64_t)json_get_integer(arguments, "max_lines"),
        .max_bytes = (uint32_t)json_get_integer(arguments, "max_bytes"),
    };
    if (read.offset > 0 && read.skip_lines > 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Give start_line or offset (which counts bytes), not both.");
    if (read.raw && (read.skip_lines > 0 || read.max_lines > 0))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "With encoding \"base64\", use offset and max_bytes, not start_line or "
                       "max_lines.");
    *out_read = read;
    return 0;
}

int tool_file_read(struct call *call, struct err *err)
{
    struct files_request request = {.operation = FILES_READ};
    OWNED_BUF bytes = {0};
    struct files_reply reply;
    if (parse_arguments(call->arguments, &request.read, err) < 0 ||
        tool_files_run(call, &request, span_of("", 0), &bytes, &reply, err) < 0)
        return -1;

    OWNED_BUF note = {0};
    const struct files_read_reply *read = &reply.read;
    if (read->kind == FILES_CONTENT_PICTURE) {
        if (show_picture(call, read, &note, err) < 0)
            return -1;
    } else if ((request.read.raw ? show_bytes(call, read, err)
                                 : show_text(call, read, &note, err)) < 0 ||
               describe_place(call, &request.read, read, &note, err) < 0) {
        return -1;
    }

    /* So far the text is the content alone. */
    if (call_set(call, err, "{s:O,s:s%,s:I,s:b}", "path", json_object_get(call->arguments, "path"),
                 "content", buf_string(&call->text), call->text.length, "size",
                 (json_int_t)read->size, "truncated", read->truncated) < 0)
        return -1;
    return tool_files_add_note(call, &note, err);
}
