/* Keeps a program running by itself, beside the daemon: the gateway, or the edge. */
#pragma once

#include "runtime/launcher/program.h"

struct service {
    struct program program;
    const char *title; /* for the log */

    pid_t pid; /* 0 while none runs */
    int64_t started_ms;
    int64_t due_ms; /* when to start it */
    int64_t delay_ms;
};

/*
 * Starts it if that is due, with `fds` as for program_start(). Returns when to call again, on the
 * monotonic clock, or INT64_MAX.
 */
int64_t service_tend(struct service *service, const int *fds, size_t fd_count);

/* Call it for each child that has ended. If it fails, the program can't start: tend it no more. */
int service_reap(struct service *service, pid_t pid, int wait_status);

/* Returns once it is gone. */
void service_stop(struct service *service);
