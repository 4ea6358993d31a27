#include "integrations/cli/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "integrations/cli/daemon.h"
#include "integrations/cli/daemon_log.h"
#include "integrations/cli/program.h"
#include "integrations/cli/systemd.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/options.h"

#define READY_FD 3
#define READY_WAIT_MS 45000
#define EXIT_WAIT_MS 5000
#define UNIT_POLL_US 10000

/* What the launcher is to be told. */
struct launch {
    char program[PATH_MAX];
    char storage[16];
    char pool_mb[24];
    char total_memory_mb[24];
    char socket_gid[24]; /* empty if there is none */
    bool has_ready_fd;
    bool in_new_scope;
};

int launch_load_config(const struct paths *paths, struct config *out_config, struct err *err)
{
    OWNED_FD fd = open(paths->config, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return err_from_errno(err, "open %s", paths->config);
    return config_load(fd, paths->config, out_config, err);
}

static int launch_init(struct launch *launch, const struct paths *paths, struct err *err)
{
    CLEANUP(config_free) struct config config = {0};
    if (launch_load_config(paths, &config, err) < 0 ||
        paths_program(LAUNCHER_PROGRAM, launch->program, err) < 0)
        return -1;

    snprintf(launch->storage, sizeof(launch->storage), "%s", config.storage);
    snprintf(launch->pool_mb, sizeof(launch->pool_mb), "%" PRIu64, config.pool_mb);
    snprintf(launch->total_memory_mb, sizeof(launch->total_memory_mb), "%" PRIu64,
             config.total_memory_mb);
    if (config.socket_gid != (gid_t)-1)
        snprintf(launch->socket_gid, sizeof(launch->socket_gid), "%u", config.socket_gid);
    return 0;
}

static int launch_exec(const struct launch *launch, const struct paths *paths, struct err *err)
{
    const char *argv[12] = {
        launch->program, "--storage",         launch->storage,         "--pool-mb",
        launch->pool_mb, "--total-memory-mb", launch->total_memory_mb,
    };
    size_t count = 7;
    if (launch->socket_gid[0]) {
        argv[count++] = "--socket-gid";
        argv[count++] = launch->socket_gid;
    }
    char ready_fd[8];
    if (launch->has_ready_fd) {
        snprintf(ready_fd, sizeof(ready_fd), "%d", READY_FD);
        argv[count++] = "--ready-fd";
        argv[count++] = ready_fd;
    }

    /* It may have been relative to the folder that we now leave. */
    if (paths->kind == PATHS_HOME && setenv("PADDOCK_HOME", paths->config, 1) < 0)
        return err_no_memory(err);
    if (chdir("/") < 0)
        return err_from_errno(err, "change to /");
    umask(022);

    if (systemd_owns_cgroups() && (launch->in_new_scope || !systemd_has_delegated())) {
        systemd_exec_in_scope(argv, err);
        log_line("going on without a cgroup from systemd: %s", err->message);
    }
    return program_exec(launch->program, argv, err);
}

int launch_here(const struct paths *paths, bool in_new_scope, struct err *err)
{
    struct launch launch = {.in_new_scope = in_new_scope};
    if (launch_init(&launch, paths, err) < 0)
        return -1;
    return launch_exec(&launch, paths, err);
}

static bool becomes_readable(int fd, int wait_ms)
{
    return TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, wait_ms)) > 0;
}

/*
 * Runs in a child that lives only while the launcher starts. So the launcher is left as nobody's
 * descendant, which saves it from an editor that kills the whole tree of its MCP server, and yet
 * we learn how it ended if it ends early.
 */
static int watch_start(const struct launch *launch, const struct paths *paths, int log_fd,
                       struct err *err)
{
    int ready[2];
    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null_fd < 0 || fd_arrange((int[]){null_fd, null_fd, log_fd}, 3) < 0 || setsid() < 0 ||
        pipe2(ready, O_CLOEXEC) < 0)
        return err_from_errno(err, "detach");

    pid_t pid = fork();
    if (pid < 0)
        return err_from_errno(err, "fork");
    if (pid == 0) {
        if (fd_arrange((int[]){STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, ready[1]}, 4) < 0)
            return err_from_errno(err, "pass on descriptors");
        return launch_exec(launch, paths, err);
    }

    close(ready[1]);
    if (!becomes_readable(ready[0], READY_WAIT_MS))
        return err_set(err, ERR_UNAVAILABLE, "the launcher is not ready after %d s",
                       READY_WAIT_MS / 1000);
    if (daemon_is_listening(paths))
        return 0;

    int status = 0;
    OWNED_FD pid_fd = pidfd_open(pid, 0);
    if (pid_fd >= 0 && !becomes_readable(pid_fd, EXIT_WAIT_MS))
        return 0;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "wait for the launcher");
    if (WIFSIGNALED(status))
        return err_set(err, ERR_INTERNAL, "the launcher died: %s", strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) == LAUNCHER_EXIT_BUSY ? 0 : WEXITSTATUS(status);
}

static int start_unit(const struct paths *paths, struct err *err)
{
    if (systemd_start_unit(err) < 0)
        return -1;

    int64_t deadline_ms = clock_monotonic_ms() + DAEMON_RETRY_MS;
    while (!daemon_is_listening(paths)) {
        if (clock_monotonic_ms() > deadline_ms)
            return err_set(err, ERR_UNAVAILABLE,
                           "The system service did not start. See: " SYSTEMD_LOG_COMMAND);
        usleep(UNIT_POLL_US);
    }
    return 0;
}

int launch_detached(const struct paths *paths, struct err *err)
{
    /* This comes first even for systemd, so that the user is the one who sees a config error. */
    struct launch launch = {.has_ready_fd = true};
    if (launch_init(&launch, paths, err) < 0)
        return -1;
    if (paths->kind == PATHS_SYSTEM && systemd_is_running() && systemd_has_unit())
        return start_unit(paths, err);

    OWNED_FD log_fd = -1;
    if (daemon_log_open(paths, &log_fd, err) < 0)
        return err_wrap(err, "The daemon is not running, and this user can't start it");
    off_t log_start = lseek(log_fd, 0, SEEK_END);

    pid_t pid = fork();
    if (pid == 0) {
        int code = watch_start(&launch, paths, log_fd, err);
        if (code < 0)
            log_line("%s", err->message);
        _exit(code == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    }

    int status = 0;
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "start the daemon");
    if (status == 0)
        return 0;

    OWNED_BUF said = {0};
    daemon_log_tail(log_fd, log_start, &said);
    return err_set(err, ERR_UNAVAILABLE, "The daemon failed to start. From %s/%s:\n%s",
                   paths->state, PATHS_LOG_NAME, buf_string(&said));
}
