/*
 * llhttp is paused after each head and each message, and starts afresh for the next. So it decides
 * only what is well-formed: whether there is a body, an upgrade or another message is decided here
 * and by the callers, who know both directions.
 */
#include "runtime/http/http.h"

#include <ctype.h>
#include <inttypes.h>

#define READ_BYTES (64 * KIB)
#define FIELD_COST_BYTES 8 /* so that the cap on a head also limits the number of its fields */

bool http_starts_with(struct span text, const char *prefix)
{
    return text.length >= strlen(prefix) &&
           strncasecmp((const char *)text.data, prefix, strlen(prefix)) == 0;
}

bool http_is(struct span text, const char *word)
{
    return text.length == strlen(word) && http_starts_with(text, word);
}

bool http_may_mean(struct span name, const char *word)
{
    if (name.length != strlen(word))
        return false;
    for (size_t i = 0; i < name.length; i++) {
        int byte = name.data[i] == '_' || name.data[i] == '.' ? '-' : name.data[i];
        if (tolower(byte) != tolower((uint8_t)word[i]))
            return false;
    }
    return true;
}

static int reject(struct http_reader *reader, const char *fault)
{
    if (!reader->fault)
        reader->fault = fault;
    return -1;
}

bool http_head_is_too_large(const struct http_reader *reader)
{
    return reader->head_bytes > (reader->head_max_bytes ?: HTTP_HEAD_MAX);
}

static int gather(struct http_reader *reader, struct buf *out, const char *at, size_t length)
{
    reader->head_bytes += length;
    if (http_head_is_too_large(reader))
        return reject(reader, "The head is too large");
    for (size_t i = 0; i < length; i++)
        if (at[i] == '\r' || at[i] == '\n' || at[i] == '\0')
            return reject(reader, "A stray line break or NUL");
    buf_append(out, at, length);
    return out->failed ? -1 : 0;
}

static int on_text(llhttp_t *parser, const char *at, size_t length)
{
    struct http_reader *reader = parser->data;
    return gather(reader, &reader->head.text, at, length);
}

static int on_name(llhttp_t *parser, const char *at, size_t length)
{
    struct http_reader *reader = parser->data;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((uint8_t)at[i]) && !strchr("!#$%&'*+-.^_`|~", at[i]))
            return reject(reader, "Invalid header name");
    return gather(reader, &reader->name, at, length);
}

static int on_value(llhttp_t *parser, const char *at, size_t length)
{
    struct http_reader *reader = parser->data;
    return gather(reader, &reader->value, at, length);
}

static int on_field(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    if (reader->name.length == 0)
        return reject(reader, "Empty header name");
    struct span value = buf_span(&reader->value);
    while (value.length > 0 && isblank(value.data[value.length - 1]))
        value.length--;

    struct buf *out = reader->stage == HTTP_STAGE_HEAD ? &reader->head.fields : &reader->trailers;
    wire_put_bytes(out, buf_span(&reader->name));
    wire_put_bytes(out, value);
    buf_truncate(&reader->name, 0);
    buf_truncate(&reader->value, 0);
    reader->head_bytes += FIELD_COST_BYTES;
    return out->failed ? -1 : 0;
}

static int on_head(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    struct http_head *head = &reader->head;
    if (parser->http_major != 1)
        return reject(reader, "Only HTTP/1 is spoken here");

    head->method = reader->type == HTTP_REQUEST ? llhttp_method_name(parser->method) : NULL;
    head->status = parser->status_code;
    head->minor_version = parser->http_minor;
    head->is_chunked = parser->flags & F_CHUNKED;
    head->has_length = parser->flags & F_CONTENT_LENGTH;
    head->length = head->has_length ? parser->content_length : 0;
    head->wants_upgrade = (parser->flags & F_UPGRADE) && (parser->flags & F_CONNECTION_UPGRADE);
    head->wants_close = (parser->flags & F_CONNECTION_CLOSE) ||
                        (head->minor_version == 0 && !(parser->flags & F_CONNECTION_KEEP_ALIVE));

    struct span coding = span_of_string("");
    size_t codings = http_find_field(head, "transfer-encoding", &coding);
    if ((codings > 0 || head->is_chunked) &&
        !(codings == 1 && http_is(coding, "chunked") && head->is_chunked && !head->has_length &&
          head->minor_version > 0))
        return reject(reader, "Transfer-Encoding may only be chunked, in HTTP/1.1, with no length");

    reader->stage = HTTP_STAGE_BODY;
    return HPE_PAUSED;
}

/* Chunks that arrived together are moved up to each other, over the framing between them. */
static int on_body(llhttp_t *parser, const char *at, size_t length)
{
    struct http_reader *reader = parser->data;
    if (reader->piece_length == 0)
        reader->piece = (uint8_t *)at;
    else
        memmove(reader->piece + reader->piece_length, at, length);
    reader->piece_length += length;
    return 0;
}

static int on_end(llhttp_t *parser)
{
    struct http_reader *reader = parser->data;
    reader->stage = HTTP_STAGE_DONE;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_url = on_text,
    .on_status = on_text,
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_header_value_complete = on_field,
    .on_headers_complete = on_head,
    .on_body = on_body,
    .on_message_complete = on_end,
};

/* Makes sure that there is input to parse. Returns 1, or 0 at the end, or -1. */
static int fill(struct http_reader *reader)
{
    if (reader->parsed < reader->input.length)
        return 1;
    buf_truncate(&reader->input, 0);
    reader->parsed = 0;
    uint8_t *room = buf_reserve(&reader->input, READ_BYTES);
    ssize_t length = room ? channel_read(reader->channel, room, READ_BYTES) : -1;
    if (length <= 0)
        return (int)length;
    buf_commit(&reader->input, (size_t)length);
    return 1;
}

