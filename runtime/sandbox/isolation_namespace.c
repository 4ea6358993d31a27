/* Isolation by Linux namespaces, which the launcher makes. */
#include "runtime/sandbox/isolation.h"

#include "runtime/sandbox/sandbox.h"

static struct launcher_limits convert(const struct runtime *runtime, const struct limits *limits)
{
    return (struct launcher_limits){
        .millicpus = (uint64_t)(limits->cpus * 1000),
        .memory_bytes = limits->memory_mb * MIB,
        .disk_bytes = runtime_disk_limit_bytes(runtime, limits),
        .pids = limits->pids,
    };
}

static int start(struct sandbox *sandbox, const struct instance_plan *plan, int *out_fd,
                 struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_START,
                                       .sandbox = sandbox->id,
                                       .flag = plan->flags,
                                       .limits = convert(sandbox->runtime, &plan->limits),
                                       .image_count = 1,
                                       .images = {plan->image},
                                       .volumes = plan->volumes};
    struct launcher_reply reply;
    if (launcher_call(sandbox->runtime->launcher, &request, &reply, out_fd, err) < 0)
        return -1;
    if (reply.usr_access != USR_UNUSED)
        sandbox->runtime->usr_access = reply.usr_access;
    return 0;
}

static int attach(struct sandbox *sandbox, int *out_fd, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_ATTACH, .sandbox = sandbox->id};
    return launcher_call(sandbox->runtime->launcher, &request, NULL, out_fd, err);
}

static int set_limits(struct sandbox *sandbox, const struct limits *limits, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_SET_LIMITS,
                                       .sandbox = sandbox->id,
                                       .limits = convert(sandbox->runtime, limits)};
    return launcher_call(sandbox->runtime->launcher, &request, NULL, NULL, err);
}

static int freeze(struct sandbox *sandbox, bool frozen, struct err *err)
{
    struct launcher_request request = {
        .op = LAUNCHER_FREEZE, .sandbox = sandbox->id, .flag = frozen};
    return launcher_call(sandbox->runtime->launcher, &request, NULL, NULL, err);
}

static int memory_used(struct sandbox *sandbox, uint64_t *out_bytes, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_MEMORY, .sandbox = sandbox->id};
    struct launcher_reply reply;
    if (launcher_call(sandbox->runtime->launcher, &request, &reply, NULL, err) < 0)
        return -1;
    *out_bytes = reply.bytes;
    return 0;
}

static int dial(struct sandbox *sandbox, uint16_t port, int *out_fd, struct err *err)
{
    OWNED_BUF payload = {0};
    wire_put_u32(&payload, port);
    return init_link_fetch(sandbox->init, INIT_DIAL, &payload, out_fd, err);
}

static int stop(struct sandbox *sandbox, bool before_thaw, struct err *err)
{
    struct launcher_request request = {
        .op = LAUNCHER_STOP, .sandbox = sandbox->id, .flag = before_thaw};
    return launcher_call(sandbox->runtime->launcher, &request, NULL, NULL, err);
}

const struct isolation isolation_namespace = {
    .name = "namespace",
    .start = start,
    .attach = attach,
    .set_limits = set_limits,
    .freeze = freeze,
    .memory_used = memory_used,
    .dial = dial,
    .stop = stop,
};
