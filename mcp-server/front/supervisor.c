#include "mcp-server/front/supervisor.h"

#include <signal.h>
#include <sys/wait.h>

#include "mcp-server/front/start.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/edge.h"

/* Kubernetes gives a pod 30 seconds, unless it is told otherwise. */
#define LEAVE_MS 25000

static struct {
    sigset_t signals;
    struct launcher_facts facts;
    struct edge edge;
    struct service router;
} front = {
    .facts.rootless = true,
    .router = {.program = {.name = FRONT_PROGRAM,
                           .argument = FRONT_ROUTER_ARGUMENT,
                           .rootless = true,
                           .folder_fd = -1},
               .title = "the router"},
};

/* The children inherit this, so only we decide when they end. */
static void block_signals(void)
{
    static const int heard[] = {SIGCHLD, SIGHUP, SIGINT, SIGTERM, EDGE_LEAVE_SIGNAL};
    sigemptyset(&front.signals);
    for (size_t i = 0; i < ARRAY_LENGTH(heard); i++)
        sigaddset(&front.signals, heard[i]);
    sigprocmask(SIG_BLOCK, &front.signals, NULL);
}

/* Returns whether it was one that asks us to leave. */
static bool await_signal(int64_t deadline_ms)
{
    int64_t wait_ms = MAX(deadline_ms - clock_monotonic_ms(), 0);
    struct timespec wait = {wait_ms / 1000, wait_ms % 1000 * 1000000};
    int signal = sigtimedwait(&front.signals, NULL, deadline_ms == INT64_MAX ? NULL : &wait);
    return signal == SIGHUP || signal == SIGINT || signal == SIGTERM;
}

static int open_edge(const struct listeners_wanted *wanted, struct err *err)
{
    const struct edge_options options = {
        .listeners = *wanted,
        .site_fd = FRONT_FD_SITE,
        .certificate_fd = fd_if_open(FRONT_FD_CERTIFICATE),
        .key_fd = fd_if_open(FRONT_FD_KEY),
    };
    if (edge_open(&front.edge, &options, -1, &front.facts, err) < 0)
        return -1;
    if (front.facts.edge_port == 0)
        return err_set(err, ERR_UNAVAILABLE, "A front can't do without its edge.");
    log_line(address_is_v4(&wanted->address) ? "listening on %s:%u" : "listening on [%s]:%u",
             address_format(&wanted->address).text, front.facts.edge_port);
    return 0;
}

static int64_t tend_router(void)
{
    const int fds[FRONT_FD_COUNT] = {
        [FRONT_FD_SETTINGS] = FRONT_FD_SETTINGS,
        [FRONT_FD_CLUSTER_KEY] = FRONT_FD_CLUSTER_KEY,
        [FRONT_FD_SITE] = -1,
        [FRONT_FD_CERTIFICATE] = -1,
        [FRONT_FD_KEY] = -1,
        [FRONT_FD_DOOR] = front.edge.daemon_door_fd,
    };
    return service_tend(&front.router, fds, ARRAY_LENGTH(fds));
}

static int keep_running(struct err *err)
{
    for (;;) {
        int64_t router_ms = tend_router();
        int64_t edge_ms = edge_tend(&front.edge);
        if (await_signal(MIN(router_ms, edge_ms)))
            return 0;
        int status;
        for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
            if (service_reap(&front.router, pid, status) < 0 ||
                service_reap(&front.edge.service, pid, status) < 0)
                return err_set(err, ERR_UNAVAILABLE, "The front could not start.");
    }
}

/* A second signal cuts it short. */
static void let_requests_finish(void)
{
    pid_t *edge = &front.edge.service.pid;
    log_line("leaving, once the requests under way have finished");
    edge_close(&front.edge);
    if (*edge > 0)
        kill(*edge, EDGE_LEAVE_SIGNAL);
    int64_t deadline_ms = clock_monotonic_ms() + LEAVE_MS;
    while (*edge > 0 && clock_monotonic_ms() < deadline_ms && !await_signal(deadline_ms))
        if (waitpid(*edge, NULL, WNOHANG) != 0)
            *edge = 0;
    if (*edge > 0)
        log_line("cutting off the requests that are still under way");
}

int supervisor_run(const struct listeners_wanted *wanted, struct err *err)
{
    block_signals();
    if (open_edge(wanted, err) < 0 ||
        program_open_file(FRONT_PROGRAM, &front.router.program.program_fd, err) < 0)
        return -1;
    int result = keep_running(err);
    if (result == 0)
        let_requests_finish();
    edge_stop(&front.edge);
    service_stop(&front.router);
    return result;
}
