/*
 * What a client of the stream "mcp" has sent. Each message is kept, with a ticket, until the daemon
 * has dealt with it. After a lost connection all are sent again, and by their tickets none takes
 * effect twice. Nothing here waits or connects.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/base/id.h"
#include "runtime/base/list.h"

/* A message that brings the daemon down must not do so for ever. */
#define OUTBOX_LOSSES_MAX 5

struct outbox_message {
    struct list link;
    struct request_id ticket;
    unsigned losses; /* of connections that it was on */
    bool is_answer;
    size_t length;
    char line[]; /* the ticket or an answer's mark, a space, the text and a newline */
};

struct outbox {
    struct list sent;   /* oldest first */
    struct list unsent; /* and those that follow them */
    size_t written;     /* of the first unsent one */
    size_t held_bytes;  /* in both lists */
};

void outbox_init(struct outbox *outbox);
void outbox_free(struct outbox *outbox);

/* What outbox_add() adds to `held_bytes`. */
size_t outbox_size_of(struct span text);
/* Copies any bytes as one message. `ticket` is NULL for a new one. */
int outbox_add(struct outbox *outbox, struct span text, const struct request_id *ticket,
               struct err *err);
/* The same for the answer to an ask. It is kept only until it is sent, or its connection lost. */
int outbox_add_answer(struct outbox *outbox, struct span text, struct err *err);

struct span outbox_text_of(const struct outbox_message *message);
void outbox_forget(struct outbox *outbox, struct outbox_message *message);

/* Sends until the socket is full. On an error it shuts that down, so that its reader finds out. */
void outbox_transmit(struct outbox *outbox, int fd);

/* After a lost connection: all are unsent again, in their order, with their losses counted. */
void outbox_rewind(struct outbox *outbox);

enum outbox_news {
    OUTBOX_NOTHING,
    OUTBOX_REPLY,  /* once for each message, which is then forgotten. Its text may be empty. */
    OUTBOX_NOTICE, /* JSON-RPC that answers no ticket */
    OUTBOX_STATE,  /* the session's, for the next hello */
    OUTBOX_ASK,
};

/* Takes a line of the daemon's, without its newline. `out_ticket` is set for a reply. */
enum outbox_news outbox_take_line(struct outbox *outbox, struct span line, struct span *out_text,
                                  struct request_id *out_ticket);
