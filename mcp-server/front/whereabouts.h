/* Which runner has a sandbox. What is remembered is only a guess, which the runner checks. */
#pragma once

#include "mcp-server/front/runners.h"

/* `name` is an id or a name. With a NULL runner, it is forgotten. */
void whereabouts_note(const char *owner, const char *name, const struct runner *runner);
/* Borrowed, or NULL. */
struct runner *whereabouts_recall(const char *owner, const char *name);

/*
 * On a fiber: asks all runners. Returns 1 with a reference to the one that has it. Otherwise it
 * returns 0, and with `wants_trace` gives one that has the trace of a deleted one, if any has.
 * `out_unheard` is optional: then it gets the name of a runner that gave no answer, if there is
 * one.
 */
int whereabouts_find(const char *owner, const char *name, bool wants_trace,
                     struct runner **out_runner, json_t **out_unheard, struct err *err);

/* On a fiber: a new {"names", "count"} of the owner's sandboxes on all runners, or NULL. */
json_t *whereabouts_list(const char *owner);
