/* What a front has behind its edge's door, in place of a daemon. */
#pragma once

#include "runtime/base/err.h"

/* Takes the daemon's end of the door. The cluster's key must be loaded. It works from the loop. */
int router_start(int door_fd, struct err *err);
