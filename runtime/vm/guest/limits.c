#include <fcntl.h>
#include <inttypes.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/vm/guest/guest.h"

#define CPU_PERIOD_US 100000 /* the kernel's default */

static int jobs_fd = -1;

int limits_open(struct err *err)
{
    if (file_printf_at(AT_FDCWD, "/sys/fs/cgroup/cgroup.subtree_control", err,
                       "+cpu +memory +pids") < 0)
        return -1;
    return folder_make_at(AT_FDCWD, GUEST_JOBS_CGROUP, 0755, &jobs_fd, err);
}

/* The host holds the whole VM to its CPUs. Programs size themselves by what they find here. */
int limits_set(const struct vm_limits *limits, struct err *err)
{
    uint64_t quota_us = limits->millicpus * CPU_PERIOD_US / 1000;
    if (file_printf_at(jobs_fd, "memory.max", err, "%" PRIu64, limits->memory_mb * MIB) < 0 ||
        file_printf_at(jobs_fd, "cpu.max", err, "%" PRIu64, quota_us) < 0)
        return -1;
    return file_printf_at(jobs_fd, "pids.max", err, "%" PRIu64, limits->pids);
}

/* A process that is in a system call runs none of its own code before it freezes. */
int limits_freeze(bool frozen, struct err *err)
{
    return file_printf_at(jobs_fd, "cgroup.freeze", err, "%d", frozen);
}

int limits_measure_memory(uint64_t *out_bytes, struct err *err)
{
    OWNED_BUF text = {0};
    uint64_t anonymous = 0;
    uint64_t shared = 0;
    if (file_read_at(jobs_fd, "memory.stat", 64 * KIB, &text, err) < 0)
        return -1;
    text_find_u64(buf_string(&text), "anon", &anonymous);
    text_find_u64(buf_string(&text), "shmem", &shared);
    *out_bytes = anonymous + shared;
    return 0;
}
