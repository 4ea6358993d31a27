/* What an owner has, and what its quota allows. */
#include <inttypes.h>

#include "runtime/catalog/catalog.h"

uint64_t sandbox_count_running(const struct runtime *runtime)
{
    uint64_t running = 0;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        running += sandbox_is_running(sandbox);
    return running;
}

struct sandbox_holdings sandbox_count_holdings(struct runtime *runtime, const char *owner)
{
    struct sandbox_holdings held = {.entries = catalog_count(runtime, owner)};
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link) {
        if (strcmp(sandbox->owner, owner) == 0) {
            held.sandboxes++;
            held.running += sandbox_is_running(sandbox);
        }
    }
    return held;
}

int sandbox_check_holdings(const struct sandbox_holdings *held, const struct policy *policy,
                           uint64_t more_stored, uint64_t more_running, struct err *err)
{
    if (more_stored > 0 && held->sandboxes + held->entries + more_stored > policy->quota_stored)
        return err_set(err, ERR_LIMIT,
                       "You have %" PRIu64 " sandboxes and %" PRIu64 " snapshots or volumes, this "
                       "would add %" PRIu64 ", and policy \"%s\" allows %" PRIu64 " in all "
                       "(quota.stored). Delete some with sandbox_delete or catalog_delete.",
                       held->sandboxes, held->entries, more_stored, policy->name,
                       policy->quota_stored);
    if (more_running > 0 && held->running + more_running > policy->quota_running)
        return err_set(err, ERR_LIMIT,
                       "You have %" PRIu64 " sandboxes running, this would add %" PRIu64
                       ", and policy \"%s\" allows %" PRIu64
                       " (quota.running). Stop some with sandbox_control, or delete them.",
                       held->running, more_running, policy->name, policy->quota_running);
    return 0;
}
