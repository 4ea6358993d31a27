/*
 * What the daemon may ask of paddock-vm, which is PID 1 of the namespace sandbox around a VM.
 *
 * It has two sockets. The first is where init's would be, and leads to the init in the guest. On
 * the second, each connection carries one request and its answer. Either is sent in one piece, with
 * any descriptor, in the encoding of runtime/base/wire.h:
 *
 *     u8 enum vm_request | fields
 *     u8 0 | fields            or            u8 1 | wire_put_err()
 *
 * paddock-vm starts idle, and has a guest once a VM_LOAD has succeeded. Until then, a request that
 * needs one is ERR_NOT_FOUND. It exits when that guest does, or talks nonsense. It serves one
 * request at a time, but for VM_DIAL, and gives up on a guest that doesn't answer, with
 * ERR_UNAVAILABLE.
 *
 * It outlives upgrades of the daemon. So a later version only adds requests, or fields at the end;
 * and a request that it doesn't know is ERR_UNSUPPORTED. Until its VM_LOAD it has seen nothing of
 * any owner. From then on the daemon distrusts it, and the images that it writes.
 */
#pragma once

#include "runtime/base/wire.h"

#define VM_PROGRAM "paddock-vm"
#define VM_MESSAGE_MAX (ERR_MESSAGE_MAX + 256)
#define VM_CPUS_MAX 64

/* The longest that it waits for the guest: to boot, and for all else. */
#define VM_BOOT_WAIT_MS 120000
#define VM_GUEST_WAIT_MS 20000

enum vm_request {
    /* vm_shape, and an empty file -> nothing. Boots a guest that has no files, writes its image
     * there, puts that on the disk, and is idle again. Any sandbox of that shape can load it. */
    VM_BOOT = 1,
    /* string host name, vm_limits, and an image -> vm_shape, once its processes run: not frozen,
     * with that name, fresh randomness and the right time. The image is only read, and its name may
     * be removed at once. One of another qemu, kernel or CPU is ERR_CONFLICT, with a sentence that
     * names both. So is a damaged one, a booted one of another Paddock, and one whose shape or
     * processes don't fit the limits. After ERR_CONFLICT nothing has run, and it is idle. */
    VM_LOAD = 2,
    /* u8 whether to put it on the disk, and an empty file -> u64 the bytes that its image takes.
     * It flushes first. The guest, and so its files, then stand still until the daemon hangs up.
     * Meanwhile nothing else is answered, by init either. After a failure it goes on at once. */
    VM_SAVE = 3,
    /* vm_limits -> vm_shape. ERR_CONFLICT if the shape is too small for them. */
    VM_LIMIT = 4,
    VM_FREEZE = 5, /* u8 whether -> nothing. It freezes the jobs, so init still answers. */
    VM_FLUSH = 6,  /* -> nothing, once what was stored to mapped files is in the sandbox's */
    VM_MEMORY = 7, /* -> u64 the bytes that the jobs use, as the guest counts them */
    VM_DIAL = 8,   /* u32 port -> a TCP socket that leads there, as INIT_DIAL gives */
};

/* What a guest is booted with, and can't outgrow. */
struct vm_shape {
    uint64_t memory_mb; /* for its jobs */
    uint32_t cpus;
};

/* The guest's kernel holds the jobs to these. */
struct vm_limits {
    uint64_t memory_mb;
    uint64_t millicpus;
    uint64_t pids;
};

/* The smallest that fits. */
struct vm_shape vm_shape_for(const struct vm_limits *limits);
bool vm_shape_fits(const struct vm_shape *shape, const struct vm_limits *limits);
/* The guest's RAM: the jobs' memory, and what its kernel and our programs need. */
uint64_t vm_shape_ram_bytes(const struct vm_shape *shape);
/* The limits of the sandbox around it, which also holds qemu and paddock-vm. */
uint64_t vm_shape_host_bytes(const struct vm_shape *shape);
uint64_t vm_shape_host_pids(const struct vm_shape *shape);

/* A value that is out of range fails the wire. */
void vm_shape_put(struct buf *out, const struct vm_shape *shape);
struct vm_shape vm_shape_get(struct wire *wire);
void vm_limits_put(struct buf *out, const struct vm_limits *limits);
struct vm_limits vm_limits_get(struct wire *wire);
