/* Making a sandbox, and whether its owner may have one more running. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/history/history.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/locked.h"
#include "runtime/sandbox/pool.h"

static int clone_repository(struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->clone)
        return 0;
    if (sandbox->clone_unwanted)
        return err_set(err, ERR_UNAVAILABLE, "The sandbox was stopped before its clone began.");
    sandbox->cloner = fiber_self();
    int result = clone_run(sandbox, err);
    sandbox->cloner = NULL;
    if (result < 0 || history_mark_creation(sandbox, err) < 0)
        return -1;
    json_decref(TAKE(sandbox->clone));
    return record_save(sandbox, err);
}

void creation_finish(struct sandbox *sandbox, int result, struct err *err)
{
    if (result == 0 && clone_repository(sandbox, err) == 0) {
        sandbox->state = SANDBOX_STARTED;
        return;
    }

    if (err->code == ERR_INTERNAL)
        log_line("create %s: %s", sandbox->id.text, err->message);
    sandbox->failure = malloc(sizeof(*err));
    if (sandbox->failure)
        *sandbox->failure = *err;
    instance_end(sandbox, err);
    sandbox->state = SANDBOX_ERROR;
}

static int start_first_instance(struct sandbox *sandbox, struct err *err)
{
    if (sandbox->warm)
        return instance_bind_spare(sandbox, err);

    OWNED struct pin *origin = TAKE(sandbox->origin);
    int result = origin ? history_start_from(sandbox, origin, err) : 0;
    if (origin)
        pin_release(origin);
    return result < 0 ? -1 : instance_start(sandbox, err);
}

/* Inherits the lock from sandbox_create(). */
static void create_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    LOCKED *locked = sandbox;
    struct err err;
    creation_finish(sandbox, start_first_instance(sandbox, &err), &err);
}

static int check_quota(struct runtime *runtime, const char *owner, const struct policy *policy,
                       bool is_new, struct err *err)
{
    uint64_t running = 0;
    uint64_t stored = 0;
    list_for_each(struct sandbox, other, &runtime->sandboxes, link) {
        if (strcmp(other->owner, owner) == 0) {
            stored++;
            running += sandbox_is_running(other);
        }
    }

    if (is_new && stored >= policy->quota_stored)
        return err_set(err, ERR_LIMIT,
                       "You have %" PRIu64 " sandboxes, and policy \"%s\" allows %" PRIu64
                       " (quota.stored). Delete one with sandbox_delete.",
                       stored, policy->name, policy->quota_stored);
    if (running >= policy->quota_running)
        return err_set(err, ERR_LIMIT,
                       "You have %" PRIu64 " sandboxes running, and policy \"%s\" allows %" PRIu64
                       " (quota.running). Stop one with sandbox_control, or delete one.",
                       running, policy->name, policy->quota_running);
    return 0;
}

int creation_check_allowed(struct runtime *runtime, const char *owner, const struct policy *policy,
                           const struct limits *limits, bool is_new, struct err *err)
{
    if (runtime_check_usable(runtime, err) < 0)
        return -1;
    if (!policy->allows_namespace)
        return err_set(
            err, ERR_DENIED,
            "Policy \"%s\" doesn't allow namespace isolation, and this host has no other.",
            policy->name);
    if (is_new && runtime->disk_low)
        return err_set(err, ERR_LIMIT,
                       "The host's disk, or its storage pool, is almost full. Delete sandboxes, or "
                       "have the operator free some space.");
    if (policy_check_limits(policy, limits, err) < 0)
        return -1;
    return check_quota(runtime, owner, policy, is_new, err);
}

static int check_name(struct runtime *runtime, const struct sandbox_spec *spec, struct err *err)
{
    struct sandbox_id id;
    if (sandbox_id_parse(spec->name, &id) == 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The name \"%s\" looks like an id. Choose another.", spec->name);

    const struct sandbox *other = registry_find(runtime, spec->owner, spec->name);
    if (other)
        return err_set(
            err, ERR_CONFLICT,
            "A sandbox named \"%s\" exists: %s. Use it, delete it, or choose another name.",
            spec->name, other->id.text);
    return 0;
}

int sandbox_create(struct runtime *runtime, const struct sandbox_spec *spec,
                   struct sandbox **out_sandbox, struct err *err)
{
    if ((spec->name && check_name(runtime, spec, err) < 0) ||
        creation_check_allowed(runtime, spec->owner, spec->policy, &spec->settings.limits, true,
                               err) < 0)
        return -1;

    OWNED_SANDBOX *sandbox = sandbox_new(runtime);
    OWNED struct pin *origin = spec->origin ? malloc(sizeof(*origin)) : NULL;
    if (!sandbox || (spec->origin && !origin))
        return err_no_memory(err);

    struct init_link *link;
    sandbox->warm = !origin && pool_claim(runtime, &sandbox->id, &sandbox->image, &link);
    if (sandbox->warm)
        instance_adopt(sandbox, link);
    else
        sandbox->id = sandbox_id_new();

    snprintf(sandbox->owner, sizeof(sandbox->owner), "%s", spec->owner);
    snprintf(sandbox->name, sizeof(sandbox->name), "%s", spec->name ?: sandbox->id.text);
    sandbox->created_by = spec->request;
    sandbox->created_us = MAX(clock_read_us(CLOCK_REALTIME), runtime->last_created_us + 1);
    sandbox->ephemeral = spec->ephemeral;
    sandbox->settings = spec->settings;
    sandbox_settings_hold(&sandbox->settings);
    sandbox->standing = json_incref(spec->standing);
    sandbox->clone = json_incref(spec->clone);
    sandbox->env = json_incref(spec->env);

    if (registry_add(sandbox, err) < 0) {
        runtime_discard(runtime, &sandbox->id, 0);
        return -1;
    }
    fiber_lock(&sandbox->lock, FIBER_FOREVER);
    if (sandbox_start_fiber(sandbox, create_main, err) < 0) {
        registry_remove(sandbox);
        runtime_discard(runtime, &sandbox->id, 0);
        return -1;
    }
    if (origin) {
        *origin = *spec->origin;
        *spec->origin = (struct pin){0};
        sandbox->origin = TAKE(origin);
    }
    *out_sandbox = TAKE(sandbox);
    return 0;
}

int sandbox_await_creation(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked)
        return sandbox->deleted ? -1 : 0;
    if (sandbox->state != SANDBOX_ERROR)
        return 0;

    sandbox_delete_locked(sandbox, err);
    if (!sandbox->failure)
        return err_no_memory(err);
    *err = *sandbox->failure;
    return -1;
}
