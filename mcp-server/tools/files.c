/* file_write and file_edit, and how all file tools run their jobs. */
#include "mcp-server/tools/files.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "mcp-server/tools/workspace.h"

/* Well inside the time that a call may take, so that a long scan still has its say. */
#define JOB_TIME_MS 30000

int tool_files_run(struct call *call, struct files_request *request, struct span content,
                   struct buf *out_bytes, struct files_reply *out_reply, struct err *err)
{
    const char *path = json_get_string(call->arguments, "path");
    request->path = path && path[0] != '\0' ? path : ".";
    request->time_ms = JOB_TIME_MS;

    OWNED_BUF encoded = {0};
    files_request_put(&encoded, request);
    if (encoded.failed)
        return err_no_memory(err);
    if (call_run_file_job(call, buf_span(&encoded), content, FILES_REPLY_MAX, out_bytes, err) < 0)
        return -1;
    return files_reply_get(buf_span(out_bytes), request->operation, out_reply, err);
}

int tool_files_add_note(struct call *call, const struct buf *note, struct err *err)
{
    struct buf *text = &call->text;
    if (note->length == 0)
        return 0;
    if (text->length > 0 && text->data[text->length - 1] != '\n')
        buf_append_byte(text, '\n');
    buf_printf(text, "[%s]", buf_string(note));
    return call_set(call, err, "{s:s}", "note", buf_string(note));
}

static int parse_mode(const char *text, uint32_t *out_mode, struct err *err)
{
    *out_mode = FILES_MODE_KEEP;
    if (!text || text[0] == '\0')
        return 0;

    const char *digits = text + (strncasecmp(text, "0o", 2) == 0 ? 2 : 0);
    unsigned long mode = strtoul(digits, NULL, 8);
    if (digits[0] == '\0' || digits[strspn(digits, "01234567")] != '\0' || mode > ALLPERMS)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "mode must be in octal, such as \"644\" or \"755\", not \"%s\".", text);
    *out_mode = (uint32_t)mode;
    return 0;
}

/* Adds what the results of a write and an edit share, and ends the text. */
static int report_change(struct call *call, const struct files_change_reply *change,
                         struct err *err)
{
    buf_append_byte(&call->text, '.');
    if (call_set(call, err, "{s:O,s:I}", "path", json_object_get(call->arguments, "path"), "size",
                 (json_int_t)change->size) < 0)
        return -1;
    if (change->charset == CHARSET_UTF8)
        return 0;

    const char *encoding = charset_name(change->charset);
    buf_printf(&call->text, " The text was written in the file's encoding, %s.", encoding);
    return call_set(call, err, "{s:s}", "encoding", encoding);
}

int tool_file_write(struct call *call, struct err *err)
{
    struct files_request request = {.operation = FILES_WRITE};
    request.write.append = json_get_bool(call->arguments, "append");
    request.write.text = !json_member_is(call->arguments, "encoding", "base64");
    if (parse_mode(json_get_string(call->arguments, "mode"), &request.write.mode, err) < 0 ||
        (!request.write.append &&
         call_check_unpulled(call, json_get_string(call->arguments, "path") ?: "", err) < 0))
        return -1;

    OWNED_BUF decoded = {0};
    struct span content = json_get_span(call->arguments, "content");
    if (!request.write.text) {
        if (text_decode_base64(&decoded, content) < 0)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "content is not valid base64. For plain text, leave "
                           "encoding out.");
        if (decoded.failed)
            return err_no_memory(err);
        content = buf_span(&decoded);
    }
    request.write.content_bytes = content.length;

    OWNED_BUF bytes = {0};
    struct files_reply reply;
    if (tool_files_run(call, &request, content, &bytes, &reply, err) < 0)
        return -1;

    const struct files_change_reply *change = &reply.change;
    char mode[8];
    snprintf(mode, sizeof(mode), "%04o", change->mode & ALLPERMS);
    buf_append_string(&call->text, change->created        ? "Created "
                                   : request.write.append ? "Appended to "
                                                          : "Replaced ");
    text_append_printable(&call->text, span_of_string(request.path));
    buf_printf(&call->text, ": now %" PRIu64 " byte%s, mode %s", change->size,
               tool_files_plural(change->size), mode);
    if (report_change(call, change, err) < 0)
        return -1;
    return call_set(call, err, "{s:s,s:b}", "mode", mode, "created", change->created);
}

int tool_file_edit(struct call *call, struct err *err)
{
    struct files_request request = {.operation = FILES_EDIT};
    request.edit.old_text = json_get_span(call->arguments, "old_text");
    request.edit.new_text = json_get_span(call->arguments, "new_text");
    request.edit.replace_all = json_get_bool(call->arguments, "replace_all");

    OWNED_BUF bytes = {0};
    struct files_reply reply;
    if (tool_files_run(call, &request, span_of("", 0), &bytes, &reply, err) < 0)
        return -1;

    const struct files_change_reply *change = &reply.change;
    buf_printf(&call->text, "Made %" PRIu64 " replacement%s in ", change->replacements,
               tool_files_plural(change->replacements));
    text_append_printable(&call->text, span_of_string(request.path));
    buf_printf(&call->text, ", %s line %" PRIu64 ": now %" PRIu64 " byte%s",
               change->replacements == 1 ? "at" : "the first at", change->first_line, change->size,
               tool_files_plural(change->size));
    if (report_change(call, change, err) < 0)
        return -1;
    return call_set(call, err, "{s:I,s:I}", "replacements", (json_int_t)change->replacements,
                    "line", (json_int_t)change->first_line);
}
