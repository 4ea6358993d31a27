/*
 * paddock-init: PID 1 of a sandbox. It serves protocol.h, with one thread and one loop.
 *
 *     daemon -- connection -- requests -- jobs -- keepers --+-- keeper -- a job's processes
 *                                  \      /  \              |   (inside the sandbox's limits)
 *                                   waits    input, capture -- tapes -- spool
 *
 * Init is outside the limits, so that it answers when memory or pids have run out. In return, no
 * job may make it grow or wait: each table and buffer has a bound, and it opens no file that a job
 * could have replaced. The launcher ends it with SIGKILL.
 */
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/init/children.h"
#include "runtime/init/connection.h"
#include "runtime/init/heap.h"
#include "runtime/init/jobs.h"
#include "runtime/init/requests.h"
#include "runtime/init/waits.h"
#include "runtime/pid1/handout.h"
#include "runtime/pid1/privileges.h"

static void on_connection_lost(void)
{
    waits_drop_all();
    jobs_release_transfers();
}

static int start(struct err *err)
{
    static const struct connection_handlers handlers = {requests_handle, on_connection_lost};

    /* Anywhere else, its kill(-1) would reach the user's own processes. */
    if (getpid() != 1)
        return err_set(err, ERR_INVALID_ARGUMENT, "This program runs only inside a sandbox.");
    prctl(PR_SET_NAME, "paddock-init", 0, 0, 0);
    heap_open();
    umask(022);

    /* Before anything is opened, which would take the number of one that is absent. */
    struct keeper_home home = {.cgroup_fd = fd_if_open(INIT_FD_CGROUP)};
    for (int i = 0; i < KEEPER_JOINS_MAX; i++)
        home.join_fds[i] = fd_if_open(INIT_FD_JOIN + i);
    for (int i = 0; i < KEEPER_NAMESPACES; i++)
        home.nest_fds[i] = fd_if_open(INIT_FD_NEST + i);
    jobs_open(fd_if_open(INIT_FD_SPOOL), fd_if_open(INIT_FD_OOM));
    int handout_fd = fd_if_open(INIT_FD_HANDOUT);
    int steered_fds[PLAN_SOCKET_COUNT];
    for (int i = 0; i < PLAN_SOCKET_COUNT; i++)
        steered_fds[i] = fd_if_open(INIT_FD_STEERED + i);

    if (privileges_drop_for_init(home.nest_fds[0] >= 0, err) < 0 || events_open(err) < 0 ||
        children_watch(err) < 0 || connection_listen(INIT_FD_LISTEN, &handlers, err) < 0 ||
        handout_listen(handout_fd, steered_fds, err) < 0)
        return -1;
    keepers_open(&home);
    return 0;
}

int main(void)
{
    struct err err;
    if (start(&err) < 0) {
        log_line("%s", err.message);
        return EXIT_FAILURE;
    }

    for (;;) {
        events_turn();
        waits_advance();
        jobs_tidy();
    }
}
