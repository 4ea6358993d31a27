/* paddock serve */
#include "integrations/cli/command.h"
#include "integrations/cli/launch.h"

static int serve(const struct arguments *arguments, struct err *err)
{
    struct paths paths;
    if (paths_own(&paths, err) < 0)
        return -1;
    return launch_here(&paths, arguments_has(arguments, "scope"), err);
}

static const struct flag flags[] = {
    {"scope", 0, NULL,
     "On cgroup v2, move to a new systemd scope even from a delegated cgroup. A service needs "
     "this to restart while sandboxes run"},
    {0},
};

const struct command serve_command = {
    .name = "serve",
    .summary = "Run the daemon in the foreground",
    .details = "Other commands start it by themselves when they need it. It logs to stderr. "
               "Ctrl-C stops it and its sandboxes. SIGTERM stops only the daemon, and the next "
               "one finds the sandboxes running.",
    .syntax = {.flags = flags},
    .run = serve,
};
