/* What other commands ask the gateway about secrets. */
#pragma once

#include "integrations/cli/daemon.h"

/* A new array of the secrets, or NULL if the gateway can't be asked. Starts no daemon. */
json_t *secret_list_if_reachable(const struct daemon *daemon);
