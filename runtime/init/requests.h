/* All that the daemon may ask of init. */
#pragma once

#include "runtime/init/protocol.h"

/* Answers it now, or leaves it waiting. */
void requests_handle(const struct init_frame *frame);
