/* One request of a client's, on its way through one runner's session. */
#pragma once

#include "mcp-server/front/errand.h"
#include "mcp-server/rpc/mcp_lines.h"

/* The client's side of all its exchanges. */
struct audience {
    struct client *client;
    struct mcp_lines *lines; /* NULL once it is gone */
    bool answers_asks;       /* it may still send something */
    struct list exchanges;
    uint64_t last_serial;
};

struct exchange {
    struct errand errand;
    struct audience *audience;
    json_t *id; /* the request's */
    struct request_id ticket;
    struct span text; /* the request */
    bool is_cancelled;

    /* What came back. */
    struct buf reply; /* empty if it was cancelled */
    json_t *note;

    /* The rest is exchange.c's own, and starts zeroed. */
    struct list link;
    uint64_t serial;
    struct line *line; /* once the request is on its way */
    json_t *open_ask;
    struct buf aside; /* lines for the runner, which a fiber of their own sends */
    bool is_sending_aside;
    struct fiber_queue aside_sent;
};

/* From then on the client can reach it. Set the errand's aim before it runs. */
void exchange_open(struct exchange *exchange);
/* On a fiber. */
int exchange_run(struct exchange *exchange, struct err *err);
void exchange_close(struct exchange *exchange);

/* What the client says meanwhile. These don't wait. */
void audience_cancel(struct audience *audience, const json_t *id);
void audience_answer_ask(struct audience *audience, struct span json);
void audience_end_asks(struct audience *audience);
