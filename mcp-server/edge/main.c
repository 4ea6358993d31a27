/*
 * paddock-edge: the way in from the network. See protocol.h for how it is started.
 *
 * A client goes from listener.c to connection.c, which reads its requests. routes.c has guard.c
 * check each one, and picks its handler. That reaches the daemon through door.c.
 */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sysexits.h>
#include <time.h>
#include <unistd.h>

#include "mcp-server/edge/departure.h"
#include "mcp-server/edge/listener.h"
#include "mcp-server/edge/protocol.h"
#include "mcp-server/edge/routes.h"
#include "mcp-server/edge/seats.h"
#include "mcp-server/edge/tls.h"
#include "mcp-server/link/link.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"

static bool is_given[EDGE_FD_COUNT];
static struct site site;

/* Before anything is opened, which could take a closed one's number. Those get a dummy. */
static int take_stock(struct err *err)
{
    for (int fd = 0; fd < EDGE_FD_COUNT; fd++) {
        is_given[fd] = fcntl(fd, F_GETFD) >= 0;
        if (!is_given[fd] && open("/dev/null", O_RDWR | O_CLOEXEC) != fd)
            return err_from_errno(err, "open /dev/null");
    }
    return 0;
}

static int refuse_strange_start(struct err *err)
{
    return err_set(err, ERR_INVALID_ARGUMENT, "Only paddock-launcher can start the edge.");
}

static int open_tls(struct err *err)
{
    if (!is_given[EDGE_FD_CERTIFICATE] || !is_given[EDGE_FD_KEY])
        return refuse_strange_start(err);
    return tls_load(EDGE_FD_CERTIFICATE, EDGE_FD_KEY, err);
}

static int open_links(struct err *err)
{
    OWNED_FD key_fd = EDGE_FD_KEY;
    return is_given[EDGE_FD_KEY] ? link_load_key(key_fd, err) : refuse_strange_start(err);
}

static int confine(struct err *err)
{
    tzset(); /* it reads a file, on first use */
    if (landlock_confine(&(struct landlock_rules){0}, err) < 0)
        return -1;
    return seccomp_filter_load(SECCOMP_FILTER_EDGE, err);
}

/* Nobody is heard before the loop runs, and by then we are confined. */
static int start(struct err *err)
{
    if (!is_given[EDGE_FD_DOOR] || !is_given[EDGE_FD_SITE] || !is_given[EDGE_FD_LISTEN])
        return refuse_strange_start(err);
    if (seccomp_filter_before_loop(err) < 0)
        return -1;
    signal(SIGPIPE, SIG_IGN);
    /* Large bodies go back to the system at once, and a request's buffers cost no system call. */
    mallopt(M_MMAP_THRESHOLD, 512 * KIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    json_object_seed(0); /* it reads /dev/urandom, on first use */

    uint16_t port;
    OWNED_FD site_fd = EDGE_FD_SITE;
    if (listener_port(EDGE_FD_LISTEN, &port, err) < 0 || site_import(site_fd, port, &site, err) < 0)
        return -1;
    seats_open(site.is_runner);
    if ((site.has_tls && open_tls(err) < 0) || door_attach(EDGE_FD_DOOR, err) < 0 ||
        listener_open(EDGE_FD_LISTEN, &site, err) < 0)
        return -1;
    if (is_given[EDGE_FD_LISTEN_TWIN] && listener_open(EDGE_FD_LISTEN_TWIN, &site, err) < 0)
        return -1;
    if ((site.is_runner ? open_links(err) : websocket_open(err)) < 0)
        return -1;
    return departure_open(err) < 0 ? -1 : confine(err);
}

static int prepare(struct err *err)
{
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return err_from_errno(err, "refuse debuggers");
    prctl(PR_SET_NAME, EDGE_PROGRAM);
    return take_stock(err);
}

int main(int argc, char **argv)
{
    struct err err;
    bool only_checks = argc == 2 && strcmp(argv[1], "--check") == 0;
    if (prepare(&err) < 0 || (only_checks ? open_tls(&err) : start(&err)) < 0) {
        log_line("%s", err.message);
        return err.code == ERR_LIMIT && !only_checks ? EXIT_FAILURE : EX_CONFIG;
    }
    if (only_checks)
        return EXIT_SUCCESS;
    fiber_run_loop();
    /* Fibers still hold connections, which exit() would only report as leaks. */
    _exit(EXIT_SUCCESS);
}
