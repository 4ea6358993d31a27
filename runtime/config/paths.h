/* Where one installation of Paddock keeps its things. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "runtime/base/err.h"

#define PATHS_CONFIG_NAME "config.json"
#define PATHS_SOCKET_NAME "paddock.sock"
#define PATHS_LOG_NAME "paddock.log" /* in `state`: the stderr of a daemon started on demand */

enum paths_kind {
    PATHS_HOME,   /* PADDOCK_HOME */
    PATHS_SYSTEM, /* /etc/paddock, /var/lib/paddock, /run/paddock */
    PATHS_USER,   /* the XDG folders */
};

/* All are absolute, and need not exist yet. */
struct paths {
    enum paths_kind kind;
    char config[PATH_MAX]; /* holds config.json and policies/ */
    char state[PATH_MAX];
    char run[PATH_MAX]; /* holds the socket */
};

/* The paths of the daemon that this process would start: PADDOCK_HOME, or else by its user. */
int paths_own(struct paths *out_paths, struct err *err);
void paths_system(struct paths *out_paths);

/* The variable's value if that is an absolute path, or NULL. */
const char *paths_from_environment(const char *name);
/* HOME, or else the account's, which holds until the next look-up of one. NULL if there is none. */
const char *paths_home_folder(void);

/* Finds another of our programs: beside this one, or in ../libexec/paddock. */
int paths_program(const char *name, char out_path[PATH_MAX], struct err *err);

/* Fails unless only this user can write to the open folder, which is at `path`. */
int paths_check_own(int folder_fd, const char *path, bool rootless, struct err *err);
