/*
 * The cap on connections. Each has a seat, which is loose while the edge only waits for a client
 * that it owes nothing: for a head, for its next request, or for it to take a refusal. When all
 * seats are taken, a newcomer gets the one that has been loose for longest. Some always are.
 * A held seat counts against its owner's share, from when that is known until it is loose again.
 */
#pragma once

#include "mcp-server/rpc/budget.h"
#include "runtime/loop/socket.h"

/* So many are always loose. Let the fibers run before as many newcomers have been seated. */
#define SEATS_SPARE 64

struct seat {
    struct socket *socket; /* borrowed. It is aborted if the seat is lost. */
    struct list link;      /* among the loose */
    bool is_lost;
    struct claim of_owner;
    struct claim of_links;
};

/* Sets the limit on descriptors, and the cap by what that allows. */
void seats_open(bool is_runner);
size_t seats_count(void);

/* It starts loose, and must not move until it is left. */
void seat_take(struct seat *seat, struct socket *socket);
void seat_leave(struct seat *seat);

/* How many more may be held. */
size_t seats_free(void);

/* For a held seat. A link's counts for its owner. ERR_LIMIT if the share is used up. */
int seat_assign(struct seat *seat, struct account *account, bool is_link, struct err *err);

/* Both are safe to repeat, and accept NULL. */
void seat_hold(struct seat *seat);
void seat_loosen(struct seat *seat);
