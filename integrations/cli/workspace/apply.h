/* Applying: a sandbox's changes go to the user's folder. */
#pragma once

#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project.h"

/*
 * For the tool workspace_apply: pulls, applies what needs no insisting, and finishes the link.
 * `paths` is an array of files and folders, or NULL for all. The result has the tool's members, and
 * "text".
 */
int apply_for_tool(struct project *project, struct link *link, const json_t *paths,
                   json_t **out_result, struct err *err);
