#include "runtime/launcher/gateway.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/unix_socket.h"
#include "runtime/launcher/launcher.h"

static int listen_at(int dir_fd, const char *name, int *out_fd, struct err *err)
{
    if (unix_socket_bind(dir_fd, name, 0600, out_fd, err) < 0)
        return -1;
    return listen(*out_fd, SOMAXCONN) < 0 ? err_from_errno(err, "listen on %s", name) : 0;
}

/* The gateway may enter it, but not write: root binds and unlinks names in there. */
static int open_sandboxes_folder(struct gateway *gateway, struct err *err)
{
    if (folder_make_at(gateway->state_fd, STATE_STEERING, 0700, &gateway->sandboxes_fd, err) < 0)
        return -1;
    if (!gateway->service.program.rootless && (fchown(gateway->sandboxes_fd, 0, IDS_GATEWAY) < 0 ||
                                               fchmod(gateway->sandboxes_fd, 0750) < 0))
        return err_from_errno(err, "let the gateway enter %s", STATE_STEERING);
    gateway->fds[GATEWAY_FD_SANDBOXES] = gateway->sandboxes_fd;
    return 0;
}

int gateway_open(struct gateway *gateway, int state_fd, int run_fd, bool rootless, struct err *err)
{
    *gateway = (struct gateway){
        .service = {.program = {.name = GATEWAY_PROGRAM,
                                .id = IDS_GATEWAY,
                                .rootless = rootless,
                                .folder_fd = -1},
                    .title = "the gateway"},
        .state_fd = state_fd,
    };
    for (size_t i = 0; i < GATEWAY_FD_COUNT; i++)
        gateway->fds[i] = -1;

    if (open_sandboxes_folder(gateway, err) < 0 ||
        listen_at(state_fd, STATE_GATEWAY_CONTROL, &gateway->fds[GATEWAY_FD_CONTROL], err) < 0 ||
        listen_at(run_fd, GATEWAY_ADMIN_SOCKET_NAME, &gateway->fds[GATEWAY_FD_ADMIN], err) < 0)
        return -1;

    /* Sandboxes are of use without it. */
    if (program_open(&gateway->service.program, state_fd, STATE_GATEWAY, err) < 0) {
        log_line("sandboxes have no network: %s", err->message);
        gateway_close_sockets(gateway);
    }
    return 0;
}

int64_t gateway_tend(struct gateway *gateway)
{
    if (gateway->fds[GATEWAY_FD_CONTROL] < 0)
        return INT64_MAX;
    return service_tend(&gateway->service, gateway->fds, GATEWAY_FD_COUNT);
}

void gateway_reap(struct gateway *gateway, pid_t pid, int wait_status)
{
    if (service_reap(&gateway->service, pid, wait_status) < 0) {
        log_line("sandboxes have no network: the gateway could not start");
        gateway_close_sockets(gateway);
    }
}

void gateway_close_sockets(struct gateway *gateway)
{
    fd_close(&gateway->fds[GATEWAY_FD_CONTROL]);
    fd_close(&gateway->fds[GATEWAY_FD_ADMIN]);
}

void gateway_stop(struct gateway *gateway)
{
    gateway_close_sockets(gateway);
    service_stop(&gateway->service);
}

void gateway_remove_sockets(const struct gateway *gateway, int run_fd)
{
    unlinkat(gateway->state_fd, STATE_GATEWAY_CONTROL, 0);
    unlinkat(run_fd, GATEWAY_ADMIN_SOCKET_NAME, 0);
}

int gateway_connect(const struct gateway *gateway, int *out_fd, struct err *err)
{
    int result =
        unix_socket_connect(gateway->state_fd, STATE_GATEWAY_CONTROL, SOCK_NONBLOCK, out_fd, err);
    if (result < 0 && err->errnum == ECONNREFUSED)
        return err_set(err, ERR_UNSUPPORTED,
                       "The gateway could not start, so sandboxes have no network. The daemon's "
                       "log says why. Fix that, and restart Paddock.");
    return result;
}
