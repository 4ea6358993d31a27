/* A sandbox's trace: what was done in it, kept outside it and after its deletion. */
#pragma once

#include "runtime/history/history.h"

/* Takes `members`, an object. It never waits. */
void trace_add(struct sandbox *sandbox, uint64_t step, const char *kind, json_t *members);

/* In the background, adds what differs between two checkpoints. It may take the pins over. */
void trace_add_changes(struct sandbox *sandbox, uint64_t step, struct pin *before,
                       struct pin *after);

/* On a fiber: the highest step that the trace on the disk has; 0 if there is none. */
int trace_last_step(struct sandbox *sandbox, uint64_t *out_step, struct err *err);

/* On a fiber, once the sandboxes' records are loaded. */
int trace_start(struct runtime *runtime, struct err *err);
/* Frees `sandbox->trace`, with the sandbox. */
void trace_release(struct sandbox *sandbox);
