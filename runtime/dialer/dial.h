/* Connects to the first of several addresses that answers. */
#pragma once

#include "runtime/dialer/resolve.h"
#include "runtime/loop/socket.h"

/* On a fiber, whose cancellation ends the wait. `out_address` is the one that it reached. */
int dial(const struct address_list *addresses, uint16_t port, int64_t deadline_ms,
         struct socket **out_socket, struct address *out_address, struct err *err);
