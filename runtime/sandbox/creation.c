/* Making a sandbox, and whether its owner may have more. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/archive/archive.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/oci/images.h"
#include "runtime/pool/pool.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/locked.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/sandbox/standing.h"
#include "runtime/trace/trace.h"

int creation_pull(struct sandbox *sandbox, struct err *err)
{
    if (!json_has(sandbox->machine, "pull"))
        return 0;
    CLEANUP(policy_free) struct policy policy = {0};
    OWNED_JSON *standing = json_incref(sandbox->standing);
    if (record_save(sandbox, err) < 0 ||
        standing_resolve(&sandbox->runtime->config, standing, &policy, NULL, err) < 0)
        return -1;
    if (sandbox->fetch_unwanted)
        return err_set(err, ERR_UNAVAILABLE, "The sandbox was stopped before its pull began.");

    json_t *pin = NULL;
    struct progress progress = progress_into(sandbox->progress);
    struct image_asker asker = {sandbox->owner, &policy, standing, .progress = &progress};
    sandbox->fetcher = fiber_self();
    int result =
        images_pull(sandbox->runtime, &asker, machine_image_name(sandbox->machine), &pin, err);
    sandbox->fetcher = NULL;
    sandbox->progress[0] = '\0';
    return result ?: machine_take_pull(&sandbox->machine, pin, err);
}

int creation_check_complete(const struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->clone && !json_has(sandbox->machine, "pull"))
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "Sandbox \"%s\" never got its %s. Delete it, and create it again. %s",
                   sandbox->name, json_has(sandbox->machine, "pull") ? "image" : "repository",
                   sandbox->failure ? sandbox->failure->message : "");
}

static int clone_repository(struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->clone)
        return 0;
    if (sandbox->fetch_unwanted)
        return err_set(err, ERR_UNAVAILABLE, "The sandbox was stopped before its clone began.");
    sandbox->fetcher = fiber_self();
    int result = clone_run(sandbox, err);
    sandbox->fetcher = NULL;
    if (result < 0 || history_mark_creation(sandbox, err) < 0)
        return -1;
    json_decref(TAKE(sandbox->clone));
    return record_save(sandbox, err);
}

static void note_failure(struct sandbox *sandbox, const struct err *err)
{
    if (err->code == ERR_INTERNAL)
        log_line("create %s: %s", sandbox->id.text, err->message);
    sandbox->failure = malloc(sizeof(*err));
    if (sandbox->failure)
        *sandbox->failure = *err;
}

void creation_finish(struct sandbox *sandbox, int result, struct err *err)
{
    if (result == 0 && clone_repository(sandbox, err) == 0) {
        sandbox->state = SANDBOX_STARTED;
        return;
    }

    note_failure(sandbox, err);
    instance_end(sandbox, err);
    sandbox->state = SANDBOX_ERROR;
}

/*
 * What its record will refer to. Until it has its origin's files that record is a tombstone, so a
 * crash leaves neither files that nothing names, nor an empty sandbox in the place of a copy.
 */
static int furnish(struct sandbox *sandbox, struct err *err)
{
    OWNED struct pin *origin = TAKE(sandbox->origin);
    bool failed =
        volumes_prepare(sandbox, err) < 0 ||
        (origin && (record_bury(sandbox, err) < 0 || history_start_from(sandbox, origin, err) < 0));
    if (origin)
        pin_release(origin);
    return failed ? -1 : 0;
}

static int start_first_instance(struct sandbox *sandbox, bool is_blank, struct err *err)
{
    if (sandbox->warm)
        return instance_bind(sandbox, &sandbox->warm_limits, err);
    /* Before a pull, which would be in vain. */
    if (sandbox->isolation == &isolation_vm && json_has(sandbox->machine, "pull") &&
        vm_check_host(sandbox->runtime, err) < 0)
        return -1;
    if (creation_pull(sandbox, err) < 0 || instance_start(sandbox, err) < 0)
        return -1;

    /* The volumes' mount points are not the first step's work. */
    bool has_mount_points = is_blank && sandbox->volume_count > 0 && sandbox->settings.undo;
    return has_mount_points ? history_mark_creation(sandbox, err) : 0;
}

void creation_begin_trace(struct sandbox *sandbox)
{
    json_t *members = sandbox->lineage ? json_copy(sandbox->lineage) : json_object();
    if (sandbox->volume_count > 0)
        json_object_set_new(members, "volumes", volumes_describe(sandbox));
    trace_add_creation(sandbox, members);
    json_decref(TAKE(sandbox->lineage));
}

