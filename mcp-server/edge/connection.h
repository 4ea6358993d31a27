/* A client's connection: its requests, one after another, and its end. */
#pragma once

#include "runtime/config/site.h"

/* Takes `fd`, also on failure, and serves it on a fiber. */
int connection_start(int fd, const struct address *peer, const struct site *site, struct err *err);
