/* What INIT_STATUS reports. */
#pragma once

#include "runtime/init/protocol.h"

/* The summaries point into the jobs, and last until the next turn of the loop. */
int status_read(bool with_lists, struct init_status *out_status, struct err *err);
