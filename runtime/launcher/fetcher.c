/* Starts a paddock-fetcher. */
#include "runtime/fetcher/protocol.h"
#include "runtime/launcher/exchange.h"
#include "runtime/launcher/ids.h"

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
    if (x->launcher->fetcher.program_fd < 0)
        return err_set(err, ERR_UNAVAILABLE,
                       FETCHER_PROGRAM
                       " was missing when Paddock started. Install it, and restart.");
    return exchange_reply_with_child(x, 0, run_child, x->launcher, err);
}
