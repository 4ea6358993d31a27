/*
 * Starts a paddock-archiver. The worker only forks and replies: the folder may be on a network
 * filesystem that hangs. The child reports a failure on the connection.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/archiver/protocol.h"
#include "runtime/base/fd.h"
#include "runtime/base/packet.h"
#include "runtime/launcher/exchange.h"

/*
 * Runners may have different ids. What is inside is then open to all, and the operator's folder is
 * the gate: one that its group may write to and others can't enter, or that all may write to.
 */
static bool is_for_several_ids(mode_t mode)
{
    return !(mode & S_ISVTX) && ((mode & S_IWOTH) || ((mode & S_IWGRP) && !(mode & S_IRWXO)));
}

/* The operator's folder keeps its owner and its mode. Only those inside it are the archiver's. */
static int open_folder(const char *path, uint32_t flags, struct program *program, struct err *err)
{
    OWNED_FD parent_fd = -1;
    struct stat info;
    if (folder_make_path(path, 0700, &parent_fd, err) < 0)
        return err_wrap(err, "open the archive's folder");
    bool is_open = (flags & ARCHIVER_START_JOINED) && fstat(parent_fd, &info) == 0 &&
                   is_for_several_ids(info.st_mode);
    const char *name = flags & ARCHIVER_START_SHARED ? ARCHIVER_SHARED_FOLDER : ARCHIVER_FOLDER;
    umask(0);
    if (folder_make_at(parent_fd, name, is_open ? 0777 : 0700, &program->folder_fd, err) < 0)
        return err_wrap(err, "open the archive's folder");
    if (!program->rootless && !is_open &&
        (fstat(program->folder_fd, &info) < 0 || info.st_uid != program->id) &&
        fchown(program->folder_fd, program->id, program->id) < 0)
        return err_from_errno(err, "give %s/%s to uid %u", path, name, program->id);
    return 0;
}

static int run_child(int connection_fd, void *context, struct err *err)
{
    const struct exchange *x = context;
    const struct launcher *launcher = x->launcher;
    struct program program = launcher->archiver.program;
    const char *folder = launcher->archiver.folder;
    if (folder && open_folder(folder, x->request.flag, &program, err) < 0) {
        packet_send_error(connection_fd, ARCHIVER_ERROR, err);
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
    return exchange_reply_with_child(x, 0, run_child, x, err);
}
