/* A sandbox of the pool's. It is in no registry, and record_save() does nothing for it. */
#include "runtime/history/history.h"
#include "runtime/sandbox/locked.h"
#include "runtime/services/services.h"

struct sandbox *unclaimed_new(struct runtime *runtime, json_t *machine, const struct limits *limits)
{
    OWNED_SANDBOX *sandbox = sandbox_new(runtime);
    if (!sandbox)
        return NULL;
    sandbox->id = sandbox_id_new();
    sandbox->is_unclaimed = true;
    sandbox->machine = json_incref(machine);
    sandbox->isolation = machine_isolation(machine);
    sandbox->settings = (struct sandbox_settings){.limits = *limits, .labels = json_object()};
    sandbox->env = json_object();
    sandbox->standing = json_object();
    return sandbox->settings.labels && sandbox->env && sandbox->standing ? TAKE(sandbox) : NULL;
}

int unclaimed_start(struct sandbox *sandbox, const struct pin *origin, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked)
        return -1;

    /* Files that no record names are kept, so only a bare spare can do without a tombstone. */
    if (origin || json_object_size(sandbox->machine) > 0) {
        sandbox->record_key = sandbox->created_us = registry_next_time_us(sandbox->runtime);
        if (record_bury(sandbox, err) < 0)
            return -1;
    }
    if ((origin && history_start_from(sandbox, origin, err) < 0) ||
        instance_start(sandbox, err) < 0)
        return -1;
    sandbox->state = SANDBOX_STARTED;
    return 0;
}

void unclaimed_discard(struct sandbox *sandbox)
{
    sandbox->deleted = true;
    services_end(sandbox);
    init_link_close(&sandbox->init);
    history_discard(sandbox);
    sandbox_release(&sandbox);
}