static int parse(struct http_reader *reader)
{
    const char *input = buf_string(&reader->input);
    llhttp_errno_t result = llhttp_execute(&reader->parser, input + reader->parsed,
                                           reader->input.length - reader->parsed);
    if (result == HPE_OK) {
        reader->parsed = reader->input.length;
    } else if (result == HPE_PAUSED) {
        reader->parsed = (size_t)(llhttp_get_error_pos(&reader->parser) - input);
        llhttp_resume(&reader->parser);
    } else {
        return reject(reader, llhttp_get_error_reason(&reader->parser));
    }
    return 0;
}

int http_await_message(struct http_reader *reader)
{
    return fill(reader);
}

int http_read_head(struct http_reader *reader)
{
    llhttp_init(&reader->parser, reader->type, &callbacks);
    reader->parser.data = reader;
    reader->stage = HTTP_STAGE_HEAD;
    reader->head_bytes = 0;
    buf_truncate(&reader->head.text, 0);
    buf_truncate(&reader->head.fields, 0);
    buf_truncate(&reader->trailers, 0);

    while (reader->stage == HTTP_STAGE_HEAD) {
        int filled = fill(reader);
        if (filled == 0 && reader->head_bytes > 0)
            return reject(reader, "The head is cut short");
        if (filled <= 0)
            return filled;
        if (parse(reader) < 0)
            return -1;
    }
    return 1;
}

int http_read_body(struct http_reader *reader, struct span *out_piece)
{
    reader->piece_length = 0;
    int filled = fill(reader);
    if (filled < 0 || (filled > 0 && parse(reader) < 0))
        return -1;
    if (filled == 0) {
        if (reader->head.is_chunked || reader->head.has_length)
            return reject(reader, "The body is cut short");
        reader->stage = HTTP_STAGE_DONE;
    }
    *out_piece =
        reader->piece_length > 0 ? span_of(reader->piece, reader->piece_length) : span_of("", 0);
    return 0;
}

int http_read_raw(struct http_reader *reader, struct span *out_piece)
{
    if (fill(reader) < 0)
        return -1;
    *out_piece = span_slice(buf_span(&reader->input), reader->parsed, SIZE_MAX);
    reader->parsed = reader->input.length;
    return 0;
}

void http_reader_free(struct http_reader *reader)
{
    buf_free(&reader->head.text);
    buf_free(&reader->head.fields);
    buf_free(&reader->trailers);
    buf_free(&reader->input);
    buf_free(&reader->name);
    buf_free(&reader->value);
    reader->parsed = 0;
}

bool http_next_field(struct wire *fields, struct http_field *out_field)
{
    out_field->name = wire_get_bytes(fields);
    out_field->value = wire_get_bytes(fields);
    return wire_ok(fields);
}

size_t http_find_field(const struct http_head *head, const char *name, struct span *out_value)
{
    size_t count = 0;
    struct wire fields = wire_of(buf_span(&head->fields));
    for (struct http_field field; http_next_field(&fields, &field);)
        if (http_is(field.name, name)) {
            *out_value = field.value;
            count++;
        }
    return count;
}

struct span http_next_item(struct span *rest, char separator)
{
    struct span item = span_split(rest, separator);
    while (item.length > 0 && isblank(item.data[item.length - 1]))
        item.length--;
    while (item.length > 0 && isblank(item.data[0]))
        item = span_slice(item, 1, SIZE_MAX);
    return item;
}

bool http_is_framing(struct span name)
{
    return http_may_mean(name, "content-length") || http_may_mean(name, "transfer-encoding") ||
           http_may_mean(name, "connection") || http_may_mean(name, "proxy-connection");
}

void http_put_field(struct buf *out, struct http_field field)
{
    buf_append_span(out, field.name);
    buf_append_string(out, ": ");
    buf_append_span(out, field.value);
    buf_append_string(out, "\r\n");
}

void http_put_framing(struct buf *out, const struct http_head *head)
{
    if (head->is_chunked)
        buf_append_string(out, "Transfer-Encoding: chunked\r\n");
    else if (head->has_length)
        buf_printf(out, "Content-Length: %" PRIu64 "\r\n", head->length);

    if (head->wants_upgrade)
        buf_append_string(out, "Connection: Upgrade\r\n");
    else if (head->wants_close)
        buf_append_string(out, "Connection: close\r\n");
    else if (head->minor_version == 0)
        buf_append_string(out, "Connection: keep-alive\r\n");
    buf_append_string(out, "\r\n");
}

void http_put_chunk_size(struct buf *out, size_t length)
{
    buf_printf(out, "%zx\r\n", length);
}

void http_put_trailers(struct buf *out, const struct buf *trailers)
{
    struct wire fields = wire_of(buf_span(trailers));
    for (struct http_field field; http_next_field(&fields, &field);)
        if (!http_is_framing(field.name) && !http_is(field.name, "host"))
            http_put_field(out, field);
}

void http_put_refusal(struct buf *out, llhttp_status_t status, const char *message)
{
    const char *reason = status == HTTP_STATUS_FORBIDDEN             ? "Forbidden"
                         : status == HTTP_STATUS_MISDIRECTED_REQUEST ? "Misdirected Request"
                         : status == HTTP_STATUS_BAD_GATEWAY         ? "Bad Gateway"
                                                                     : "Bad Request";
    buf_printf(out,
               "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\n"
               "Content-Length: %zu\r\nConnection: close\r\n\r\nPaddock: %s\n",
               (int)status, reason, strlen("Paddock: \n") + strlen(message), message);
}
