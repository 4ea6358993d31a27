/*
 * A start takes three processes, which work side by side:
 *
 * - The holder makes the user, network, IPC and UTS namespaces. The network's is the slowest step
 *   of all, and the layers can't be idmapped before the user namespace exists. Then it sets up
 *   the steering, whose sockets are the last thing that init needs.
 * - The worker makes the folder and the cgroups meanwhile, and writes the id maps.
 * - The first process gets new mount and pid namespaces, and builds the root while it is still
 *   privileged. Then it joins the holder's namespaces, and becomes init.
 *
 * In a sandbox that may make containers, the holder first enters the nest: see nesting.h.
 * Around a VM, the first process becomes paddock-vm instead: see vm.h.
 */
#include "runtime/launcher/instance.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/securebits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/unix_socket.h"
#include "runtime/launcher/nesting.h"
#include "runtime/launcher/rootfs.h"
#include "runtime/launcher/vm.h"
#include "runtime/namespace/child.h"
#include "runtime/namespace/first.h"

#define EXIT_WAIT_MS 30000

/* Init's descriptors, those that paddock-vm has besides, and two more that close as it starts. */
enum {
    FD_REPORT = VM_FD_COUNT,
    FD_PROGRAM,
    FD_COUNT
};

struct start {
    const struct launcher *launcher;
    const struct sandbox_id *id;
    struct id_range range;
    struct child holder;
    struct rootfs rootfs;
    int fds[FD_COUNT];
};

static void start_release(struct start *start)
{
    id_range_release(&start->range);
    child_release(&start->holder);
    fd_close(&start->rootfs.user_namespace_fd);
    for (size_t i = 0; i < FD_COUNT; i++)
        fd_close(&start->fds[i]);
}

static int steer(const struct launcher *launcher, bool nests, int socket_fd, struct err *err)
{
    struct steering_sockets sockets = {0};
    if (steering_raise_loopback(err) < 0 ||
        (launcher->facts.steers && steering_apply(&launcher->steering, nests, &sockets, err) < 0))
        return -1;
    return child_signal_fds(socket_fd, sockets.fds, sockets.count, err);
}

static int run_holder(int socket_fd, void *context, struct err *err)
{
    const struct start *start = context;
    uid_t uid = start->range.root_uid;
    gid_t gid = start->range.root_gid;

    /* What a sandbox uses of per-user allowances, such as inotify's, also counts against the owner
     * of its user namespace. That must not be root. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0 || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0)
        return err_from_errno(err, "take the sandbox's id");
    if (unshare(CLONE_NEWUSER) < 0)
        return err_from_errno(err,
                              "create a user namespace (see the sysctl user.max_user_namespaces)");
    child_signal(socket_fd, 0);

    int nest_fd = -1;
    bool nests = start->rootfs.nests;
    if (nests && (child_await(socket_fd, err) < 0 ||
                  nesting_enter_new(&start->launcher->ids, &nest_fd, err) < 0))
        return -1;
    if (unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
        sethostname(start->id->text, SANDBOX_ID_LENGTH) < 0)
        return err_from_errno(err, "create the network, IPC and UTS namespaces");
    if (child_signal_fds(socket_fd, &nest_fd, nests, err) < 0 ||
        steer(start->launcher, nests, socket_fd, err) < 0)
        return -1;
    child_hold(socket_fd);
    return 0;
}

static int become_sandbox_root(const struct start *start, struct err *err)
{
    /* With a single id, the kernel makes us keep the user's groups. */
    enum id_scheme scheme = start->launcher->ids.scheme;
    if (scheme != IDS_SINGLE && setgroups(scheme == IDS_OWN, (gid_t[]){IDS_INIT_GROUP}) < 0)
        return err_from_errno(err, "drop groups");
    if (setns(start->rootfs.user_namespace_fd, CLONE_NEWUSER) < 0 || setresgid(0, 0, 0) < 0 ||
        setresuid(0, 0, 0) < 0)
        return err_from_errno(err, "become the sandbox's root");
    return 0;
}

static int exec_init(struct start *start, int socket_fd, struct err *err)
{
    start->fds[INIT_FD_HOLD] = start->range.hold_fd;
    start->fds[FD_REPORT] = socket_fd;
    if (start->rootfs.is_vm) {
        start->fds[FD_PROGRAM] = open(VM_ROOT_PROGRAMS "/" VM_PROGRAM, O_RDONLY | O_CLOEXEC);
        return first_exec(VM_PROGRAM, start->fds, FD_COUNT, err);
    }
    start->fds[FD_PROGRAM] = start->launcher->init_program_fd;
    /* Its children write their own name over this one, so it must be long enough. */
    return first_exec("/sbin/paddock-init", start->fds, FD_COUNT, err);
}

