#include "runtime/sandbox/runtime.h"

#include <unistd.h>

#include "runtime/base/log.h"
#include "runtime/base/retry.h"
#include "runtime/cluster/cluster.h"
#include "runtime/pool/pool.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/standing.h"

#define CHORE_RETRY_FIRST_MS 1000
#define CHORE_RETRY_LONGEST_MS 600000

int runtime_open(struct runtime *runtime, struct err *err)
{
    runtime->host_memory_mb = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / MIB;
    runtime->host_cpus = uv_available_parallelism();
    list_init(&runtime->sandboxes);
    list_init(&runtime->living);
    list_init(&runtime->booted);
    list_init(&runtime->memory_images);
    fiber_queue_init(&runtime->chores_done);
    fiber_lock_init(&runtime->image_lock);
    fiber_lock_init(&runtime->flush_lock);

    if (launcher_client_new(DAEMON_FD_WORKERS, &runtime->launcher, err) < 0 ||
        config_import(DAEMON_FD_CONFIG, &runtime->config, err) < 0)
        return -1;
    return store_open(".", &runtime->store, err) ?: cluster_open(runtime, err);
}

static void stop_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    if ((sandbox->ephemeral ? sandbox_delete(sandbox, &err) : sandbox_stop_running(sandbox, &err)) <
            0 &&
        !sandbox->deleted)
        log_line("stop %s: %s", sandbox->id.text, err.message);
    runtime_chore_end(sandbox->runtime);
}

static int begin_stop(struct sandbox *sandbox, struct err *err)
{
    if (sandbox_start_fiber(sandbox, stop_main, err) < 0)
        return -1;
    runtime_chore_begin(sandbox->runtime);
    return 0;
}

/* Neither Docker's wider rights nor its isolation can be changed while it runs. */
static bool is_disallowed(const struct sandbox *sandbox)
{
    CLEANUP(policy_free) struct policy policy = {0};
    struct err ignored;
    bool nests = machine_nests(sandbox->machine);
    if (!sandbox_is_running(sandbox))
        return false;
    if (standing_resolve(&sandbox->runtime->config, sandbox->standing, &policy, NULL, &ignored) < 0)
        return nests;
    return (nests && !policy.allows_docker) || !machine_allows_isolation(sandbox->machine, &policy);
}

int runtime_stop_if_disallowed(struct sandbox *sandbox, struct err *err)
{
    return is_disallowed(sandbox) ? begin_stop(sandbox, err) : 0;
}

static int stop_the_disallowed(struct runtime *runtime, struct err *err)
{
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (runtime_stop_if_disallowed(sandbox, err) < 0)
            return -1;
    return 0;
}

int runtime_start(struct runtime *runtime, struct err *err)
{
    struct launcher_reply reply;
    if (launcher_call(runtime->launcher, &(struct launcher_request){.op = LAUNCHER_FACTS}, &reply,
                      NULL, err) < 0)
        return -1;
    runtime->facts = reply.facts;
    runtime->host_memory_mb = runtime->facts.memory_mb ?: runtime->host_memory_mb;
    runtime->usr_access = runtime->facts.rootless ? USR_ADD_ONLY : USR_WRITABLE;

    if (recovery_run(runtime, err) < 0)
        return -1;
    if (runtime->facts.blocker[0] != '\0')
        return 0;
    /* The last daemon may have died between a reload and these stops. */
    if (stop_the_disallowed(runtime, err) < 0 || upkeep_start(runtime, err) < 0)
        return -1;
    return pool_start(runtime, err);
}

int runtime_reload(struct runtime *runtime, struct config *config, struct err *err)
{
    /* First for the next daemon, or a crash would bring a withdrawn rule back. */
    if (config_export_again(config, DAEMON_FD_CONFIG, err) < 0)
        return -1;
    config_free(&runtime->config);
    runtime->config = *config;
    *config = (struct config){0};
    pool_review(runtime);
    int result = stop_the_disallowed(runtime, err);
    return egress_apply_all(runtime, err) < 0 ? -1 : result;
}

int runtime_check_usable(const struct runtime *runtime, struct err *err)
{
    if (runtime->facts.blocker[0] != '\0')
        return err_set(err, ERR_UNSUPPORTED, "No sandbox can run here. %s", runtime->facts.blocker);
    if (!runtime->closing)
        return 0;
    return err_set_retry(err, ERR_UNAVAILABLE, 5, "Paddock is shutting down.");
}

void runtime_chore_begin(struct runtime *runtime)
{
    runtime->chores++;
}

void runtime_chore_end(struct runtime *runtime)
{
    if (--runtime->chores == 0)
        fiber_wake_all(&runtime->chores_done);
}

bool runtime_chore_await_retry(struct runtime *runtime, int64_t *wait_ms, const struct err *err)
{
    if (err->code != ERR_LIMIT)
        return false;
    *wait_ms = retry_next_ms(*wait_ms, CHORE_RETRY_FIRST_MS, CHORE_RETRY_LONGEST_MS);
    runtime_chore_end(runtime);
    fiber_sleep(*wait_ms);
    runtime_chore_begin(runtime);
    return !runtime->closing;
}

int runtime_shut_down(struct runtime *runtime, struct err *err)
{
    runtime->closing = true;

    /* Side by side, since each gives its processes a moment to end. */
    int result = 0;
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (sandbox_is_running(sandbox) && begin_stop(sandbox, err) < 0)
            result = -1;
    pool_stop(runtime);
    while (runtime->chores > 0)
        fiber_wait(&runtime->chores_done, FIBER_FOREVER);
    if (runtime->tombstones.length > 0 && runtime_flush(runtime, err) < 0)
        result = -1;

    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (sandbox_is_running(sandbox))
            result = err_set(err, ERR_INTERNAL, "%s may still run. %s", sandbox->id.text,
                             runtime->facts.blocker[0] ? runtime->facts.blocker
                                                       : "See the daemon's log.");
    return result;
}
