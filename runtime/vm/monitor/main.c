/*
 * paddock-vm: PID 1 of the sandbox around a VM. It serves runtime/vm/protocol.h.
 *
 *     daemon --+-- requests -- paddock-vm --+-- QMP --------- qemu
 *              +-- init's stream ----------+-- the link ----- | paddock-guest -- init -- jobs
 *     gateway ----- connections -----------+                  |       |
 *     the sandbox's files -- file server ------- FUSE --------+-------+
 *
 * All of it is within the sandbox's limits, and has no more privilege than a job of a namespace
 * sandbox. So whatever gets out of the guest has only come that far.
 */
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/pid1/events.h"
#include "runtime/pid1/handout.h"
#include "runtime/pid1/privileges.h"
#include "runtime/vm/monitor/monitor.h"
#include "runtime/vm/monitor/qemu.h"
#include "runtime/vm/start.h"

static int join_limits(struct err *err)
{
    OWNED_FD cgroup_fd = fd_if_open(INIT_FD_CGROUP);
    if (cgroup_fd >= 0 && file_printf_at(cgroup_fd, "cgroup.procs", err, "0") < 0)
        return -1;
    for (int number = INIT_FD_JOIN; number < INIT_FD_NEST; number++) {
        OWNED_FD fd = fd_if_open(number);
        if (fd >= 0 && write(fd, "0", 1) < 0)
            return err_from_errno(err, "join the sandbox's cgroup");
    }
    privileges_yield_memory();
    return 0;
}

static int start(struct err *err)
{
    if (getpid() != 1)
        return err_set(err, ERR_INVALID_ARGUMENT, "This program runs only inside a sandbox.");
    prctl(PR_SET_NAME, VM_PROGRAM, 0, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    /* Before anything is opened, which would take the number of one that is absent. */
    qemu_init(fd_if_open(VM_FD_KVM));
    int handout_fd = fd_if_open(INIT_FD_HANDOUT);
    int steered_fds[PLAN_SOCKET_COUNT];
    for (int i = 0; i < PLAN_SOCKET_COUNT; i++)
        steered_fds[i] = fd_if_open(INIT_FD_STEERED + i);
    close(INIT_FD_SPOOL);
    close(INIT_FD_OOM);
    if (join_limits(err) < 0)
        return -1;

    if (privileges_drop_for_init(false, err) < 0 || privileges_drop_for_keeper(false, err) < 0 ||
        events_open(err) < 0 || handout_listen(handout_fd, steered_fds, err) < 0)
        return -1;
    return control_listen(err);
}

int main(void)
{
    struct err err;
    if (start(&err) < 0) {
        log_line("%s", err.message);
        return EXIT_FAILURE;
    }
    /* The kernel ends the others when we do. */
    while (!machine_has_guest() || link_is_open()) {
        guest_turn();
        control_serve();
    }
    return EXIT_FAILURE;
}
