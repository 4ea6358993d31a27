/*
 * Keeps the daemon and the workers running. They start and end as a set: when one dies, the daemon
 * is killed, and the workers finish their requests and follow. That leaves one way to recover,
 * which the daemon takes at every start. The socket stays open here, so clients wait rather than
 * fail. This process is also the parent of every init that it started, and reaps them.
 *
 * The gateway is not one of the set, so sandboxes keep their connections when the daemon dies.
 * Nor is the edge, so clients on the network keep theirs.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/launcher.h"

/* A set that lives shorter than this is crashing, and the next one waits. */
#define HEALTHY_MS 1000
#define CRASHES_BEFORE_DELAY 3
#define CRASH_DELAY_US 250000

struct crew {
    pid_t daemon;
    int daemon_status;
    pid_t workers[LAUNCHER_WORKERS];
    size_t living;
};

_Static_assert(DAEMON_EXIT_CANT_START == PROGRAM_EXIT_CANT_START, "a failed exec exits with it");

static pid_t start_daemon(const struct launcher *launcher, const int worker_fds[LAUNCHER_WORKERS])
{
    int fds[DAEMON_FD_COUNT] = {
        [DAEMON_FD_LISTEN] = launcher->listen_fd,
        [DAEMON_FD_CONFIG] = launcher->config_fd,
        [DAEMON_FD_DENIALS] = launcher->gateway.fds[GATEWAY_FD_RING],
        [DAEMON_FD_DOOR] = launcher->edge.daemon_door_fd,
        [DAEMON_FD_SITE] = launcher->edge.fds[EDGE_FD_SITE],
    };
    memcpy(&fds[DAEMON_FD_WORKERS], worker_fds, LAUNCHER_WORKERS * sizeof(int));
    return program_start(&launcher->daemon, fds, ARRAY_LENGTH(fds));
}

static int start_worker(struct launcher *launcher, struct crew *crew, size_t index,
                        int daemon_fds[LAUNCHER_WORKERS])
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -1;
    OWNED_FD worker_fd = pair[0];
    daemon_fds[index] = pair[1];

    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) {
        /* It inherits our blocked signals, so a Ctrl-C leaves it to serve the shutdown. */
        program_die_with(parent);
        prctl(PR_SET_NAME, "paddock-worker");
        fd_close(&launcher->listen_fd);
        gateway_close_sockets(&launcher->gateway);
        edge_close(&launcher->edge);
        for (size_t i = 0; i <= index; i++)
            fd_close(&daemon_fds[i]);
        worker_serve(launcher, worker_fd);
        _exit(EXIT_SUCCESS);
    }
    if (pid < 0)
        return -1;
    crew->workers[index] = pid;
    crew->living++;
    return 0;
}

/* After a failure, the workers that did start see their sockets close, and end. */
static void start_crew(struct launcher *launcher, struct crew *crew)
{
    int daemon_fds[LAUNCHER_WORKERS];
    for (size_t i = 0; i < LAUNCHER_WORKERS; i++)
        daemon_fds[i] = -1;

    size_t started = 0;
    while (started < LAUNCHER_WORKERS && start_worker(launcher, crew, started, daemon_fds) == 0)
        started++;

    pid_t pid = started == LAUNCHER_WORKERS ? start_daemon(launcher, daemon_fds) : -1;
    if (pid < 0) {
        struct err err;
        err_from_errno(&err, "start the daemon");
        log_line("%s", err.message);
    } else {
        crew->daemon = pid;
        crew->living++;
    }
    for (size_t i = 0; i < LAUNCHER_WORKERS; i++)
        fd_close(&daemon_fds[i]);
}

static void signal_daemon(const struct crew *crew, int signal)
{
    if (crew->daemon > 0)
        kill(crew->daemon, signal);
}

static void reap(struct launcher *launcher, struct crew *crew)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        gateway_reap(&launcher->gateway, pid, status);
        edge_reap(&launcher->edge, pid, status);
        reload_reap(&launcher->reload, pid, status);
        if (pid == crew->daemon) {
            crew->daemon = 0;
            crew->daemon_status = status;
            crew->living--;
        }
        for (size_t i = 0; i < LAUNCHER_WORKERS; i++) {
            if (pid != crew->workers[i])
                continue;
            crew->workers[i] = 0;
            crew->living--;
            if (status != 0)
                signal_daemon(crew, SIGKILL);
        }
    }
}

/* Does what is due, and sleeps. Returns the signal that woke it, or 0. */
static int await_signal(struct launcher *launcher, const struct crew *crew, int signal_fd)
{
    bool needs_restart = false;
    int64_t disk_ms = disk_tend(launcher, &needs_restart);
    if (needs_restart)
        signal_daemon(crew, SIGTERM);
    int64_t gateway_ms = gateway_tend(&launcher->gateway);
    int64_t edge_ms = edge_tend(&launcher->edge);
    int64_t reload_ms = reload_tend(&launcher->reload);
    int64_t due_ms = MIN(MIN(gateway_ms, edge_ms), MIN(reload_ms, disk_ms));
    int64_t wait_ms = due_ms - clock_monotonic_ms();

    struct pollfd watched[] = {{.fd = signal_fd, .events = POLLIN},
                               {.fd = launcher->reload.inotify_fd, .events = POLLIN}};
    poll(watched, ARRAY_LENGTH(watched), due_ms == INT64_MAX ? -1 : (int)MAX(wait_ms, 0));

    struct signalfd_siginfo info;
    return read(signal_fd, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

static enum supervisor_end run_crews(struct launcher *launcher, int signal_fd)
{
    bool leaving = false;
    for (unsigned crashes = 0;;) {
        int64_t started_ms = clock_monotonic_ms();
        struct crew crew = {.daemon_status = -1};
        disk_mend(launcher);
        start_crew(launcher, &crew);
        launcher->facts.has_lost_writes &= !launcher->storage; /* until one can record that */
        while (crew.living > 0) {
            int signal = await_signal(launcher, &crew, signal_fd);
            leaving |= signal == SIGTERM || signal == SIGHUP;
            if (signal == SIGCHLD)
                reap(launcher, &crew);
            else if (signal > 0)
                signal_daemon(&crew, signal == SIGINT ? SIGINT : SIGTERM);
        }

        if (program_exited_with(crew.daemon_status, DAEMON_EXIT_SHUT_DOWN))
            return SUPERVISOR_SHUT_DOWN;
        if (leaving)
            return SUPERVISOR_LEFT_RUNNING;
        if (program_exited_with(crew.daemon_status, DAEMON_EXIT_CANT_START) &&
            !(launcher->storage && storage_has_failed(launcher->storage)))
            return SUPERVISOR_FAILED;

        log_line("the daemon ended (wait status %#x); starting it again", crew.daemon_status);
        crashes = clock_monotonic_ms() - started_ms < HEALTHY_MS ? crashes + 1 : 0;
        if (crashes >= CRASHES_BEFORE_DELAY)
            usleep(CRASH_DELAY_US);
    }
}

enum supervisor_end supervisor_run(struct launcher *launcher)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    OWNED_FD signal_fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signal_fd < 0) {
        log_line("watch for signals: %s", strerror(errno));
        return SUPERVISOR_FAILED;
    }

    enum supervisor_end end = run_crews(launcher, signal_fd);
    edge_stop(&launcher->edge);
    gateway_stop(&launcher->gateway);
    return end;
}
