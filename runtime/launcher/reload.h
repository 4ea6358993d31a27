/*
 * Runs `paddock policy reload` when the config or a policy changes. That program reads the files
 * and tells the daemon, so the launcher parses none of them, and the daemon need not see them.
 *
 * The files that the config names may be anywhere, behind any links. So the program lists their
 * paths, each with its NUL, in a file that RELOAD_PATHS_VARIABLE gives the descriptor of, and those
 * are looked at twice a second.
 */
#pragma once

#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

#include "runtime/base/buf.h"

#define RELOAD_PATHS_VARIABLE "PADDOCK_FOLLOWED_FD"

struct reload {
    int program_fd; /* opened at the start: another file may take its path later */
    char config_path[PATH_MAX];
    int inotify_fd; /* to be polled; -1 if nothing is watched */
    int parent_watch;
    int config_watch;
    int policies_watch;
    int paths_fd;
    struct buf stamps; /* of those files, from before the latest run */
    int64_t look_ms;
    int64_t due_ms;
    pid_t pid; /* 0 while none runs */
};

/* With no `program` it does nothing. The folder need not exist yet. A failure is only logged. */
void reload_open(struct reload *reload, const char *program, const char *config_path);

/*
 * Takes in the changes, and runs the program once they have settled. Returns when to call again, on
 * the monotonic clock, or INT64_MAX.
 */
int64_t reload_tend(struct reload *reload);
/* Call it for each child that has ended. */
void reload_reap(struct reload *reload, pid_t pid, int wait_status);
