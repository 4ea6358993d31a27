/*
 * A sandbox's .git/config was written anew, without the user's credentials and most else. So it
 * never replaces theirs: the settings that were made in the sandbox are added at the end.
 */
#pragma once

#include "integrations/cli/workspace/apply_plan.h"

#define GIT_CONFIG_PATH ".git/config"

/* Sets the item's versions and content, or refuses it. */
int git_config_plan(struct plan_item *item, struct project *project, struct link *link,
                    struct err *err);
