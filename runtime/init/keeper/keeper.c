#include "runtime/init/keeper/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/keeper/cpus.h"
#include "runtime/init/keeper/launch.h"
#include "runtime/pid1/privileges.h"

enum keeper_fd {
    KEEPER_FD_SOCKET = 3,
    KEEPER_FD_JOIN,
    KEEPER_FD_NEST = KEEPER_FD_JOIN + KEEPER_JOINS_MAX,
    KEEPER_FD_COUNT = KEEPER_FD_NEST + KEEPER_NAMESPACES
};

int keeper_fork_error(struct err *err)
{
    if (errno == EAGAIN)
        return err_set(err, ERR_LIMIT,
                       "The sandbox has reached its limit of processes. End some with "
                       "process_kill, or raise pids with sandbox_update.");
    if (errno == ENOMEM)
        return err_set(err, ERR_LIMIT,
                       "The sandbox has no memory for another process. End some with "
                       "process_kill, or raise memory_mb with sandbox_update.");
    return err_from_errno(err, "start a process");
}

/* If init has hung up, there is nothing more to do. */
static void report(struct keeper_report *message, enum keeper_news news, bool idle)
{
    message->news = news;
    message->idle = idle;
    size_t length = news == KEEPER_FAILED ? sizeof(*message) : offsetof(struct keeper_report, err);
    if (send(KEEPER_FD_SOCKET, message, length, MSG_NOSIGNAL) < 0)
        _exit(EXIT_FAILURE);
}

/* `ps` shows the arguments, which can be overwritten but not lengthened. */
static void take_name(void)
{
    static const char name[] = "paddock-keeper";
    prctl(PR_SET_NAME, name, 0, 0, 0);
    size_t room = strlen(program_invocation_name);
    strncpy(program_invocation_name, room >= strlen(name) ? name : "keeper", room);
}

static int join_limits(const int *join_fds, struct err *err)
{
    for (int i = 0; i < KEEPER_JOINS_MAX; i++) {
        OWNED_FD fd = join_fds[i] < 0 ? -1 : KEEPER_FD_JOIN + i;
        if (fd >= 0 && write(fd, "0", 1) < 0)
            return err_from_errno(err, "join the sandbox's cgroup");
    }
    privileges_yield_memory();
    return 0;
}

/* Its memory stays that of init's user namespace, so no capability in the nest can trace it. */
static int enter_nest(struct err *err)
{
    for (int i = 0; i < KEEPER_NAMESPACES; i++) {
        OWNED_FD fd = KEEPER_FD_NEST + i;
        if (setns(fd, 0) < 0)
            return err_from_errno(err, "enter the jobs' namespaces");
    }
    return 0;
}

static int set_up(const struct keeper_home *home, struct err *err)
{
    bool nests = home->nest_fds[0] >= 0;
    take_name();
    if (join_limits(home->join_fds, err) < 0 || (nests && enter_nest(err) < 0))
        return -1;
    /* Only now, so that the root of the jobs' view is the cgroup that holds their limits. */
    if (!nests && unshare(CLONE_NEWCGROUP) < 0)
        return err_from_errno(err, "create a cgroup namespace");
    if (prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) < 0)
        return err_from_errno(err, "become a subreaper");
    return privileges_drop_for_keeper(nests, err);
}

/*
 * The job's first process announces itself. Left to the keeper, the news could be lost to a job
 * that begins by killing every process.
 */
static _Noreturn void become_job(const struct launch *launch, struct keeper_report *message)
{
    if (launch_enter(launch, &message->err) < 0) {
        report(message, KEEPER_FAILED, false);
        _exit(EXIT_FAILURE);
    }
    message->pid = getpid();
    launch_check_program(launch, &message->is_unrun);
    report(message, KEEPER_STARTED, false);
    launch_run(launch);
}

