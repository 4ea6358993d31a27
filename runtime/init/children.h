/* What PID 1 owes its namespace: reaping every child, and ending them all when asked. */
#pragma once

#include "runtime/init/protocol.h"

/* Blocks every signal, and leaves each with its default action for jobs to inherit. */
int children_watch(struct err *err);

void children_end_all(const struct init_end_all *end_all);

/* Whether that is still under way. It takes the next step, so ask after each turn of the loop. */
bool children_are_ending(void);
