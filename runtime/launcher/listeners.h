/* The edge's TCP sockets, and which port they get. */
#pragma once

#include "runtime/network/address.h"

struct listeners_wanted {
    struct address address;
    uint16_t port; /* 0 for any */
    bool may_move; /* another port will do if that one is taken */
};

struct listeners {
    int fd;
    int twin_fd; /* on the other address that "localhost" stands for, or -1 */
    uint16_t port;
};

/*
 * Where it has to pick a port, it prefers the one that it picked last, so that links outlive a
 * restart. Call it only with the state folder's lock, or with -1 if there is no such folder.
 */
int listeners_open(const struct listeners_wanted *wanted, int state_fd,
                   struct listeners *out_listeners, struct err *err);