/* The child of a vfork allocates nothing, and changes no memory but `message` and `environ`. */
static pid_t fork_job(const struct launch *launch, struct keeper_report *message)
{
    // NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    pid_t pid;
    if (launch->start->kind == INIT_JOB_FILES)
        pid = fork();
    else
        pid = vfork();
    if (pid == 0)
        become_job(launch, message);
    // NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
    environ = NULL;
    return pid < 0 ? keeper_fork_error(&message->err) : pid;
}

static pid_t spawn(struct launch *launch, struct keeper_report *message)
{
    if (launch_prepare(launch, &message->err) < 0)
        return -1;

    /* The job inherits the mask, so it starts where the keeper is, and needn't be moved. */
    cpu_set_t all;
    bool narrowed = cpus_narrow(launch->start->limits.cpu_count, &all);
    pid_t pid = fork_job(launch, message);
    if (narrowed)
        sched_setaffinity(0, sizeof(all), &all);
    return pid;
}

/* Returns whether any child is left. */
static bool reap_all(int flags)
{
    pid_t pid;
    do
        pid = waitpid(-1, NULL, flags | __WALL);
    while (pid > 0);
    return pid == 0;
}

static int wait_for(pid_t first)
{
    int wait_status = 0;
    pid_t pid;
    do
        pid = waitpid(-1, &wait_status, __WALL);
    while (pid > 0 && pid != first);
    return wait_status;
}

static void keep(const struct init_start *start, int *stdio, struct keeper_report *message)
{
    struct launch launch = {.start = start, .stdio = stdio};
    message->is_unrun = false;
    pid_t pid = spawn(&launch, message);
    for (int i = 0; i <= STDERR_FILENO; i++)
        fd_close(&stdio[i]);

    if (pid > 0)
        message->wait_status = wait_for(pid);
    launch_finish(&launch);

    bool lingers = reap_all(WNOHANG);
    report(message, pid > 0 ? KEEPER_EXITED : KEEPER_FAILED, !lingers);
    if (lingers) {
        reap_all(0);
        report(message, KEEPER_EMPTIED, true);
    }
}

/* Exits when init hangs up, or if the job can't be read. */
static void receive_job(struct init_start *out_start, int *out_fds, struct buf *large)
{
    static uint8_t packet[KEEPER_PACKET_MAX];
    ssize_t length = fd_receive(KEEPER_FD_SOCKET, packet, sizeof(packet), out_fds, 4);
    if (length <= 0)
        _exit(EXIT_SUCCESS);

    OWNED_FD large_fd = out_fds[3];
    if (large_fd >= 0 && fd_read_all(large_fd, INIT_PAYLOAD_MAX, large) < 0)
        _exit(EXIT_FAILURE);
    struct span payload = large_fd >= 0 ? buf_span(large) : span_of(packet, (size_t)length);
    if (init_start_get(payload, out_start) < 0)
        _exit(EXIT_FAILURE);
}

/* It has init's signal mask, which blocks all, so only SIGKILL and SIGSTOP reach it. */
_Noreturn void keeper_main(int socket_fd, const struct keeper_home *home)
{
    int kept_fds[KEEPER_FD_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, socket_fd};
    memcpy(&kept_fds[KEEPER_FD_JOIN], home->join_fds, sizeof(home->join_fds));
    memcpy(&kept_fds[KEEPER_FD_NEST], home->nest_fds, sizeof(home->nest_fds));
    if (fd_arrange(kept_fds, KEEPER_FD_COUNT) < 0 ||
        fcntl(KEEPER_FD_SOCKET, F_SETFD, FD_CLOEXEC) < 0)
        _exit(EXIT_FAILURE);

    struct keeper_report message = {0};
    bool ready = set_up(home, &message.err) == 0;
    for (;;) {
        struct init_start start;
        int fds[4];
        OWNED_BUF large = {0};
        receive_job(&start, fds, &large);
        if (!ready) {
            /* The failure waited for a job, whose caller it can be shown to. */
            report(&message, KEEPER_FAILED, false);
            _exit(EXIT_FAILURE);
        }
        keep(&start, fds, &message);
    }
}
