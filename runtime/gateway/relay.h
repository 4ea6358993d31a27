/*
 * Carries bytes between two sockets, unread. It works from the loop's callbacks, so no fiber has to
 * be woken for them, and it holds a pipe only while a receiver is behind.
 */
#pragma once

#include "runtime/loop/socket.h"

/* The members of both are relay.c's own. */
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

struct relay {
    struct flow out;
    struct flow back;
    bool failed;
    struct fiber_queue finished;
};

/*
 * What the server says flows from now on. The client's bytes stay for the caller to read, until
 * relay_finish(). If the relay fails meanwhile, it aborts `client`.
 */
void relay_start(struct relay *relay, struct socket *client, struct socket *server);

/* Gives the sockets back. Returns -1 if the relay has failed, or bytes are lost by that. */
int relay_stop(struct relay *relay);

/* On a fiber: runs both ways until they end, and stops. After -1, reset both sockets. */
int relay_finish(struct relay *relay);
