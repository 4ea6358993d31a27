/* Applying: a sandbox's changes go to the user's folder. */
#pragma once

#include "integrations/cli/workspace/apply_plan.h"

/*
 * Pulls, applies, and finishes the link. `out_plan` then says what became of each change. A file
 * that can't be written fails by itself, and the others go on.
 */
int apply_run(struct project *project, struct link *link, const struct plan_options *options,
              struct plan *out_plan, struct err *err);

/*
 * For the tool workspace_apply: pulls, applies what needs no insisting, and finishes the link.
 * `paths` is an array of files and folders, or NULL for all. The result has the tool's members, and
 * "text".
 */
int apply_for_tool(struct project *project, struct link *link, const json_t *paths,
                   json_t **out_result, struct err *err);

/*
 * Restores what the last apply replaced. Files that were edited since are conflicts in `out_plan`.
 * `sandbox` is NULL, or names the one that the apply must have come from. If that exists but can't
 * be told, `out_warning` gets a sentence.
 */
int apply_undo(struct project *project, const struct link_target *target, const char *sandbox,
               struct plan *out_plan, struct buf *out_warning, struct err *err);
