/* `paddock shutdown`, for other commands. */
#pragma once

#include "integrations/cli/daemon.h"

/* Stops the daemon and its sandboxes, and returns once the launcher is gone. None is no error. */
int shutdown_daemon(const struct daemon *daemon, struct err *err);
