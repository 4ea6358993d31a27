/* What the gateway needs to know of the host: whom it trusts, and its proxy. */
#pragma once

#include "runtime/config/config.h"

/*
 * Makes the file that GATEWAY_FD_CONFIG describes, from the config and our environment. It stays
 * open across exec. The proxy's variables are then unset, since they may hold a password.
 */
int gateway_config_export(const struct config *config, int *out_fd, struct err *err);
