/*
 * Keeps paddock-edge running. Its listeners and both ends of the door stay open in the supervisor,
 * so that clients wait while it or the daemon is started again. If it can't start, all that was its
 * is closed: clients are refused, and the daemon reads the door's end.
 */
#pragma once

#include "mcp-server/edge/protocol.h"
#include "runtime/launcher/listeners.h"
#include "runtime/launcher/protocol.h"
#include "runtime/launcher/service.h"

struct edge_options {
    struct listeners_wanted listeners;
    int site_fd;
    int certificate_fd; /* -1 without TLS */
    int key_fd;         /* that one's key, or a runner's cluster key, or -1 */
};

struct edge {
    struct service service;
    struct launcher_facts *facts;
    int fds[EDGE_FD_COUNT];
    int daemon_door_fd;
};

/*
 * Takes the descriptors in `options`, and keeps the edge's part of `facts` up to date. It fails if
 * what the operator has set can't be had. Other trouble only means that there is no edge.
 */
int edge_open(struct edge *edge, const struct edge_options *options, int state_fd,
              struct launcher_facts *facts, struct err *err);

/* As service_tend() and service_reap(). */
int64_t edge_tend(struct edge *edge);
void edge_reap(struct edge *edge, pid_t pid, int wait_status);

/* Closes this process's copies of the sockets and of the key. No edge is started after that. */
void edge_close(struct edge *edge);
/* Returns once it is gone. */
void edge_stop(struct edge *edge);
