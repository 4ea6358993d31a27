/* What the gateway gives up before it hears anyone. */
#pragma once

#include "runtime/base/err.h"

/*
 * While the process has one thread. From then on it can run no program. Where the kernel has
 * Landlock, it can also write only to its working folder, and read only what the resolver needs.
 */
int confine(struct err *err);
