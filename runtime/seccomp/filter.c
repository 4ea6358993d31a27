#include "runtime/seccomp/filter.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/embedded.h"

extern const struct embedded seccomp_files[];

static const char *const file_names[] = {
    [SECCOMP_FILTER_INIT] = "init.bpf",     [SECCOMP_FILTER_JOB] = "job.bpf",
    [SECCOMP_FILTER_DAEMON] = "daemon.bpf", [SECCOMP_FILTER_GATEWAY] = "gateway.bpf",
    [SECCOMP_FILTER_EDGE] = "edge.bpf",     [SECCOMP_FILTER_LAYERS] = "layers.bpf",
    [SECCOMP_FILTER_UNPACK] = "unpack.bpf", [SECCOMP_FILTER_ARCHIVER] = "archiver.bpf",
    [SECCOMP_FILTER_PULLER] = "puller.bpf", [SECCOMP_FILTER_LOADER] = "loader.bpf",
    [SECCOMP_FILTER_NEST] = "nest.bpf",     [SECCOMP_FILTER_FRONT] = "front.bpf",
    [SECCOMP_FILTER_LOOP] = "loop.bpf",
};

int seccomp_filter_load(enum seccomp_filter filter, struct err *err)
{
    struct span code = embedded_find(seccomp_files, file_names[filter]);
    struct sock_fprog program = {
        .len = (unsigned short)(code.length / sizeof(struct sock_filter)),
        .filter = (struct sock_filter *)code.data,
    };
    unsigned flags = SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) < 0)
        return err_from_errno(err, "load the seccomp filter %s", file_names[filter]);
    return 0;
}

int seccomp_filter_before_loop(struct err *err)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_from_errno(err, "give up new privileges");
    return seccomp_filter_load(SECCOMP_FILTER_LOOP, err);
}
