/*
 * The daemon's connection to one instance's init, over which any number of fibers make requests.
 * Whoever is in the midst of a job holds the link, and not just the sandbox: that may have another
 * instance by the next step, where the job's number means something else.
 */
#pragma once

#include "runtime/init/protocol.h"

struct init_link;

/* Called from the loop, once, if init goes away or breaks the protocol. */
typedef void init_link_lost(void *context);

/* Takes `fd`, also on failure. */
int init_link_new(int fd, struct init_link **out_link, struct err *err);
void init_link_on_lost(struct init_link *link, init_link_lost *callback, void *context);

struct init_link *init_link_hold(struct init_link *link);
/* Accepts a NULL link. */
void init_link_release(struct init_link **link);

/* Fails the requests that are open, and all later ones. Releases the link. */
void init_link_close(struct init_link **link);
bool init_link_is_open(const struct init_link *link);

/* These three accept a NULL link. */
/* While its VM stands still, no request is late. */
void init_link_excuse(struct init_link *link, bool is_still);
/* Says that its jobs will outlast its closing, since their memory is saved. */
void init_link_park(struct init_link *link);
bool init_link_is_parked(const struct init_link *link);

/*
 * On a fiber. `wait_ms` is how long the request asks init to wait. If it is not 0, cancelling the
 * fiber withdraws the request. `out_reply` is optional, and untrusted.
 */
int init_link_call(struct init_link *link, enum init_type type, const struct buf *payload,
                   uint32_t wait_ms, struct buf *out_reply, struct err *err);

/* The same, for a request that is answered with a descriptor. That is untrusted too. */
int init_link_fetch(struct init_link *link, enum init_type type, const struct buf *payload,
                    int *out_fd, struct err *err);

/* For a request of one number whose answer doesn't matter. */
void init_link_tell(struct init_link *link, enum init_type type, uint32_t number);

/* The error for a reply that can't be parsed. */
int init_link_garbled(struct err *err);
