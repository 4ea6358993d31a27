/*
 * Starts a paddock-layers. The worker only forks and replies: the child takes ids of its own,
 * mounts the views while it is still privileged, and reports a failure on the connection.
 */
#include "runtime/launcher/layers.h"
#include "runtime/base/packet.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/layers/protocol.h"
#include "runtime/namespace/child.h"

#define MEMORY_BYTES (512 * MIB)
#define CPU_SECONDS 600
/* For one that outlives its connection. A download may take long. */
#define LIFE_SECONDS (6 * 3600)

enum {
    FD_PROGRAM = LAYERS_FD_COUNT,
    FD_COUNT
};

struct order {
    const struct exchange *x;
    layers_views_builder *build;
    int extra_fd; /* -1 for the list of what may differ */
};

static int hold_namespace(int socket_fd, void *context UNUSED, struct err *err UNUSED)
{
    child_hold(socket_fd);
    return 0;
}

static int open_user_namespace(const struct launcher *launcher, const struct id_range *range,
                               pid_t pid, int *out_fd, struct err *err)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    if (ids_map(&launcher->ids, range, pid, err) < 0)
        return -1;
    *out_fd = open(path, O_RDONLY | O_CLOEXEC);
    return *out_fd < 0 ? err_from_errno(err, "open a user namespace") : 0;
}

static int make_user_namespace(const struct launcher *launcher, const struct id_range *range,
                               int *out_fd, struct err *err)
{
    struct child holder;
    if (child_start(CLONE_NEWUSER, hold_namespace, NULL, &holder, err) < 0)
        return -1;
    int result = open_user_namespace(launcher, range, holder.pid, out_fd, err);
    child_release(&holder);
    waitpid(holder.pid, NULL, 0);
    return result;
}

static int lower_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = MIN(value, limit.rlim_max);
    return setrlimit(resource, &limit);
}

static int give_up_privilege(const struct layers_views *views, struct err *err)
{
    /* With a single id, the kernel makes us keep the user's groups. */
    if ((views->launcher->ids.scheme != IDS_SINGLE && setgroups(0, NULL) < 0) ||
        setns(views->user_namespace_fd, CLONE_NEWUSER) < 0 || setresgid(0, 0, 0) < 0 ||
        setresuid(0, 0, 0) < 0)
        return err_from_errno(err, "become a user namespace's root");

    /* Unlike 0, exactly 1 also keeps core dumps from the host's crash handler. */
    if (lower_limit(RLIMIT_AS, MEMORY_BYTES) < 0 || lower_limit(RLIMIT_CPU, CPU_SECONDS) < 0 ||
        lower_limit(RLIMIT_CORE, 1) < 0 || setsid() < 0)
        return err_from_errno(err, "set limits");
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(LIFE_SECONDS);
    return 0;
}

/* Where the storage can't tell, for whatever reason, the program looks everywhere. */
static int list_touched(struct storage *storage, const struct layers_views *views, int *out_fd,
                        struct err *err)
{
    OWNED_BUF inodes = {0};
    if (storage->backend->list_touched &&
        storage->backend->list_touched(storage, &views->trees[0], &views->trees[1], &inodes, err) <
            0)
        buf_free(&inodes);
    *out_fd = sealed_make("touched", buf_span(&inodes));
    return *out_fd < 0 ? err_from_errno(err, "list what may differ") : 0;
}

/* Returns only if it fails. `connection_fd` may have another number by then. */
static int become_program(const struct order *order, int *connection_fd, struct err *err)
{
    const struct exchange *x = order->x;
    const struct launcher_request *request = &x->request;
    struct id_range range;
    struct layers_views views = {
        .launcher = x->launcher,
        .trees = {request->other, {request->sandbox, request->serial}},
        .image = &request->images[0],
        .range = &range,
        .has_containers = request->flag == LAYERS_ACCESS_WRITE_CONTAINERS,
    };
    int extra_fd = order->extra_fd;
    if ((extra_fd < 0 && list_touched(x->storage, &views, &extra_fd, err) < 0) ||
        ids_reserve(&x->launcher->ids, &range, err) < 0 ||
        make_user_namespace(x->launcher, &range, &views.user_namespace_fd, err) < 0 ||
        order->build(&views, err) < 0 || give_up_privilege(&views, err) < 0)
        return -1;

    int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const int fds[FD_COUNT] = {
        [STDIN_FILENO] = null_fd,
        [STDOUT_FILENO] = null_fd,
        [STDERR_FILENO] = null_fd,
        [LAYERS_FD_CONNECTION] = *connection_fd,
        [LAYERS_FD_HOLD] = range.hold_fd,
        [LAYERS_FD_EXTRA] = extra_fd,
        [FD_PROGRAM] = x->launcher->layers_program_fd,
    };
    if (null_fd < 0 || fd_arrange(fds, FD_COUNT) < 0)
        return err_from_errno(err, "hand descriptors on");
    *connection_fd = LAYERS_FD_CONNECTION;

    char name[] = LAYERS_PROGRAM;
    fcntl(FD_PROGRAM, F_SETFD, FD_CLOEXEC);
    fexecve(FD_PROGRAM, (char *[]){name, NULL}, (char *[]){NULL});
    return err_from_errno(err, "run it");
}

static int run_child(int connection_fd, void *order, struct err *err)
{
    become_program(order, &connection_fd, err);
    err_prepend(err, "start " LAYERS_PROGRAM);
    packet_send_error(connection_fd, LAYERS_ERROR, err);
    /* The daemon reads that only once it has been able to send its request. */
    child_hold(connection_fd);
    return 0;
}

/*
 * A process closes its descriptors before it gives up its mounts. This one stays outside them, so
 * the connection's end tells the daemon that the folder is free.
 */
static int run_keeper(int connection_fd, void *order, struct err *err)
{
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWNS | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0)
        return run_child(connection_fd, order, err);
    if (pid < 0) {
        err_record_errno(err, "start " LAYERS_PROGRAM);
        packet_send_error(connection_fd, LAYERS_ERROR, err);
        child_hold(connection_fd);
    } else if (fd_arrange(&connection_fd, 1) == 0) {
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    }
    return 0;
}

int layers_start_writer(struct exchange *x, layers_views_builder *build, int extra_fd,
                        struct err *err)
{
    return exchange_reply_with_child(x, 0, run_keeper, &(struct order){x, build, extra_fd}, err);
}

int layers_serve(struct exchange *x, struct err *err)
{
    if (x->request.flag != LAYERS_ACCESS_READ)
        return layers_start_writer(x, layers_views_build_writable, -1, err);
    return exchange_reply_with_child(x, CLONE_NEWNS, run_child,
                                     &(struct order){x, layers_views_build, -1}, err);
}
