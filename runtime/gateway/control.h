/* The daemon's socket: see protocol.h. */
#pragma once

#include "runtime/base/err.h"

/* Takes `listen_fd`. */
int control_open(int listen_fd, struct err *err);

/* Sends the "secrets" event. */
void control_announce_secrets(void);