static int run_first_process(int socket_fd, void *context, struct err *err)
{
    struct start *start = context;

    /* Whoever listens is the socket's peer: that is how instance_stop() finds init. Until the exec
     * we also hold the state folder's lock, so no later launcher can look too early. */
    if (listen(start->fds[INIT_FD_LISTEN], SOMAXCONN) < 0 || setsid() < 0)
        return err_from_errno(err, "listen for the daemon");

    enum usr_access usr_access;
    if (rootfs_build(&start->rootfs, &usr_access, err) < 0 ||
        child_await_fds(start->holder.socket_fd, &start->fds[INIT_FD_NEST], 1, err) < 0)
        return -1;
    if (setns(start->holder.pidfd, CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
        return err_from_errno(err, "join the sandbox's namespaces");
    if (rootfs_enter(&start->rootfs, err) < 0 ||
        (start->rootfs.nests && nesting_make_namespaces(&start->rootfs, start->fds, err) < 0) ||
        become_sandbox_root(start, err) < 0 ||
        child_await_fds(start->holder.socket_fd, &start->fds[INIT_FD_STEERED], PLAN_SOCKET_COUNT,
                        err) < 0)
        return -1;

    child_signal(socket_fd, (uint8_t)usr_access);
    return exec_init(start, socket_fd, err);
}

static int open_init_files(struct start *start, struct err *err)
{
    int instances_fd = start->launcher->instances_fd;
    if (unix_socket_bind(instances_fd, start->id->text, 0600, &start->fds[INIT_FD_LISTEN], err) < 0)
        return -1;

    /* On the disk rather than in memory, and beside the sandbox's quota rather than within it. */
    start->fds[INIT_FD_SPOOL] =
        openat(instances_fd, ".", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (start->fds[INIT_FD_SPOOL] < 0)
        return err_from_errno(err, "create a file for commands' output");
    return 0;
}

/* Its folder is what keeps others out. */
static int listen_for_gateway(struct start *start, struct err *err)
{
    int *fd = &start->fds[INIT_FD_HANDOUT];
    if (!start->launcher->facts.steers)
        return 0;
    if (unix_socket_bind(start->launcher->gateway.sandboxes_fd, start->id->text, 0666, fd, err) < 0)
        return -1;
    return listen(*fd, SOMAXCONN) < 0 ? err_from_errno(err, "listen for the gateway") : 0;
}

static int map_user_namespace(struct start *start, struct err *err)
{
    if (child_await(start->holder.socket_fd, err) < 0 ||
        ids_map(&start->launcher->ids, &start->range, start->holder.pid, err) < 0)
        return -1;

    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/ns/user", start->holder.pid);
    start->rootfs.user_namespace_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (start->rootfs.user_namespace_fd < 0)
        return err_from_errno(err, "open the sandbox's user namespace");
    if (start->rootfs.nests)
        child_signal(start->holder.socket_fd, 0);
    return 0;
}

int instance_start(const struct launcher *launcher, const struct sandbox_id *id,
                   const struct image_id *image, const struct launcher_limits *limits,
                   const struct volume_mounts *volumes, enum launcher_start how,
                   enum usr_access *out_usr_access, struct err *err)
{
    bool nests = how & LAUNCHER_START_NESTS;
    bool is_vm = how & LAUNCHER_START_VM;
    CLEANUP(start_release)
    struct start start = {
        .launcher = launcher,
        .id = id,
        .range.hold_fd = -1,
        .holder = CHILD_NONE,
        .rootfs = {launcher, id, image, volumes, &start.range, limits->memory_bytes, -1, nests,
                   is_vm},
    };
    for (size_t i = 0; i < FD_COUNT; i++)
        start.fds[i] = -1;

    if ((is_vm && vm_check(launcher, how, err) < 0) ||
        ids_reserve(&launcher->ids, &start.range, err) < 0 ||
        child_start(CLONE_PARENT, run_holder, &start, &start.holder, err) < 0)
        return -1;

    /* The folder comes first and goes last, so that a list of the folders finds all leftovers. */
    struct storage *storage = launcher->storage;
    bool is_new = faccessat(storage->sandboxes_fd, id->text, F_OK, AT_EACCESS) < 0;
    if (storage->backend->create(storage, id, err) < 0 ||
        (!is_new && storage->backend->set_limit(storage, id, STORAGE_NO_LIMIT, err) < 0) ||
        (nests && nesting_make_storage(storage, id, err) < 0))
        return -1;
    if (cgroup_create(&launcher->cgroups, id, &start.range, nests, start.fds, err) < 0 ||
        cgroup_set_limits(&launcher->cgroups, id, limits, err) < 0 ||
        open_init_files(&start, err) < 0 || listen_for_gateway(&start, err) < 0 ||
        (is_vm && vm_open_files(launcher, id, how, start.fds, err) < 0) ||
        map_user_namespace(&start, err) < 0)
        return -1;

    OWNED_CHILD first = CHILD_NONE;
    if (child_start(CLONE_PARENT | CLONE_NEWNS | CLONE_NEWPID, run_first_process, &start, &first,
                    err) < 0)
        return -1;
    int usr_access = child_await(first.socket_fd, err);

    if (usr_access < 0 || (nests && (cgroup_nest_open(&launcher->cgroups, id, err) < 0 ||
                                     cgroup_set_limits(&launcher->cgroups, id, limits, err) < 0)))
        return -1;

    /* Only now, since a full sandbox must be able to mount its layers. It has no jobs yet. */
    if (storage->backend->set_limit(storage, id, limits->disk_bytes, err) < 0 ||
        child_await_exec(first.socket_fd, err) < 0)
        return -1;
    *out_usr_access = (enum usr_access)usr_access;
    return 0;
}

static int connect_to(const struct launcher *launcher, const char *name, int *out_fd,
                      struct err *err)
{
    if (unix_socket_connect(launcher->instances_fd, name, SOCK_NONBLOCK, out_fd, err) == 0)
        return 0;
    if (err->errnum == ENOENT || err->errnum == ECONNREFUSED)
        err->code = ERR_NOT_FOUND;
    return -1;
}

int instance_connect(const struct launcher *launcher, const struct sandbox_id *id, int *out_fd,
                     struct err *err)
{
    return connect_to(launcher, id->text, out_fd, err);
}

int instance_connect_vm(const struct launcher *launcher, const struct sandbox_id *id, int *out_fd,
                        struct err *err)
{
    return connect_to(launcher, vm_socket_name(id).text, out_fd, err);
}

/* Leaves `out_pidfd` alone if init is gone. */
static int find_init(const struct launcher *launcher, const struct sandbox_id *id, int *out_pidfd,
                     pid_t *out_pid, struct err *err)
{
    OWNED_FD socket_fd = -1;
    if (instance_connect(launcher, id, &socket_fd, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;

    struct ucred peer;
    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return err_from_errno(err, "identify init");
    OWNED_FD pidfd = (int)syscall(SYS_pidfd_open, peer.pid, 0);
    if (pidfd < 0)
        return errno == ESRCH ? 0 : err_from_errno(err, "open init's pidfd");

    /* If init still listens, then the pid was still its own a moment ago. */
    fd_close(&socket_fd);
    if (instance_connect(launcher, id, &socket_fd, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    *out_pidfd = fd_take(&pidfd);
    *out_pid = peer.pid;
    return 0;
}

static int run_mounts_holder(int socket_fd, void *namespace_fd, struct err *err UNUSED)
{
    if (fd_arrange((int[]){socket_fd, *(int *)namespace_fd}, 2) == 0)
        child_hold(0);
    return 0;
}

/* Whoever lets go of a mount namespace last does the unmounting. Without a holder that is init. */
static void hold_mounts(pid_t init, struct child *out_holder)
{
    char path[64];
    struct err ignored;
    snprintf(path, sizeof(path), "/proc/%d/ns/mnt", init);
    OWNED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        child_start(CLONE_PARENT, run_mounts_holder, &fd, out_holder, &ignored);
}

int instance_stop(const struct launcher *launcher, const struct sandbox_id *id, bool awaits_mounts,
                  struct err *err)
{
    /* The kernel kills the rest of the pid namespace, and init is the last to go. */
    OWNED_FD pidfd = -1;
    OWNED_CHILD mounts_holder = CHILD_NONE;
    pid_t pid = 0;
    if (find_init(launcher, id, &pidfd, &pid, err) < 0)
        return -1;
    if (pidfd >= 0 && !awaits_mounts)
        hold_mounts(pid, &mounts_holder);
    if (pidfd >= 0 && syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0) < 0 && errno != ESRCH)
        return err_from_errno(err, "kill init");

    /* What v1 has frozen can't even die. */
    struct err ignored;
    if (launcher->cgroups.home[CONTROLLER_FREEZER] != HIERARCHY_V2)
        cgroup_freeze(&launcher->cgroups, id, false, &ignored);

    if (pidfd >= 0 && poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, EXIT_WAIT_MS) != 1)
        return err_set(err, ERR_UNAVAILABLE,
                       "Its processes are stuck in the kernel. Try again later.");
    if (cgroup_remove(&launcher->cgroups, id, err) < 0)
        return -1;
    unlinkat(launcher->gateway.sandboxes_fd, id->text, 0);
    unlinkat(launcher->instances_fd, vm_socket_name(id).text, 0);
    unlinkat(launcher->instances_fd, id->text, 0);
    return 0;
}
