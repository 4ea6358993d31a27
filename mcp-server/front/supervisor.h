/* The first process of a front: see start.h. */
#pragma once

#include "runtime/launcher/listeners.h"

/* Returns 0 once a signal has asked it to leave, and its children are gone. */
int supervisor_run(const struct listeners_wanted *wanted, struct err *err);
