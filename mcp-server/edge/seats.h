/*
 * The cap on connections. Each has a seat, which is loose while the edge only waits for a client
 * that it owes nothing: for a head, for its next request, or for it to take a refusal. When all
 * seats are taken, a newcomer gets the one that has been loose for longest. Some always are.
 */
#pragma once

#include "runtime/loop/socket.h"

/* So many are always loose. Let the fibers run before as many newcomers have been seated. */
#define SEATS_SPARE 64

struct seat {
    struct socket *socket; /* borrowed. It is aborted if the seat is lost. */
    struct list link;      /* among the loose */
    bool is_lost;
};

/* Sets the limit on descriptors, and the cap by what that allows. */
void seats_open(void);
size_t seats_count(void);

/* It starts loose, and must not move until it is left. */
void seat_take(struct seat *seat, struct socket *socket);
void seat_leave(struct seat *seat);

/* Whether one more may be held. */
bool seats_have_room(void);

/* Both are safe to repeat, and accept NULL. */
void seat_hold(struct seat *seat);
void seat_loosen(struct seat *seat);
