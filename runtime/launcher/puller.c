/* Starts a paddock-puller. The child opens its files, and reports a failure on the connection. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/packet.h"
#include "runtime/launcher/exchange.h"
#include "runtime/puller/protocol.h"

/* Some filesystems have no O_TMPFILE. */
static int open_spool(int *out_fd, struct err *err)
{
    char name[] = "spool-XXXXXX";
    *out_fd = open(".", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (*out_fd < 0 && errno == EOPNOTSUPP && (*out_fd = mkostemp(name, O_CLOEXEC)) >= 0)
        unlink(name);
    return *out_fd < 0 ? err_from_errno(err, "make a file in the state folder") : 0;
}

/* Anew for each pull, so that a `docker login` counts at once. */
static int open_credentials(const char *path, int *out_fd, struct err *err)
{
    *out_fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    if (*out_fd < 0 && (!path || errno == ENOENT))
        *out_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return *out_fd < 0 ? err_from_errno(err, "open the operator's file of registry credentials")
                       : 0;
}

static int run_child(int connection_fd, void *context, struct err *err)
{
    const struct launcher *launcher = context;
    int fds[PULLER_FD_COUNT] = {
        [PULLER_FD_CONNECTION] = connection_fd,
        [PULLER_FD_NETWORK] = launcher->gateway.fds[GATEWAY_FD_CONFIG],
    };
    if (open_spool(&fds[PULLER_FD_SPOOL], err) < 0 ||
        open_credentials(launcher->puller.credentials, &fds[PULLER_FD_CREDENTIALS], err) < 0) {
        packet_send_error(connection_fd, PULLER_ERROR, err);
        return 0;
    }
    program_become(&launcher->puller.program, fds, ARRAY_LENGTH(fds), (pid_t)launcher->facts.pid);
}

int puller_serve(struct exchange *x, struct err *err)
{
    return exchange_reply_with_child(x, 0, run_child, x->launcher, err);
}
