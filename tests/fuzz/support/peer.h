/* For parsers that read from a socket, on a fiber. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/loop/fiber.h"

/*
 * A socket whose peer has sent `said`, or as much of it as fits, and no more will come. It takes
 * what it is sent up to a buffer's size, until the end of peer_run().
 */
int peer_saying(struct span said);

/* Runs `function` on a fiber to its end, and then lets the loop free what was closed. */
void peer_run(fiber_main *function, void *context);
