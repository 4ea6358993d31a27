/*
 * A keeper is a child of init that lives inside the sandbox's limits, with no more privilege than
 * a job. It starts one job at a time and reaps all that descends from it, so a job's processes are
 * exactly those below its keeper. When none is left, it takes the next job.
 *
 * All that depends on the sandbox's files happens here and not in init: users, folders, shells.
 *
 * Init sends it one packet for each job: an init_start, with stdin, stdout and stderr attached.
 * One that is too large comes in a fourth descriptor. The keeper answers with reports.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/init/protocol.h"

#define KEEPER_PACKET_MAX (32 * KIB)
#define KEEPER_JOINS_MAX (INIT_FD_NEST - INIT_FD_JOIN)
#define KEEPER_NAMESPACES (INIT_FD_COUNT - INIT_FD_NEST)

/* How a keeper gets to where jobs run: see enum init_fd. Any of these may be -1. */
struct keeper_home {
    int cgroup_fd;
    int join_fds[KEEPER_JOINS_MAX];
    int nest_fds[KEEPER_NAMESPACES];
};

enum keeper_news {
    KEEPER_STARTED = 1, /* with `pid` */
    KEEPER_FAILED,      /* to start it; with `err` */
    KEEPER_EXITED,      /* the first process did; with `wait_status` */
    KEEPER_EMPTIED,     /* the last process did */
};

/* Both ends are the same program, so this is sent as it is: up to `err`, unless that is set. */
struct keeper_report {
    enum keeper_news news;
    int idle; /* no process is left, and this is the last report on the job */
    pid_t pid;
    int wait_status;
    int is_unrun; /* it has exited for want of its program, and no KEEPER_STARTED came */
    struct err err;
};

/* For a new child of init, in the home's cgroup v2. It closes every descriptor but its socket. */
_Noreturn void keeper_main(int socket_fd, const struct keeper_home *home);

/* Explains why a fork has just failed, and returns -1. */
int keeper_fork_error(struct err *err);