/* Inherits the lock from sandbox_create(). */
static void create_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    LOCKED *locked = sandbox;
    struct err err;
    bool is_blank = !sandbox->origin && !sandbox->clone && !sandbox->workspace.is_fresh;
    bool is_copy = sandbox->vm.is_copy;
    bool is_furnished = furnish(sandbox, &err) == 0;
    trace_prepare(sandbox);
    int result = is_furnished ? start_first_instance(sandbox, is_blank, &err) : -1;
    creation_begin_trace(sandbox);
    if (is_copy ? result == 0 : is_furnished) {
        creation_finish(sandbox, result, &err);
        return;
    }
    if (is_copy && err.code == ERR_CONFLICT)
        err_record(&err, ERR_CONFLICT,
                   "%s To get the files without the processes, pass memory: false, or another "
                   "isolation.",
                   err.message);

    /* Unlike a failed start, this is nothing that waking it could try again. */
    note_failure(sandbox, &err);
    sandbox->state = SANDBOX_ERROR;
    if (sandbox_delete_locked(sandbox, &err) < 0 && !sandbox->deleted) {
        registry_remove(sandbox);
        log_line("delete %s: %s", sandbox->id.text, err.message);
    }
}

int sandbox_check_quota(struct runtime *runtime, const char *owner, const struct policy *policy,
                        uint64_t more_stored, uint64_t more_running, struct err *err)
{
    if (runtime_check_usable(runtime, err) < 0)
        return -1;
    if (more_running > 0 &&
        (more_stored > 0 ? cluster_check_room(runtime, more_running, err)
                         : cluster_check_room_to_wake(runtime, more_running, err)) < 0)
        return -1;
    if (more_stored > 0 && runtime->disk_low)
        return err_set(err, ERR_LIMIT, RUNTIME_DISK_LOW);

    struct sandbox_holdings held = sandbox_count_holdings(runtime, owner);
    return sandbox_check_holdings(&held, policy, more_stored, more_running, err);
}

int creation_check_allowed(struct runtime *runtime, const char *owner, const struct policy *policy,
                           const struct limits *limits, uint64_t more_stored, struct err *err)
{
    if (runtime_check_usable(runtime, err) < 0)
        return -1;
    if (policy_check_limits(policy, limits, err) < 0)
        return -1;
    return sandbox_check_quota(runtime, owner, policy, more_stored, 1, err);
}

