/* paddockd: the tools and the state. The launcher starts it, without any privilege. */
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>

#include "mcp-server/access/oidc.h"
#include "mcp-server/local/local.h"
#include "mcp-server/rpc/listener.h"
#include "mcp-server/runner/luggage.h"
#include "runtime/base/log.h"
#include "runtime/loop/socket.h"
#include "runtime/seccomp/filter.h"

static void interrupt_main(void *server)
{
    struct err err;
    if (server_shut_down(server, &err) < 0)
        log_line("shut down: %s", err.message);
    fiber_stop_loop();
}

static void on_interrupt(uv_signal_t *watch, int signal UNUSED)
{
    struct err err;
    if (fiber_start(interrupt_main, watch->data, NULL, &err) < 0)
        log_line("shut down: %s", err.message);
}

/* SIGTERM just kills us. Nothing is lost by that, and the sandboxes run on. */
static int watch_signals(struct server *server, struct err *err)
{
    static uv_signal_t interrupt;
    interrupt.data = server;
    if (uv_signal_init(uv_default_loop(), &interrupt) < 0 ||
        uv_signal_start(&interrupt, on_interrupt, SIGINT) < 0)
        return err_set(err, ERR_INTERNAL, "SIGINT can't be watched.");

    sigset_t none;
    sigemptyset(&none);
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}

/* From here on we can open no file, make no socket and run no program. No client is heard before.
 */
static int confine(struct err *err)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return err_from_errno(err, "refuse debuggers");
    return seccomp_filter_load(SECCOMP_FILTER_DAEMON, err);
}

static int start(struct server *server, struct err *err)
{
    prctl(PR_SET_NAME, "paddockd");
    if (runtime_open(&server->runtime, err) < 0 || tools_load(err) < 0 ||
        request_keys_new(&server->runtime, &server->request_keys, err) < 0 ||
        socket_prepare(err) < 0 || confine(err) < 0 || runtime_start(&server->runtime, err) < 0 ||
        credentials_new(&server->runtime, local_review, &server->credentials, err) < 0 ||
        cluster_start(&server->runtime, &luggage, err) < 0 ||
        listener_open_socket(DAEMON_FD_LISTEN, local_serve_connection, server, err) < 0)
        return -1;

    uint16_t port = server->runtime.facts.edge_port;
    server->has_edge = port != 0;
    if (!server->has_edge)
        return 0;
    if (site_import(DAEMON_FD_SITE, port, &server->site, err) < 0 ||
        (server->site.oidc && oidc_new(&server->runtime, &server->site, &server->oidc, err) < 0))
        return -1;
    return listener_open_door(DAEMON_FD_DOOR, local_serve_connection, server, &server->has_edge,
                              err);
}

static void start_main(void *context)
{
    struct server *server = context;
    struct err err;
    if (start(server, &err) == 0)
        return;
    log_line("%s", err.message);
    server->exit_code = DAEMON_EXIT_CANT_START;
    fiber_stop_loop();
}

int main(void)
{
    static struct server server = {.exit_code = EXIT_FAILURE};
    struct err err;
    /* A transfer's buffers are then reused, and not faulted in anew for each piece. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    /* Before there is any fiber, since each has a signal mask of its own. */
    if (seccomp_filter_before_loop(&err) < 0 || watch_signals(&server, &err) < 0 ||
        fiber_start(start_main, &server, NULL, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_FAILURE;
    }
    fiber_run_loop();
    store_close(server.runtime.store);
    return server.exit_code;
}
