/* What differs between a run and its replay. Findings go into the recorded run's actions. */
#pragma once

#include "integrations/cli/replay/run.h"

/* compare.c */

int compare_runs(struct run *recorded, const struct run *replayed, struct err *err);

/* Takes `difference` over. */
void action_differs(struct action *action, json_t *difference);
/* Adds excerpts from where two texts part. */
void action_differs_in_text(struct action *action, const char *what, struct span recorded,
                            struct span replayed);

static inline void action_doubt(struct action *action, const char *why)
{
    action->doubt = action->doubt ?: why;
}

/* How the trace says that its command ended by itself or by a call; or NULL. */
const json_t *run_end_of(const struct run *run, const char *process);
bool end_has_digests(const json_t *end);

/* compare_files.c */

int compare_files(struct run *recorded, const struct run *replayed, struct err *err);
