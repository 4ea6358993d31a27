/* paddock shutdown */
#include "integrations/cli/shutdown.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/launcher/options.h"

#define LOCK_POLL_US 10000

static bool is_locked(const struct paths *paths)
{
    OWNED_FD state_fd = open(paths->state, O_PATH | O_DIRECTORY | O_CLOEXEC);
    OWNED_FD fd = state_fd < 0 ? -1 : openat(state_fd, LAUNCHER_LOCK_NAME, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

int shutdown_daemon(const struct daemon *daemon, struct err *err)
{
    /*
     * A socket that nobody listens on was left by a launcher whose sandboxes may still run, and it
     * takes a daemon to stop those. A lock without a socket is a launcher on its way in or out.
     */
    int64_t deadline_ms = clock_monotonic_ms() + DAEMON_RETRY_MS;
    while (!daemon_has_socket(&daemon->paths)) {
        if (!is_locked(&daemon->paths))
            return 0;
        if (clock_monotonic_ms() > deadline_ms)
            return err_set(err, ERR_UNAVAILABLE, "A launcher holds %s/%s, but has no socket.",
                           daemon->paths.state, LAUNCHER_LOCK_NAME);
        usleep(LOCK_POLL_US);
    }

    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_hello("shutdown", NULL, &hello, err) < 0 ||
        daemon_open(daemon, hello, DAEMON_SLOW_ANSWER, &connection, err) < 0)
        return -1;
    fd_close(&connection.fd);
    return daemon_await_exit(connection.answer, 0, err);
}

/* Its launcher can't be watched from here, so the answer has to do. */
static int shutdown_remote(const struct daemon *daemon, struct err *err)
{
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_hello("shutdown", NULL, &hello, err) < 0)
        return -1;
    return daemon_open(daemon, hello, DAEMON_SLOW_ANSWER | DAEMON_SEND_ONCE, &connection, err);
}

static int run(const struct arguments *arguments, struct err *err)
{
    struct daemon daemon;
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0)
        return -1;
    if (daemon.url)
        return shutdown_remote(&daemon, err);
    if (daemon.choice != DAEMON_MEMBER)
        return shutdown_daemon(&daemon, err);

    /* A member may have a daemon of their own, from before they joined the group. */
    daemon.choice = DAEMON_NOT_A_MEMBER;
    if (paths_own(&daemon.paths, err) < 0 || !daemon_has_socket(&daemon.paths))
        return err_set(err, ERR_DENIED,
                       "Only root may stop the system service: sudo paddock shutdown");
    return shutdown_daemon(&daemon, err);
}

static const struct flag flags[] = {
    DAEMON_URL_FLAG,
    {0},
};

const struct command shutdown_command = {
    .name = "shutdown",
    .summary = "Stop the daemon and its sandboxes, keeping their files",
    .details = "It returns once they are gone, and does nothing if none runs. A remote one needs "
               "an --admin token, and can be started again only on its own host.",
    .syntax = {.flags = flags},
    .run = run,
};
