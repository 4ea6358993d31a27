/* Inside paddock-guest. */
#pragma once

#include "runtime/vm/link.h"
#include "runtime/vm/protocol.h"

/* Where the sandbox's files are mounted. */
#define GUEST_ROOT "/root"
#define GUEST_JOBS_CGROUP "/sys/fs/cgroup/jobs"

#define GUEST_IS_OLDER                                                                    \
    "The VM was booted by an older Paddock, which can't do this. Stop and start it with " \
    "sandbox_control."

/* boot.c */

/* Mounts the kernel's filesystems, loads its modules, and seeds its generator. */
int boot_machine(struct err *err);
/* Waits until that serial port is there, and connected. */
int boot_open_port(unsigned number, int *out_fd, struct err *err);
/* Nothing that the kernel's generator gives from now on follows from what it had. */
int boot_reseed(struct span entropy, struct err *err);
/* Says why on the console, and resets the machine, upon which qemu exits. */
_Noreturn void boot_give_up(const char *why);

/* mount.c: the sandbox's files, and the thread that carries their requests to the host. */

int mount_start(int port_fd, struct err *err);
/* Returns once the host has what was stored to mapped files. */
int mount_flush(struct err *err);
/* While it is held, no request is on its way, and none leaves. */
void mount_set_held(bool held);

/* limits.c: the jobs' cgroup. */

int limits_open(struct err *err);
int limits_set(const struct vm_limits *limits, struct err *err);
int limits_freeze(bool frozen, struct err *err);
int limits_measure_memory(uint64_t *out_bytes, struct err *err);

/* inside.c: init, in namespaces of its own. */

int inside_start(struct err *err);
int inside_connect(int *out_fd, struct err *err);
/* If the name is new, so is the boot id. */
int inside_rename(const char *name, struct err *err);

/* outbound.c: takes the gateway's place in runtime/network/plan.h. */

int outbound_start(struct err *err);
/* Opens the connections that have waited for a look-up. */
void outbound_release(void);

/* resolver.c: carries look-ups, and remembers which name is behind each stand-in. */

/* Takes `fd`. */
int resolver_start(int fd, struct err *err);
void resolver_on_answer(struct span message);
/* The gateway is another sandbox's, or has forgotten this one: it knows none of the stand-ins. */
void resolver_doubt_all(void);
/* Whether the gateway may not know that stand-in. If `asks`, its name is then looked up again. */
bool resolver_doubts(uint32_t v4, bool asks);

/* orders.c */

void orders_obey(const struct init_frame *frame);
