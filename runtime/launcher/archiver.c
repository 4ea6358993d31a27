/*
 * Starts a paddock-archiver. The worker only forks and replies: the folder may be on a network
 * filesystem that hangs. The child reports a failure on the connection.
 */
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/archiver/protocol.h"
#include "runtime/base/fd.h"
#include "runtime/launcher/exchange.h"
#include "runtime/namespace/child.h"

/* The operator's folder keeps its owner and its mode. Only the one inside it is the archiver's. */
static int open_folder(const char *path, struct program *program, struct err *err)
{
    OWNED_FD parent_fd = -1;
    struct stat info;
    if (folder_make_path(path, 0700, &parent_fd, err) < 0 ||
        folder_make_at(parent_fd, ARCHIVER_FOLDER, 0700, &program->folder_fd, err) < 0)
        return err_wrap(err, "open the archive's folder");
    if (!program->rootless &&
        (fstat(program->folder_fd, &info) < 0 || info.st_uid != program->id) &&
        fchown(program->folder_fd, program->id, program->id) < 0)
        return err_from_errno(err, "give %s/" ARCHIVER_FOLDER " to uid %u", path, program->id);
    return 0;
}

static int run_child(int connection_fd, void *context, struct err *err)
{
    const struct launcher *launcher = context;
    struct program program = launcher->archiver.program;
    const char *folder = launcher->archiver.folder;
    if (folder && open_folder(folder, &program, err) < 0) {
        archiver_send_error(connection_fd, err);
        return 0;
    }

    const int fds[ARCHIVER_FD_COUNT] = {
        [ARCHIVER_FD_CONNECTION] = connection_fd,
        [ARCHIVER_FD_CONFIG] = launcher->archiver.config_fd,
        [ARCHIVER_FD_NETWORK] = folder ? -1 : launcher->gateway.fds[GATEWAY_FD_CONFIG],
    };
    program_become(&program, fds, ARRAY_LENGTH(fds), (pid_t)launcher->facts.pid);
}

int archiver_serve(struct exchange *x, struct err *err)
{
    OWNED_CHILD child = CHILD_NONE;
    if (child_start(CLONE_PARENT, run_child, x->launcher, &child, err) < 0)
        return -1;
    x->reply_fd = fd_take(&child.socket_fd);
    return 0;
}
