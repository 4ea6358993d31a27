/* The actions of `paddock policy`. policy.c has their table. */
#pragma once

#include "integrations/cli/daemon.h"
#include "runtime/config/config.h"
#include "runtime/network/rules.h"

/* What an action works on. Each returns the exit code, or -1. */
struct policy_task {
    struct daemon daemon;
    struct config config;
    json_t *problems; /* of the other files: see followed_reload() */
    json_t *left_out; /* as config_load_usable() fills it, for the actions that change */
    const char *name; /* of the policy: --policy, or the config's default */
    const char *const *operands;
    const struct arguments *arguments; /* for --image and --docker */
};

/* policy_edit.c. These run under the lock. They change a file, and `config` to match. */
int policy_allow(struct policy_task *task, struct err *err);
int policy_remove(struct policy_task *task, struct err *err);
int policy_grant(struct policy_task *task, struct err *err);
int policy_revoke(struct policy_task *task, struct err *err);

/* policy_query.c */
int policy_show(struct policy_task *task, struct err *err);
int policy_check_host(struct policy_task *task, struct err *err);

/* The policy as it was checked, or NULL with an error that lists those that exist. */
json_t *policy_task_document(const struct policy_task *task, struct err *err);

/* The first of `rules` that overlaps `other`, or NULL. A deny rule without ports has them all. */
const char *policy_find_overlap(const json_t *rules, bool is_deny, const struct rule *other);
