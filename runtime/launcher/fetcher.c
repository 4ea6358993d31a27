/* Starts a paddock-fetcher. */
#include <sched.h>

#include "runtime/base/fd.h"
#include "runtime/fetcher/protocol.h"
#include "runtime/launcher/exchange.h"
#include "runtime/launcher/ids.h"
#include "runtime/namespace/child.h"

void fetcher_prepare(struct launcher *launcher)
{
    struct err ignored;
    launcher->fetcher = (struct program){.name = FETCHER_PROGRAM,
                                         .id = IDS_FETCHER,
                                         .rootless = launcher->facts.rootless,
                                         .program_fd = -1,
                                         .folder_fd = -1};
    (void)program_open_file(FETCHER_PROGRAM, &launcher->fetcher.program_fd, &ignored);
}

static int run_child(int connection_fd, void *context, struct err *err UNUSED)
{
    const struct launcher *launcher = context;
    const int fds[FETCHER_FD_COUNT] = {
        [FETCHER_FD_CONNECTION] = connection_fd,
        [FETCHER_FD_NETWORK] = launcher->gateway.fds[GATEWAY_FD_CONFIG],
    };
    program_become(&launcher->fetcher, fds, ARRAY_LENGTH(fds), (pid_t)launcher->facts.pid);
}

int fetcher_serve(struct exchange *x, struct err *err)
{
    OWNED_CHILD child = CHILD_NONE;
    if (x->launcher->fetcher.program_fd < 0)
        return err_set(err, ERR_UNAVAILABLE,
                       FETCHER_PROGRAM
                       " was missing when Paddock started. Install it, and restart.");
    if (child_start(CLONE_PARENT, run_child, x->launcher, &child, err) < 0)
        return -1;
    x->reply_fd = fd_take(&child.socket_fd);
    return 0;
}
