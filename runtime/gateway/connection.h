/* The life of a TCP connection from a sandbox. Each has a fiber, and a refusal is a reset. */
#pragma once

#include "runtime/gateway/tenant.h"

/* Once: takes all the descriptors that the process may have, and sets the caps by them. */
int connection_open(struct err *err);

/* Takes one that waits on the listener. Returns -1 with errno set if it got none. */
int connection_accept(struct tenant *tenant, int listen_fd);

/* No more bytes pass from now on. The sockets are reset once the caller waits. */
void connection_end_all(struct tenant *tenant);
void connection_end_disallowed(struct tenant *tenant);
