#include "runtime/vm/protocol.h"

#define MEMORY_MB_MAX ((uint64_t)1 << 24)

/* Half for the kernel, our programs and their sockets, and half for the jobs' output. */
#define GUEST_RESERVE_MB 256
/* For qemu with its translated code, the file server's nodes, and the channels' buffers. */
#define HOST_RESERVE_MB 512
#define HOST_THREADS 64

struct vm_shape vm_shape_for(const struct vm_limits *limits)
{
    return (struct vm_shape){limits->memory_mb,
                             (uint32_t)MIN((limits->millicpus + 999) / 1000, VM_CPUS_MAX)};
}

bool vm_shape_fits(const struct vm_shape *shape, const struct vm_limits *limits)
{
    struct vm_shape needed = vm_shape_for(limits);
    return needed.memory_mb <= shape->memory_mb && needed.cpus <= shape->cpus;
}

uint64_t vm_shape_ram_bytes(const struct vm_shape *shape)
{
    /* The kernel's tables grow with the memory and the CPUs. */
    uint64_t mb = shape->memory_mb + GUEST_RESERVE_MB + shape->memory_mb / 32 + shape->cpus;
    return roundup(mb, 2) * MIB;
}

uint64_t vm_shape_host_bytes(const struct vm_shape *shape)
{
    /* The host's page tables for the guest's RAM count too. */
    uint64_t ram_bytes = vm_shape_ram_bytes(shape);
    return ram_bytes + ram_bytes / 128 + HOST_RESERVE_MB * MIB;
}

uint64_t vm_shape_host_pids(const struct vm_shape *shape)
{
    return HOST_THREADS + shape->cpus;
}

static uint64_t get_within(struct wire *wire, uint64_t maximum)
{
    uint64_t value = wire_get_u64(wire);
    wire->failed |= value == 0 || value > maximum;
    return wire->failed ? 1 : value;
}

void vm_shape_put(struct buf *out, const struct vm_shape *shape)
{
    wire_put_u64(out, shape->memory_mb);
    wire_put_u64(out, shape->cpus);
}

struct vm_shape vm_shape_get(struct wire *wire)
{
    uint64_t memory_mb = get_within(wire, MEMORY_MB_MAX);
    return (struct vm_shape){memory_mb, (uint32_t)get_within(wire, VM_CPUS_MAX)};
}

void vm_limits_put(struct buf *out, const struct vm_limits *limits)
{
    wire_put_u64(out, limits->memory_mb);
    wire_put_u64(out, limits->millicpus);
    wire_put_u64(out, limits->pids);
}

struct vm_limits vm_limits_get(struct wire *wire)
{
    struct vm_limits limits;
    limits.memory_mb = get_within(wire, MEMORY_MB_MAX);
    limits.millicpus = get_within(wire, UINT32_MAX);
    limits.pids = get_within(wire, UINT32_MAX);
    return limits;
}
