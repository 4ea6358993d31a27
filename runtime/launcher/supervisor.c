/*
 * Keeps the daemon and the workers running. They start and end as a set: when one dies, the daemon
 * is killed, and the workers finish their requests and follow. That leaves one way to recover,
 * which the daemon takes at every start. The socket stays open here, so clients wait rather than
 * fail. This process is also the parent of every init that it started, and reaps them.
 */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/prctl.h>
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

/* A change of id clears this, so it comes after. */
static void die_with(pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
}

static int give_up_privilege(const struct launcher *launcher)
{
    /* Exec then takes the capabilities away, even from a user namespace's root. Where we have none
     * to begin with, the kernel refuses, and it doesn't matter. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0 && geteuid() == 0 &&
        launcher->facts.rootless)
        return -1;
    if (!launcher->facts.rootless &&
        (setgroups(0, NULL) < 0 || setresgid(IDS_DAEMON, IDS_DAEMON, IDS_DAEMON) < 0 ||
         setresuid(IDS_DAEMON, IDS_DAEMON, IDS_DAEMON) < 0))
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

static _Noreturn void exec_daemon(const struct launcher *launcher, pid_t parent,
                                  const int worker_fds[LAUNCHER_WORKERS])
{
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    int fds[DAEMON_FD_COUNT + 1] = {
        [STDIN_FILENO] = null_fd,
        [STDOUT_FILENO] = null_fd,
        [STDERR_FILENO] = STDERR_FILENO,
        [DAEMON_FD_LISTEN] = launcher->listen_fd,
        [DAEMON_FD_CONFIG] = launcher->config_fd,
        [DAEMON_FD_COUNT] = launcher->daemon_program_fd,
    };
    memcpy(&fds[DAEMON_FD_WORKERS], worker_fds, LAUNCHER_WORKERS * sizeof(int));

    char name[] = "paddockd";
    if (null_fd >= 0 && fchdir(launcher->store_fd) == 0 && give_up_privilege(launcher) == 0 &&
        fd_arrange(fds, ARRAY_LENGTH(fds)) == 0) {
        die_with(parent);
        fcntl(DAEMON_FD_COUNT, F_SETFD, FD_CLOEXEC);
        fexecve(DAEMON_FD_COUNT, (char *[]){name, NULL}, (char *[]){NULL});
    }
    log_line("start %s: %s", name, strerror(errno));
    _exit(DAEMON_EXIT_CANT_START);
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
        die_with(parent);
        prctl(PR_SET_NAME, "paddock-worker");
        fd_close(&launcher->listen_fd);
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

    pid_t parent = getpid();
    pid_t pid = started == LAUNCHER_WORKERS ? fork() : -1;
    if (pid == 0)
        exec_daemon(launcher, parent, daemon_fds);
    if (pid < 0) {
        log_line("start the daemon: %s", strerror(errno));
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

static void reap(struct crew *crew)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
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

static bool exited_with(int status, enum daemon_exit code)
{
    return WIFEXITED(status) && WEXITSTATUS(status) == (int)code;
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

    bool leaving = false;
    for (unsigned crashes = 0;;) {
        int64_t started_ms = clock_monotonic_ms();
        struct crew crew = {.daemon_status = -1};
        start_crew(launcher, &crew);
        while (crew.living > 0) {
            int signal = sigwaitinfo(&signals, NULL);
            leaving |= signal == SIGTERM || signal == SIGHUP;
            if (signal == SIGCHLD)
                reap(&crew);
            else if (signal > 0)
                signal_daemon(&crew, signal == SIGINT ? SIGINT : SIGTERM);
        }

        if (exited_with(crew.daemon_status, DAEMON_EXIT_SHUT_DOWN))
            return SUPERVISOR_SHUT_DOWN;
        if (leaving)
            return SUPERVISOR_LEFT_RUNNING;
        if (exited_with(crew.daemon_status, DAEMON_EXIT_CANT_START))
            return SUPERVISOR_FAILED;

        log_line("the daemon ended (wait status %#x); starting it again", crew.daemon_status);
        crashes = clock_monotonic_ms() - started_ms < HEALTHY_MS ? crashes + 1 : 0;
        if (crashes >= CRASHES_BEFORE_DELAY)
            usleep(CRASH_DELAY_US);
    }
}
