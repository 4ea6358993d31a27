/*
 * To git in a sandbox, the user's uncommitted work looks like the agent's own mess. A reset, a
 * stash or a clean there removes it, which then comes back as a change like any other.
 */
#pragma once

#include "integrations/cli/workspace/apply_plan.h"

/*
 * Sets `has_users_work` for the items that are taken. Unless it `forces`, one that takes such a
 * file back to what git has becomes a conflict. One that deletes it gets a remark.
 */
int uncommitted_judge(struct plan *plan, struct project *project, struct link *link, bool forces,
                      struct err *err);
