/* A listening socket on the loop of events.h. */
#pragma once

#include "runtime/pid1/events.h"

struct listener {
    struct watch watch;
    struct timer pause;
    void (*on_accepted)(int fd);
};

/* Takes `listen_fd`. `on_accepted` takes each connection, which doesn't block. Sets errno. */
int listener_start(struct listener *listener, int listen_fd, void (*on_accepted)(int fd));
