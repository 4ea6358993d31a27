/* Our own programs that the supervisor runs without privilege, such as the daemon. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "runtime/base/err.h"

/* The exit code of one that would fail in the same way if it were started again. */
#define PROGRAM_EXIT_CANT_START 78

struct program {
    const char *name;
    const char *argument; /* its only one, or NULL */
    uid_t id;             /* its user and group, unless `rootless` */
    bool rootless;
    int program_fd;
    int folder_fd; /* it starts there, or in / if this is -1 */
};

/* Fills in the descriptors. It makes the folder, which no other id can enter. */
int program_open(struct program *program, int state_fd, const char *folder_name, struct err *err);

/* Opens the file of any of our programs. */
int program_open_file(const char *name, int *out_fd, struct err *err);

/*
 * Runs it with no environment, our log as its stderr, and `fds[i]` as descriptor `i` from 3 on.
 * It dies with us. Returns its pid, or -1 with errno set.
 */
pid_t program_start(const struct program *program, const int *fds, size_t fd_count);

/* The same, in a process that is already a child of `parent`. */
_Noreturn void program_become(const struct program *program, const int *fds, size_t fd_count,
                              pid_t parent);

/* In a child. A change of id undoes this. */
void program_die_with(pid_t parent);

bool program_exited_with(int wait_status, int code);
