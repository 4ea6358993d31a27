#include "runtime/launcher/edge.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/ids.h"

/* All but the site, which the daemon needs too. */
static void close_own(struct edge *edge)
{
    for (size_t i = 0; i < EDGE_FD_COUNT; i++)
        if (i != EDGE_FD_SITE)
            fd_close(&edge->fds[i]);
}

static void go_without(struct edge *edge, const char *reason)
{
    struct launcher_facts *facts = edge->facts;
    facts->edge_port = 0;
    snprintf(facts->edge_note, sizeof(facts->edge_note), "%.*s", LAUNCHER_NOTE_MAX - 1, reason);
    log_line("going on without HTTP, websockets and links: %s", reason);
    close_own(edge);
}

/* The edge does the reading, so that root runs no TLS library. It logs what is wrong. */
static int check_key_pair(const struct edge *edge, struct err *err)
{
    struct program checker = edge->service.program;
    checker.argument = "--check";
    int status;
    pid_t pid = program_start(&checker, edge->fds, EDGE_FD_COUNT);
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "check the certificate and its key");
    if (status != 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The files of \"tls\" in config.json can't be used. They must be PEM: a "
                       "certificate with its chain, and its own key without a passphrase.");
    return 0;
}

static int open_listeners(struct edge *edge, const struct listeners_wanted *wanted, int state_fd,
                          struct err *err)
{
    struct listeners listeners;
    if (listeners_open(wanted, state_fd, &listeners, err) < 0)
        return -1;
    edge->fds[EDGE_FD_LISTEN] = listeners.fd;
    edge->fds[EDGE_FD_LISTEN_TWIN] = listeners.twin_fd;

    struct launcher_facts *facts = edge->facts;
    facts->edge_port = listeners.port;
    if (wanted->port != 0 && listeners.port != wanted->port) {
        snprintf(facts->edge_note, sizeof(facts->edge_note),
                 "Port %u is taken, so Paddock listens on %u. To choose a port, set \"listen\" in "
                 "config.json.",
                 wanted->port, listeners.port);
        log_line("%s", facts->edge_note);
    }
    return 0;
}

int edge_open(struct edge *edge, const struct edge_options *options, int state_fd,
              struct launcher_facts *facts, struct err *err)
{
    *edge = (struct edge){
        .service = {.program = {.name = EDGE_PROGRAM,
                                .id = IDS_EDGE,
                                .rootless = facts->rootless,
                                .folder_fd = -1},
                    .title = "the edge"},
        .facts = facts,
    };
    for (size_t i = 0; i < EDGE_FD_COUNT; i++)
        edge->fds[i] = -1;
    edge->fds[EDGE_FD_SITE] = options->site_fd;
    edge->fds[EDGE_FD_CERTIFICATE] = options->certificate_fd;
    edge->fds[EDGE_FD_KEY] = options->key_fd;
    /* They came across an exec, and must not reach the host's programs that we run. */
    for (size_t i = 0; i < EDGE_FD_COUNT; i++)
        if (edge->fds[i] >= 0 && fcntl(edge->fds[i], F_SETFD, FD_CLOEXEC) < 0)
            return err_from_errno(err, "take the edge's settings");

    int door[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, door) < 0)
        return err_from_errno(err, "create a socket pair");
    edge->fds[EDGE_FD_DOOR] = door[0];
    edge->daemon_door_fd = door[1];

    if (program_open_file(EDGE_PROGRAM, &edge->service.program.program_fd, err) < 0) {
        go_without(edge, err->message);
        return 0;
    }
    if (options->certificate_fd >= 0 && check_key_pair(edge, err) < 0)
        return -1;
    if (open_listeners(edge, &options->listeners, state_fd, err) < 0) {
        if (!options->listeners.may_move)
            return -1;
        go_without(edge, err->message);
    }
    return 0;
}

int64_t edge_tend(struct edge *edge)
{
    if (edge->fds[EDGE_FD_LISTEN] < 0)
        return INT64_MAX;
    return service_tend(&edge->service, edge->fds, EDGE_FD_COUNT);
}

void edge_reap(struct edge *edge, pid_t pid, int wait_status)
{
    if (service_reap(&edge->service, pid, wait_status) < 0)
        go_without(edge, "The edge could not start. The daemon's log says why. Fix that, and "
                         "restart Paddock.");
}

void edge_close(struct edge *edge)
{
    close_own(edge);
    fd_close(&edge->daemon_door_fd);
}

void edge_stop(struct edge *edge)
{
    edge_close(edge);
    service_stop(&edge->service);
}
