#include "runtime/init/keepers.h"

#include <errno.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/connection.h"
#include "runtime/init/heap.h"
#include "runtime/pid1/events.h"

/* An idle keeper is an eighth of an idle sandbox's memory, and a new one takes half a millisecond.
 */
#define IDLE_MS 30000

/* It is listed from its birth until init has reaped it. */
struct keeper {
    struct list link;
    pid_t pid;
    struct watch socket; /* closed once it is on its way out */
    struct lease *lease;
};

static struct list keepers = {&keepers, &keepers};
static struct keeper_home home;
static struct timer idle_timer;

static struct keeper *find_idle(void)
{
    list_for_each(struct keeper, keeper, &keepers, link)
        if (!keeper->lease && keeper->socket.fd >= 0)
            return keeper;
    return NULL;
}

static struct keeper *find_by_pid(pid_t pid)
{
    list_for_each(struct keeper, keeper, &keepers, link)
        if (keeper->pid == pid)
            return keeper;
    return NULL;
}

static struct lease *end_lease(struct keeper *keeper)
{
    keeper->lease->keeper = NULL;
    return TAKE(keeper->lease);
}

/* Returns whether there was a report. */
static bool receive_report(struct keeper *keeper)
{
    struct keeper_report report = {0};
    ssize_t length = recv(keeper->socket.fd, &report, sizeof(report), MSG_DONTWAIT);
    if (length <= 0) {
        if (length == 0 || errno != EAGAIN)
            watch_close(&keeper->socket);
        return false;
    }

    struct lease *lease = keeper->lease;
    if (!lease)
        return true;
    if (report.idle) {
        /* One idle keeper makes a series of commands fast. More would only cost memory. */
        if (find_idle())
            watch_close(&keeper->socket);
        end_lease(keeper);
        timer_start(&idle_timer, IDLE_MS);
    }
    report.err.message[ERR_MESSAGE_MAX - 1] = '\0';
    lease->on_report(lease, &report);
    return true;
}

static void on_socket_ready(struct watch *watch)
{
    receive_report(CONTAINER_OF(watch, struct keeper, socket));
}

static pid_t fork_into_cgroup(void)
{
    if (home.cgroup_fd < 0)
        return fork();

    /* Moving a process later would wait on a lock that all of the host's forks take. */
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)home.cgroup_fd};
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
}

static int make_keeper(struct keeper **out_keeper, struct err *err)
{
    OWNED struct keeper *keeper = calloc(1, sizeof(*keeper));
    if (!keeper)
        return err_no_memory(err);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return err_from_errno(err, "create a socket for a keeper");
    OWNED_FD far_fd = ends[1];

    keeper->socket = watch_of(ends[0], on_socket_ready);
    keeper->pid = watch_set(&keeper->socket, EPOLLIN) < 0 ? -1 : fork_into_cgroup();
    if (keeper->pid == 0) {
        connection_free_buffers();
        heap_shrink();
        keeper_main(far_fd, &home);
    }
    if (keeper->pid < 0) {
        keeper_fork_error(err);
        watch_close(&keeper->socket);
        return -1;
    }

    list_append(&keepers, &keeper->link);
    *out_keeper = TAKE(keeper);
    return 0;
}

/* Beside other jobs it stays, since those may leave no pid or memory for another. */
static void on_idle(UNUSED struct timer *timer)
{
    list_for_each(struct keeper, keeper, &keepers, link)
        if (keeper->lease)
            return;
    keepers_dismiss_idle();
    heap_trim();
}

void keepers_open(const struct keeper_home *given)
{
    home = *given;
    timer_init(&idle_timer, on_idle);

    /* If this fails, the first job tries again, and has a caller to tell. */
    struct keeper *keeper;
    struct err ignored;
    make_keeper(&keeper, &ignored);
}

static int send_job(const struct keeper *keeper, struct span payload, const int stdio[3])
{
    if (payload.length <= KEEPER_PACKET_MAX)
        return fd_send(keeper->socket.fd, payload, stdio, 3);

    OWNED_FD fd = memfd_create("job", MFD_CLOEXEC);
    if (fd < 0 || fd_write_all(fd, payload) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    const int fds[] = {stdio[0], stdio[1], stdio[2], fd};
    return fd_send(keeper->socket.fd, span_of("", 1), fds, ARRAY_LENGTH(fds));
}

int keepers_lend(struct lease *lease, const struct init_start *start, const int stdio[3],
                 struct err *err)
{
    struct init_start without_input = *start;
    without_input.input = span_of("", 0);
    OWNED_BUF payload = {0};
    init_start_put(&payload, &without_input);
    if (payload.failed)
        return err_no_memory(err);

    /* An idle keeper's socket is empty, so sending never blocks. It may have just been killed. */
    struct keeper *keeper = find_idle();
    if (keeper && send_job(keeper, buf_span(&payload), stdio) < 0)
        watch_close(&TAKE(keeper)->socket);
    if (!keeper) {
        if (make_keeper(&keeper, err) < 0)
            return -1;
        if (send_job(keeper, buf_span(&payload), stdio) < 0)
            return err_from_errno(err, "hand the job to its keeper");
    }

    keeper->lease = lease;
    lease->keeper = keeper;
    return 0;
}

pid_t lease_pid(const struct lease *lease)
{
    return lease->keeper ? lease->keeper->pid : 0;
}

bool keepers_have(pid_t pid)
{
    return find_by_pid(pid) != NULL;
}

bool keepers_on_child(pid_t pid, int wait_status)
{
    struct keeper *keeper = find_by_pid(pid);
    if (!keeper)
        return false;
    if (WIFSTOPPED(wait_status)) {
        kill(pid, SIGCONT);
        return true;
    }

    /* After this, a child that has yet to announce itself can't, and exits without running. */
    shutdown(keeper->socket.fd, SHUT_RD);
    while (receive_report(keeper))
        continue;
    watch_close(&keeper->socket);
    list_remove(&keeper->link);

    struct lease *lease = keeper->lease ? end_lease(keeper) : NULL;
    free(keeper);
    if (lease)
        lease->on_lost(lease);
    return true;
}

void keepers_dismiss_idle(void)
{
    for (struct keeper *keeper; (keeper = find_idle());)
        watch_close(&keeper->socket);
}
