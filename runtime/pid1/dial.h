/* Connects to a server in the sandbox, whichever of its addresses that listens on. */
#pragma once

#include "runtime/base/err.h"

/* It never waits: the socket may still be connecting. ERR_NOT_FOUND if nothing listens there. */
int dial_port(uint16_t port, int *out_fd, struct err *err);
