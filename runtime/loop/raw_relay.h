/*
 * Carries bytes between two sockets, unread. It works from the loop's callbacks, so no fiber has to
 * be woken for them, and it holds a pipe only while a receiver is behind.
 */
#pragma once

#include "runtime/loop/socket.h"

/* The members of both are raw_relay.c's own. */
struct flow {
    struct socket *from;
    struct socket *to;
    struct pipe *pipe;
    size_t piped_bytes;
    bool held;
    bool readable;
    bool blocked;
    bool ended;
    bool lost; /* `to` takes no more */
};

struct raw_relay {
    struct flow out;
    struct flow back;
    bool failed;
    struct fiber_queue finished;
};

/*
 * What the server says flows from now on. The client's bytes stay for the caller to read, until
 * raw_relay_finish(). If the relay fails meanwhile, it aborts `client`.
 */
void raw_relay_start(struct raw_relay *relay, struct socket *client, struct socket *server);

/* Gives the sockets back. Returns -1 if the relay has failed, or bytes are lost by that. */
int raw_relay_stop(struct raw_relay *relay);

/* On a fiber: runs both ways until they end, and stops. After -1, reset both sockets. */
int raw_relay_finish(struct raw_relay *relay);
