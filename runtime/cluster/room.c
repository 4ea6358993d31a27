/* Whether a runner has room for more. */
#include <inttypes.h>

#include "runtime/cluster/state.h"

/* Of what all sandboxes may have. The rest is for those that run to grow into. */
#define MEMORY_FULL_SHARE 0.9
#define RETRY_AFTER_SECONDS 5

bool cluster_is_draining(const struct runtime *runtime)
{
    return runtime->cluster->is_draining;
}

static int full(const struct runtime *runtime, struct err *err)
{
    err->retry_after_seconds = RETRY_AFTER_SECONDS;
    return err_wrap(err, "Runner \"%s\" is full", runtime->cluster->runner);
}

int cluster_check_room_to_wake(const struct runtime *runtime, uint64_t more, struct err *err)
{
    if (!cluster_is_joined(runtime))
        return 0;
    uint64_t running = sandbox_count_running(runtime);
    if (running + more > runtime->config.cluster.max_running)
        err_set(err, ERR_LIMIT,
                "it runs %" PRIu64 " sandboxes, this would add %" PRIu64 ", and it may run %" PRIu64
                " (cluster.max_running). Try again, or stop some.",
                running, more, runtime->config.cluster.max_running);
    else if (runtime->memory_share >= MEMORY_FULL_SHARE)
        err_set(err, ERR_LIMIT,
                "its sandboxes use nearly all of their memory (total_memory_mb). Try again, or "
                "stop some.");
    else
        return 0;
    return full(runtime, err);
}

int cluster_check_room(struct runtime *runtime, uint64_t more, struct err *err)
{
    if (cluster_is_draining(runtime)) {
        err_set(err, ERR_UNAVAILABLE, "Runner \"%s\" is draining, and takes no more sandboxes.",
                runtime->cluster->runner);
        return cluster_retry_soon(err);
    }
    if (!cluster_is_joined(runtime) || !runtime->disk_low)
        return cluster_check_room_to_wake(runtime, more, err);
    err_set(err, ERR_LIMIT, "its disk has almost no room left. Try again, or delete sandboxes.");
    return full(runtime, err);
}

double cluster_load(const struct runtime *runtime)
{
    double by_count =
        (double)sandbox_count_running(runtime) / (double)runtime->config.cluster.max_running;
    double load = MAX(by_count, runtime->memory_share / MEMORY_FULL_SHARE);
    return runtime->disk_low ? 1 : MIN(load, 1);
}
