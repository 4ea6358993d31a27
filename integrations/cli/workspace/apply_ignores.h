/*
 * Git's rules are what keeps a .env from sandboxes. So a sandbox must not be able to change them,
 * and have the next pull bring it the file.
 */
#pragma once

#include "integrations/cli/workspace/apply_plan.h"

/* Holds each .gitignore whose change would stop ignoring something that the user has. */
int ignores_hold(struct plan *plan, struct project *project, struct link *link, struct err *err);
