/* The sockets that clients connect to. */
#pragma once

#include "runtime/config/site.h"

int listener_port(int fd, uint16_t *out_port, struct err *err);
/* Takes `fd`, which listens already, and serves it from now on. `site` must last. */
int listener_open(int fd, const struct site *site, struct err *err);
/* Each takes the clients that are in its queue, and closes. */
void listener_close_all(void);
