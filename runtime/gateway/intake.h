/* The gateway's sockets inside a sandbox: getting them from its init, and serving what comes. */
#pragma once

#include "runtime/gateway/tenant.h"

/* Fetches them in the background, unless it has them or is at it. */
int intake_open(struct tenant *tenant, struct err *err);
/* What comes from now on waits in the sandbox. A fetch that is under way comes to nothing. */
void intake_close(struct tenant *tenant);
