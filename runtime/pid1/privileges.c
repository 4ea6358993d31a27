#include "runtime/pid1/privileges.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/seccomp/filter.h"

#define OOM_SCORE_ADJUSTMENT "500"
#define BIT(capability) ((uint64_t)1 << (capability))

/* Docker's defaults, without CAP_MKNOD. */
#define JOB_CAPABILITIES                                                               \
    (BIT(CAP_AUDIT_WRITE) | BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | \
     BIT(CAP_FSETID) | BIT(CAP_KILL) | BIT(CAP_NET_BIND_SERVICE) | BIT(CAP_NET_RAW) |  \
     BIT(CAP_SETFCAP) | BIT(CAP_SETGID) | BIT(CAP_SETPCAP) | BIT(CAP_SETUID) |         \
     BIT(CAP_SYS_CHROOT))

static int keep_capabilities(uint64_t kept, struct err *err)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct halves[] = {
        {.effective = (uint32_t)kept, .permitted = (uint32_t)kept},
        {.effective = (uint32_t)(kept >> 32), .permitted = (uint32_t)(kept >> 32)},
    };
    return syscall(SYS_capset, &header, halves) < 0 ? err_from_errno(err, "drop capabilities") : 0;
}

/* The bounding set limits only what exec grants, so init can narrow it once for all jobs. */
static int bound_capabilities(uint64_t kept, struct err *err)
{
    for (unsigned long capability = 0; capability < 64; capability++) {
        if ((kept & BIT(capability)) || prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
            continue;
        bool past_the_last = errno == EINVAL && capability > CAP_AUDIT_READ;
        return past_the_last ? 0 : err_from_errno(err, "narrow the capability bounding set");
    }
    return 0;
}

int privileges_drop_for_init(bool nests, struct err *err)
{
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return err_from_errno(err, "forbid tracing");
    if (bound_capabilities(JOB_CAPABILITIES, err) < 0 ||
        keep_capabilities(JOB_CAPABILITIES | BIT(CAP_SYS_ADMIN), err) < 0)
        return -1;
    return seccomp_filter_load(nests ? SECCOMP_FILTER_NEST : SECCOMP_FILTER_INIT, err);
}

int privileges_drop_for_keeper(bool nests, struct err *err)
{
    if (seccomp_filter_load(SECCOMP_FILTER_JOB, err) < 0)
        return -1;
    /* A user namespace that was mapped without privilege denies setgroups. */
    if (setgroups(0, NULL) < 0 && errno != EPERM)
        return err_from_errno(err, "drop supplementary groups");
    return nests ? 0 : keep_capabilities(JOB_CAPABILITIES, err);
}

void privileges_yield_memory(void)
{
    struct err ignored;
    file_printf_at(AT_FDCWD, "/proc/self/oom_score_adj", &ignored, OOM_SCORE_ADJUSTMENT);
}