/* A guest can use all of its shape, whatever its limits are now. */
static int check_memory(const struct sandbox_spec *spec, struct err *err)
{
    const struct vm_shape *shape = &spec->memory->shape;
    bool fits = memory_image_fits(spec->memory, &spec->settings.limits);
    if (fits && shape->memory_mb <= spec->policy->limits.memory_mb)
        return 0;
    return err_set(err, fits ? ERR_LIMIT : ERR_CONFLICT,
                   "The memory is of a VM with memory_mb %" PRIu64 " and cpus %u, which %s. To get "
                   "the files without the processes, pass memory: false.",
                   shape->memory_mb, shape->cpus,
                   fits ? "is more than the policy allows" : "can't grow");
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

/* Takes away what stood in for an owner's choices. */
static void claim(struct sandbox *sandbox)
{
    sandbox->is_unclaimed = false;
    sandbox->warm = true;
    sandbox->warm_limits = sandbox->settings.limits;
    sandbox->state = SANDBOX_CREATING;
    sandbox_settings_release(&sandbox->settings);
    json_decref(sandbox->machine);
    json_decref(sandbox->env);
    json_decref(sandbox->standing);
}

static void take_spec(struct sandbox *sandbox, const struct sandbox_spec *spec)
{
    snprintf(sandbox->owner, sizeof(sandbox->owner), "%s", spec->owner);
    snprintf(sandbox->name, sizeof(sandbox->name), "%s", spec->name ?: sandbox->id.text);
    sandbox->created_by = spec->request;
    sandbox->created_us = registry_next_time_us(sandbox->runtime);
    sandbox->record_key = sandbox->record_key ?: sandbox->created_us;
    sandbox->ephemeral = spec->ephemeral;
    sandbox->machine = json_incref(spec->machine);
    sandbox->isolation = machine_isolation(spec->machine);
    sandbox->vm.image = memory_image_hold(spec->memory);
    sandbox->vm.is_copy = spec->memory != NULL;
    sandbox->settings = spec->settings;
    sandbox_settings_hold(&sandbox->settings);
    sandbox->standing = json_incref(spec->standing);
    sandbox->clone = json_incref(spec->clone);
    sandbox->env = json_incref(spec->env);
    if (!sandbox->warm)
        sandbox->first_image = spec->first_image;
    sandbox->lineage = json_incref(spec->lineage) ?: json_object();
    sandbox->workspace.project = json_incref(spec->workspace);
    sandbox->workspace.is_fresh = spec->is_fresh;
    snprintf(sandbox->workspace.digest, sizeof(sandbox->workspace.digest), "%s",
             spec->workspace_digest ?: "");
}

static int check_spec(struct runtime *runtime, const struct sandbox_spec *spec, struct err *err)
{
    uint64_t new_volumes = 0;
    if ((spec->name && check_name(runtime, spec, err) < 0) ||
        machine_check(runtime, spec->machine, spec->policy, spec->standing, err) < 0 ||
        volumes_check(runtime, spec->owner, spec->policy, spec->volumes, &new_volumes, err) < 0 ||
        creation_check_allowed(runtime, spec->owner, spec->policy, &spec->settings.limits,
                               1 + new_volumes, err) < 0 ||
        (spec->memory && check_memory(spec, err) < 0))
        return -1;
    return 0;
}

/* In a cluster that takes a wait, after which all is checked again. A shutdown waits too. */
static int claim_names(struct sandbox *sandbox, const struct sandbox_spec *spec,
                       struct cluster_claims *claims, struct err *err)
{
    struct runtime *runtime = sandbox->runtime;
    if (!cluster_needs_claims(runtime, spec))
        return 0;
    runtime_chore_begin(runtime);
    int result = cluster_claim(runtime, spec, &sandbox->id, claims, err);
    runtime_chore_end(runtime);
    return result ?: check_spec(runtime, spec, err);
}

int sandbox_create(struct runtime *runtime, const struct sandbox_spec *spec,
                   struct sandbox **out_sandbox, struct err *err)
{
    if (check_spec(runtime, spec, err) < 0)
        return -1;

    OWNED_CLAIMS claims = {0};
    OWNED_SANDBOX *sandbox = pool_claim(runtime, spec);
    OWNED struct pin *origin = NULL;
    if (!sandbox) {
        sandbox = sandbox_new(runtime);
        origin = spec->origin ? malloc(sizeof(*origin)) : NULL;
        if (!sandbox || (spec->origin && !origin))
            return err_no_memory(err);
        sandbox->id = sandbox_id_new();
    }
    if (claim_names(sandbox, spec, &claims, err) < 0) {
        if (sandbox->is_unclaimed)
            unclaimed_discard(TAKE(sandbox));
        return -1;
    }

    if (sandbox->is_unclaimed)
        claim(sandbox);
    take_spec(sandbox, spec);
    if (volumes_attach(sandbox, spec->policy, spec->volumes, err) < 0 ||
        registry_add(sandbox, err) < 0) {
        unclaimed_discard(TAKE(sandbox));
        return -1;
    }
    fiber_lock(&sandbox->lock, FIBER_FOREVER);
    if (sandbox_start_fiber(sandbox, create_main, err) < 0) {
        registry_remove(sandbox);
        unclaimed_discard(TAKE(sandbox));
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

int sandbox_create_archived(struct runtime *runtime, const struct sandbox_spec *spec,
                            const struct object_key *key, struct sandbox **out_sandbox,
                            struct err *err)
{
    if (check_spec(runtime, spec, err) < 0)
        return -1;
    OWNED_CLAIMS claims = {0};
    OWNED_SANDBOX *sandbox = sandbox_new(runtime);
    if (!sandbox)
        return err_no_memory(err);
    sandbox->id = sandbox_id_new();
    if (claim_names(sandbox, spec, &claims, err) < 0)
        return -1;
    take_spec(sandbox, spec);
    sandbox->state = SANDBOX_ARCHIVED;
    sandbox->image = spec->first_image;
    sandbox->archive.key = *key;
    /* It may have been over its own limit. */
    sandbox->archive.files_bytes = spec->policy->limits.disk_mb * MIB;
    sandbox->stopped_ms = clock_wall_ms();
    history_lose_origin(sandbox);
    if (registry_add(sandbox, err) < 0)
        return -1;

    LOCKED *locked = sandbox_lock(sandbox, FIBER_FOREVER, err);
    if (!locked || record_save(sandbox, err) < 0) {
        registry_remove(sandbox);
        return -1;
    }
    creation_begin_trace(sandbox);
    *out_sandbox = sandbox_hold(sandbox);
    return 0;
}

int sandbox_await_creation(struct sandbox *sandbox, int64_t deadline_ms, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, deadline_ms, err);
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

static int check_complete(struct sandbox *sandbox, struct err *err)
{
    LOCKED *locked = sandbox_lock(sandbox, sandbox_call_deadline(), err);
    if (!locked || creation_check_complete(sandbox, err) < 0)
        return -1;
    return workspace_check_ready(sandbox, err);
}

int sandbox_pin_files(struct sandbox *sandbox, struct pin *out_pin, struct err *err)
{
    if (archive_await_files(sandbox, sandbox_call_deadline(), err) < 0 ||
        check_complete(sandbox, err) < 0)
        return -1;
    return history_pin_now(sandbox, out_pin, err);
}
