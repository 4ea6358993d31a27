/*
 * Isolation by a VM, which runs inside a namespace sandbox. That one's limits follow the guest's
 * shape, as the daemon knows it: paddock-vm's word can't raise them.
 */
#include <errno.h>
#include <inttypes.h>

#include "runtime/base/fd.h"
#include "runtime/sandbox/booted.h"
#include "runtime/sandbox/memory_files.h"
#include "runtime/sandbox/memory_image.h"

static uint32_t accelerator_flag(bool is_emulated)
{
    return is_emulated ? 0 : LAUNCHER_START_KVM;
}

int vm_check_host(struct runtime *runtime, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_VM_CHECK,
                                       .flag = accelerator_flag(runtime->config.emulates_vms)};
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}

struct vm_limits vm_limits_of(const struct limits *limits)
{
    return (struct vm_limits){limits->memory_mb, (uint64_t)(limits->cpus * 1000), limits->pids};
}

static struct limits limits_around(const struct limits *limits, const struct vm_shape *shape)
{
    return (struct limits){.cpus = limits->cpus,
                           .memory_mb = (vm_shape_host_bytes(shape) + MIB - 1) / MIB,
                           .disk_mb = limits->disk_mb,
                           .pids = vm_shape_host_pids(shape)};
}

static int load_image(struct sandbox *sandbox, const struct vm_limits *limits, struct err *err)
{
    struct sandbox_vm *vm = &sandbox->vm;
    OWNED_FD fd = -1;
    if (memory_file_open(sandbox->runtime, &vm->image->name, &fd, err) < 0)
        return err->errnum == ENOENT ? err_set(err, ERR_CONFLICT, "Its memory image is missing.")
                                     : -1;
    vm->shape = vm->image->shape;
    vm->may_have_run = true;
    if (record_save(sandbox, err) < 0) {
        vm->may_have_run = false;
        return -1;
    }
    if (vm_load(sandbox, fd, limits, &vm->image->shape, err) < 0) {
        vm->may_have_run = err->code != ERR_CONFLICT;
        return -1;
    }
    vm->may_have_run = vm->is_copy = false;
    memory_image_release(&vm->image);
    return 0;
}

/*
 * Others may be waiting for the same boot, and nothing of the owner's runs before the daemon has
 * connected. So until it is loaded, a new guest has all of its CPUs.
 */
static int start_new(struct sandbox *sandbox, const struct instance_plan *plan,
                     const struct vm_limits *limits, int *out_fd, struct err *err)
{
    struct instance_plan whole = *plan;
    whole.limits.cpus = MAX(plan->limits.cpus, (double)vm_shape_for(limits).cpus);
    if (isolation_namespace.start(sandbox, &whole, out_fd, err) < 0 ||
        booted_load(sandbox, limits, err) < 0)
        return -1;
    return whole.limits.cpus > plan->limits.cpus
               ? isolation_namespace.set_limits(sandbox, &plan->limits, err)
               : 0;
}

static int start_saved(struct sandbox *sandbox, const struct instance_plan *plan,
                       const struct vm_limits *limits, int *out_fd, struct err *err)
{
    return isolation_namespace.start(sandbox, plan, out_fd, err)
               ?: load_image(sandbox, limits, err);
}

static int start(struct sandbox *sandbox, const struct instance_plan *plan, int *out_fd,
                 struct err *err)
{
    struct sandbox_vm *vm = &sandbox->vm;
    struct vm_limits limits = vm_limits_of(&plan->limits);
    struct vm_shape shape = vm->image ? vm->image->shape : vm_shape_for(&limits);
    vm->is_emulated = sandbox->runtime->config.emulates_vms;

    struct instance_plan around = *plan;
    around.limits = limits_around(&plan->limits, &shape);
    around.flags = LAUNCHER_START_VM | accelerator_flag(vm->is_emulated);
    OWNED_FD fd = -1;
    if ((vm->image ? start_saved : start_new)(sandbox, &around, &limits, &fd, err) < 0 ||
        record_save(sandbox, err) < 0)
        return -1;
    *out_fd = fd_take(&fd);
    return 0;
}

