/* Turns what the eBPF programs refused into denials. */
#pragma once

#include "runtime/base/err.h"

int egress_ring_open(int ring_fd, struct err *err);

/* Reports all that it holds now, without waiting for the loop. With no ring it does nothing. */
void egress_ring_drain(void);
