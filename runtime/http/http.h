/* HTTP/1 messages: read strictly, one step at a time, and written anew from what was parsed. */
#pragma once

#include <llhttp.h>

#include "runtime/base/wire.h"
#include "runtime/http/channel.h"

#define HTTP_HEAD_MAX (64 * KIB) /* with the trailers */

struct http_field {
    struct span name;
    struct span value;
};

struct http_head {
    const char *method; /* of a request */
    unsigned status;    /* of a response */
    unsigned minor_version;
    struct buf text;   /* the target, or the reason phrase */
    struct buf fields; /* for http_next_field() */
    bool is_chunked;
    bool has_length;
    uint64_t length;
    bool wants_close;   /* by its version and its Connection field */
    bool wants_upgrade; /* it has Upgrade, and Connection says so */
};

enum http_stage {
    HTTP_STAGE_HEAD,
    HTTP_STAGE_BODY,
    HTTP_STAGE_DONE,
};

/* Start with `{.channel = ..., .type = ...}`. It must not move after that. */
struct http_reader {
    struct channel *channel;
    llhttp_type_t type;
    size_t head_max_bytes; /* optional: less than HTTP_HEAD_MAX */
    struct http_head head;
    struct buf trailers; /* as `head.fields`, once the body has ended */
    enum http_stage stage;
    /* After a failure: what was wrong with the message, or NULL if the connection failed. */
    const char *fault;

    llhttp_t parser;
    struct buf input;
    size_t parsed; /* of `input` */
    struct buf name;
    struct buf value;
    size_t head_bytes;
    uint8_t *piece;
    size_t piece_length;
};

/* After a failure: whether it was the size of the head. */
bool http_head_is_too_large(const struct http_reader *reader);

/* Between messages, and with nothing left to parse, the reader stays usable. */
void http_reader_free(struct http_reader *reader);

/* Waits for the first byte of the next message. Returns 1, or 0 at the end, or -1. */
int http_await_message(struct http_reader *reader);
/* Starts the next message. Returns 1, or 0 if the connection ended before it, or -1. */
int http_read_head(struct http_reader *reader);
/*
 * Only for a message that has a body, and until `stage` is HTTP_STAGE_DONE. The piece may be empty,
 * and is valid until the next read.
 */
int http_read_body(struct http_reader *reader, struct span *out_piece);
/* After an upgrade: whatever comes. The piece is empty only at the end. */
int http_read_raw(struct http_reader *reader, struct span *out_piece);

/* Start with `wire_of(buf_span(&fields))`. */
bool http_next_field(struct wire *fields, struct http_field *out_field);
/* Returns how many fields have that name, and gives the last one's value if there is one. */
size_t http_find_field(const struct http_head *head, const char *name, struct span *out_value);

/* Takes what precedes the first `separator` off `rest`, or all of it, and trims its blanks. */
struct span http_next_item(struct span *rest, char separator);

/* These ignore case. */
bool http_is(struct span text, const char *word);
/* As http_is(), for a field's name, in which some servers read "_" and "." as "-". */
bool http_may_mean(struct span name, const char *word);
bool http_starts_with(struct span text, const char *prefix);

/* Whether a field is about framing or the connection, which the gateway states by itself. */
bool http_is_framing(struct span name);

void http_put_field(struct buf *out, struct http_field field);
/* Content-Length or Transfer-Encoding, and Connection, as `head` has them. Ends the head. */
void http_put_framing(struct buf *out, const struct http_head *head);
/* What goes before a chunk's data. CRLF goes after. */
void http_put_chunk_size(struct buf *out, size_t length);
/* Appends the trailers that may be passed on, without the empty line. */
void http_put_trailers(struct buf *out, const struct buf *trailers);
/* A whole response of the gateway's own, after which it closes the connection. */
void http_put_refusal(struct buf *out, llhttp_status_t status, const char *message);