bool vm_is_idle(struct sandbox *sandbox)
{
    OWNED_VM_CALL call;
    struct err err;
    vm_call_init(&call, VM_MEMORY);
    int64_t wait_ms = MAX(memory_save_wait_ms(&sandbox->vm.shape), VM_BOOT_WAIT_MS);
    return vm_call_run(&call, sandbox, -1, wait_ms, &err) < 0 && err.code == ERR_NOT_FOUND;
}

static int attach(struct sandbox *sandbox, int *out_fd, struct err *err)
{
    if (sandbox->vm.shape.cpus == 0 || vm_is_idle(sandbox))
        return err_set(err, ERR_NOT_FOUND, "Its VM never got a guest.");
    return isolation_namespace.attach(sandbox, out_fd, err);
}

int vm_check_fits(const struct vm_shape *shape, const struct limits *limits, struct err *err)
{
    struct vm_limits inside = vm_limits_of(limits);
    if (vm_shape_fits(shape, &inside))
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "A VM can't grow until it is stopped, and this one started with memory_mb "
                   "%" PRIu64 " and cpus %u. Stop it with sandbox_control: its files are kept.",
                   shape->memory_mb, shape->cpus);
}

static int set_limits(struct sandbox *sandbox, const struct limits *limits, struct err *err)
{
    const struct vm_shape *shape = &sandbox->vm.shape;
    struct vm_limits inside = vm_limits_of(limits);
    if (vm_check_fits(shape, limits, err) < 0)
        return -1;

    /* The host's first, and the guest's only if they change: it may hang. */
    struct limits around = limits_around(limits, shape);
    if (isolation_namespace.set_limits(sandbox, &around, err) < 0)
        return -1;
    if (memcmp(&inside, &sandbox->vm.limits, sizeof(inside)) == 0)
        return 0;

    OWNED_VM_CALL call;
    vm_call_init(&call, VM_LIMIT);
    vm_limits_put(&call.request, &inside);
    sandbox->vm.limits = (struct vm_limits){0};
    if (vm_call_run(&call, sandbox, -1, VM_GUEST_WAIT_MS, err) < 0)
        return -1;
    sandbox->vm.limits = inside;
    return 0;
}

static int freeze(struct sandbox *sandbox, bool frozen, struct err *err)
{
    OWNED_VM_CALL call;
    vm_call_init(&call, VM_FREEZE);
    wire_put_u8(&call.request, frozen);
    return vm_call_run(&call, sandbox, -1, VM_GUEST_WAIT_MS, err);
}

static int memory_used(struct sandbox *sandbox, uint64_t *out_bytes, struct err *err)
{
    OWNED_VM_CALL call;
    vm_call_init(&call, VM_MEMORY);
    if (vm_call_run(&call, sandbox, -1, VM_GUEST_WAIT_MS, err) < 0)
        return -1;
    uint64_t bytes = wire_get_u64(&call.answer);
    if (!wire_ok(&call.answer))
        return init_link_garbled(err);
    *out_bytes = MIN(bytes, vm_shape_ram_bytes(&sandbox->vm.shape));
    return 0;
}

static int dial(struct sandbox *sandbox, uint16_t port, int *out_fd, struct err *err)
{
    OWNED_VM_CALL call;
    vm_call_init(&call, VM_DIAL);
    wire_put_u32(&call.request, port);
    if (vm_call_run(&call, sandbox, -1, VM_GUEST_WAIT_MS, err) < 0)
        return -1;
    *out_fd = fd_take(&call.answer_fd);
    return 0;
}

static int flush(struct sandbox *sandbox, struct err *err)
{
    OWNED_VM_CALL call;
    vm_call_init(&call, VM_FLUSH);
    return vm_call_run(&call, sandbox, -1, VM_GUEST_WAIT_MS, err);
}

static int stop(struct sandbox *sandbox, bool before_thaw, struct err *err)
{
    if (isolation_namespace.stop(sandbox, before_thaw, err) < 0)
        return -1;
    sandbox->vm.shape = (struct vm_shape){0};
    return 0;
}

const struct isolation isolation_vm = {
    .name = "vm",
    .has_own_kernel = true,
    .start = start,
    .attach = attach,
    .set_limits = set_limits,
    .freeze = freeze,
    .memory_used = memory_used,
    .dial = dial,
    .flush = flush,
    .stop = stop,
};
