/*
 * One HTTP request, as its handler sees it.
 *
 * Each connection has a fiber, which serves its requests one after another. A handler gets a
 * request whose head is well-formed and whose Host and Origin have been checked. It answers exactly
 * once. If it leaves some of the body unread, or the answer unfinished, the connection is closed
 * afterwards.
 *
 * No read or write here waits for ever: a client that stalls makes it fail. That holds for
 * `channel` too, whose stall limits are set for each request. A handler that takes the connection
 * over sets `channel->read_stall_ms` to 0, so as to wait for as long as the client is quiet.
 */
#pragma once

#include "mcp-server/edge/door.h"
#include "mcp-server/rpc/budget.h"
#include "runtime/config/site.h"
#include "runtime/http/http.h"

#define REQUEST_STALL_MS 60000

struct request {
    const struct site *site;
    struct channel *channel;      /* the client */
    struct http_reader *reader;   /* on that */
    const struct http_head *head; /* the reader's */
    struct address peer;
    struct site_origin origin; /* that the client asked for: Host, and the scheme that it sees */
    struct span path;          /* as it came. It starts with "/". */
    struct span query;         /* without the "?" */

    /* Whole lines, each with its CRLF, for the head of whichever answer is sent below. */
    struct buf reply_fields;
    bool may_be_stored; /* it is the same for all, and a cache that revalidates may keep it */
    /* A handler that writes to `channel` by itself sets these two. */
    unsigned status; /* 0 until it is answered */
    bool must_close;
    /* Its owner's, once request_admit() has passed it. Then it isn't dropped to make room. */
    struct account *account;

    /* The rest is the server's own. */
    struct seat *seat;
    const char *route;
    struct claim body_claim;
    bool has_begun_body;
    bool is_streaming;     /* between request_begin() and request_end() */
    uint64_t unsent_bytes; /* of that answer, or REQUEST_LENGTH_UNKNOWN */
};

/* The server calls it, after the handler. */
void request_free(struct request *request);

typedef void request_handler(struct request *request);

bool request_is(const struct request *request, const char *method);
/* The value of a field that is there exactly once. Otherwise its `data` is NULL. */
struct span request_field(const struct request *request, const char *name);
/* Whether any such field has `item` in its list, whatever its case and its ";" parameters. */
bool request_lists(const struct request *request, const char *name, const char *item);
/* Appends a parameter of the query, decoded. Returns whether it is there. */
bool request_parameter(const struct request *request, const char *name, struct buf *out_value);

/* The body. The first read says "100 Continue", if the client waits for that. */

bool request_has_more_body(const struct request *request);
/* The piece may be empty, and holds until the next read. After -1, see `reader->fault`. */
int request_read_piece(struct request *request, struct span *out_piece);
/* Asked now and then while a body arrives. If it fails, it has answered. */
typedef int request_check(struct request *request, void *context);
/*
 * Appends all of it. On failure it has answered: 413 (unread, if the length says so), 400, 408, or
 * 503 if its owner's requests, or all, hold too much. That room is given back when the handler
 * returns. `check` may be NULL.
 */
int request_read_body(struct request *request, size_t max_bytes, request_check *check,
                      void *context, struct buf *out_body);

/* reply.c */

/* Answers. They say no-store and nosniff, and a HEAD gets no body. `type` is NULL without one. */

void request_reply(struct request *request, unsigned status, const char *type, struct span body);
/* A NULL value is taken for a lack of memory. */
void request_reply_json(struct request *request, unsigned status, const json_t *value);
/* {"error": {"code", "message", "retry_after_seconds"?}}, or that as a page for a browser. */
void request_refuse(struct request *request, unsigned status, const struct err *err);
/* The same, with the status that suits the code. */
void request_fail(struct request *request, const struct err *err);
unsigned request_status_for(enum err_code code);
/* 405. `allowed` is such as "GET, HEAD". */
void request_refuse_method(struct request *request, const char *allowed);
/* Fails unless it is a GET or a HEAD, and has then answered. */
int request_check_reads(struct request *request);

/* An answer in pieces, each of which is sent at once. */
#define REQUEST_LENGTH_UNKNOWN UINT64_MAX
int request_begin(struct request *request, unsigned status, const char *type, uint64_t length);
int request_write(struct request *request, struct span piece);
int request_end(struct request *request);

/*
 * While a handler waits for something else, and has read the whole body: aborts `other` if the
 * client hangs up. With NULL it stops watching, which it must before `other` is closed.
 */
void request_abort_on_hangup(struct request *request, struct socket *other);
bool request_has_hung_up(const struct request *request);

/* auth.c */

/*
 * Appends the owner's token: from Authorization, as Bearer or in either half of Basic, or from a
 * websocket's subprotocols. Returns whether there is one.
 */
bool request_token(const struct request *request, struct buf *out_token);
/*
 * For one that has shown a good token or link, of that owner. NULL is taken for a lack of memory.
 * On failure it has answered: 503, if the owner has its share of the seats.
 */
int request_admit(struct request *request, struct account *account, bool is_link);
/* door_open() with that token, and request_admit(). On failure it has answered: 401, or as
 * request_fail(). */
int request_open_door(struct request *request, json_t *hello, struct door *door);
