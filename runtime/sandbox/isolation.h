/*
 * A kind of isolation: how an instance of a sandbox is made and held. All else goes through the
 * instance's init, and is the same for every kind. These run on fibers.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/config/policy.h"
#include "runtime/image/host_image.h"
#include "runtime/launcher/protocol.h"
#include "runtime/launcher/volume_mounts.h"

struct sandbox;

struct instance_plan {
    struct image_id image;
    struct limits limits;
    struct volume_mounts volumes;
    uint32_t flags; /* enum launcher_start */
};

struct isolation {
    const char *name;
    bool has_own_kernel; /* so its jobs have cgroups, whatever the host has */

    /* Both give a connection to init. `attach` fails with ERR_NOT_FOUND if none runs. */
    int (*start)(struct sandbox *, const struct instance_plan *, int *out_fd, struct err *);
    int (*attach)(struct sandbox *, int *out_fd, struct err *);

    int (*set_limits)(struct sandbox *, const struct limits *, struct err *);
    int (*freeze)(struct sandbox *, bool frozen, struct err *);
    int (*memory_used)(struct sandbox *, uint64_t *out_bytes, struct err *);
    /* An untrusted descriptor that leads to that port. ERR_NOT_FOUND if nothing listens. */
    int (*dial)(struct sandbox *, uint16_t port, int *out_fd, struct err *);
    /* Optional: brings its files on the host up to date with what its processes see. */
    int (*flush)(struct sandbox *, struct err *);
    /* Kills it, and keeps its files. Safe to repeat. It may be quicker if a thaw is to follow. */
    int (*stop)(struct sandbox *, bool before_thaw, struct err *);
};

/* What cgroups do for the jobs of an instance. */
struct cgroup_help {
    bool limits_cpu;
    bool limits_memory;
    bool limits_pids;
    bool freezes;
};

static inline struct cgroup_help isolation_cgroups(const struct isolation *isolation,
                                                   const struct launcher_facts *host)
{
    if (isolation->has_own_kernel)
        return (struct cgroup_help){true, true, true, true};
    return (struct cgroup_help){host->limits_cpu, host->limits_memory, host->limits_pids,
                                host->freezes};
}

extern const struct isolation isolation_namespace;
extern const struct isolation isolation_vm;
