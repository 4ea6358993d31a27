/* paddock-launcher: takes the lock, opens the socket, finds what the host gives, and supervises. */
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <malloc.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "ebpf/loader.h"
#include "runtime/archiver/protocol.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/unix_socket.h"
#include "runtime/config/paths.h"
#include "runtime/launcher/arguments.h"
#include "runtime/launcher/exchange.h"
#include "runtime/launcher/options.h"
#include "runtime/launcher/overlays.h"
#include "runtime/launcher/rootless.h"
#include "runtime/layers/protocol.h"
#include "runtime/puller/protocol.h"

/* Linux 6.3's flag for a file in memory that may be run. */
#define MEMFD_EXECUTABLE 0x10U

/* Whoever can write to one of these folders can make the launcher act for them. */
static int open_own_folder(const char *path, bool rootless, int *out_fd, struct err *err)
{
    OWNED_FD fd = -1;
    if (folder_make_path(path, rootless ? 0700 : 0755, &fd, err) < 0 ||
        paths_check_own(fd, path, rootless, err) < 0)
        return -1;
    *out_fd = fd_take(&fd);
    return 0;
}

/* The descriptor is never closed: the lock must last as long as we and our children do. */
static int lock_state(int state_fd, struct err *err)
{
    OWNED_FD fd =
        openat(state_fd, LAUNCHER_LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return err_from_errno(err, "lock the state folder");
    fd_take(&fd);
    return 0;
}

static int listen_for_clients(struct launcher *launcher, int run_fd, gid_t gid, struct err *err)
{
    bool shared = gid != (gid_t)-1 && !launcher->facts.rootless;
    if (unix_socket_bind(run_fd, PATHS_SOCKET_NAME, shared ? 0660 : 0600, &launcher->listen_fd,
                         err) < 0)
        return -1;
    if (shared && fchownat(run_fd, PATHS_SOCKET_NAME, 0, gid, AT_SYMLINK_NOFOLLOW) < 0)
        return err_from_errno(err, "give the socket to its group");
    if (listen(launcher->listen_fd, SOMAXCONN) < 0)
        return err_from_errno(err, "listen on the socket");
    return 0;
}

static int seal_init(int *out_fd, struct err *err)
{
    OWNED_FD program_fd = -1;
    if (program_open_file("paddock-init", &program_fd, err) < 0)
        return -1;

    unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
    OWNED_FD fd = memfd_create("paddock-init", flags | MEMFD_EXECUTABLE);
    if (fd < 0 && errno == EINVAL)
        fd = memfd_create("paddock-init", flags);
    if (fd < 0)
        return err_from_errno(err, "copy init into memory (see the sysctl vm.memfd_noexec)");

    ssize_t copied;
    do
        copied = sendfile(fd, program_fd, NULL, 64 * MIB);
    while (copied > 0);
    if (copied < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return err_from_errno(err, "copy init into memory");
    *out_fd = fd_take(&fd);
    return 0;
}

static int prepare_daemon(struct launcher *launcher, int state_fd, struct err *err)
{
    launcher->daemon = (struct program){
        .name = "paddockd", .id = IDS_DAEMON, .rootless = launcher->facts.rootless};
    if (program_open(&launcher->daemon, state_fd, STATE_STORE, err) < 0)
        return -1;

    OWNED_BUF boot_id = {0};
    if (file_read_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &boot_id, err) < 0)
        return -1;
    snprintf(launcher->facts.boot_id, sizeof(launcher->facts.boot_id), "%.36s",
             buf_string(&boot_id));
    struct utsname kernel;
    if (uname(&kernel) < 0)
        return err_from_errno(err, "ask for the kernel's version");
    snprintf(launcher->facts.kernel_release, sizeof(launcher->facts.kernel_release), "%s",
             kernel.release);
    launcher->facts.pid = (uint32_t)getpid();
    launcher->facts.has_landlock =
        syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;

    /* The daemon holds a descriptor for each sandbox and each client. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    return 0;
}

static int prepare_archiver(struct launcher *launcher, const struct arguments *arguments,
                            struct err *err)
{
    launcher->archiver.folder = arguments->archive_folder;
    launcher->archiver.config_fd = arguments->archiver_config_fd;
    launcher->archiver.program = (struct program){.name = ARCHIVER_PROGRAM,
                                                  .id = IDS_ARCHIVER,
                                                  .rootless = launcher->facts.rootless,
                                                  .folder_fd = -1};
    return program_open_file(ARCHIVER_PROGRAM, &launcher->archiver.program.program_fd, err);
}

static int prepare_puller(struct launcher *launcher, const struct arguments *arguments,
                          struct err *err)
{
    launcher->puller.credentials = arguments->registry_credentials;
    launcher->puller.program = (struct program){.name = PULLER_PROGRAM,
                                                .id = IDS_PULLER,
                                                .rootless = launcher->facts.rootless,
                                                .folder_fd = -1};
    return program_open_file(PULLER_PROGRAM, &launcher->puller.program.program_fd, err);
}

static int enter_namespaces(struct launcher *launcher, struct err *err)
{
    if (launcher->facts.rootless)
        return rootless_enter(&launcher->ids, launcher->facts.ids_note, err);

    launcher->ids.scheme = IDS_OWN;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "Root may not create namespaces here (%s), as in a plain container. Run the "
                       "container with --privileged, or run `sudo paddock setup` on its host.",
                       strerror(errno));
    return 0;
}

static int load_filter(struct launcher *launcher, struct err *err)
{
    int cgroup_fd = launcher->cgroups.hierarchies[HIERARCHY_V2].sandboxes_fd;
    int *fds = launcher->gateway.fds;
    if (launcher->facts.rootless)
        return err_set(err, ERR_UNSUPPORTED,
                       "Only root can load eBPF programs. For the system service, run `sudo "
                       "paddock setup`.");
    if (cgroup_fd < 0)
        return err_set(err, ERR_UNSUPPORTED,
                       "The eBPF programs need a writable cgroup v2 tree, at /sys/fs/cgroup or "
                       "/sys/fs/cgroup/unified.");
    if (egress_load(cgroup_fd, &fds[GATEWAY_FD_MAP], &fds[GATEWAY_FD_RING], err) < 0)
        return err_set(
            err, ERR_UNSUPPORTED,
            "The kernel refused the eBPF programs (%s). They need Linux " LAUNCHER_OLDEST_LINUX
            " or later, with CONFIG_CGROUP_BPF.",
            err->message);
    fds[GATEWAY_FD_CGROUPS] = cgroup_fd;
    return 0;
}

/* Sandboxes can do without either part. */
static void prepare_network(struct launcher *launcher)
{
    struct launcher_facts *facts = &launcher->facts;
    struct err err;
    facts->steers = steering_open(&launcher->steering, &err) == 0;
    if (!facts->steers)
        snprintf(facts->steering_note, sizeof(facts->steering_note),
                 "The kernel can't steer connections to the gateway (%.200s). It needs nftables "
                 "with TPROXY: run `sudo modprobe nft_tproxy`, and restart Paddock.",
                 err.message);
    facts->filters = load_filter(launcher, &err) == 0;
    if (!facts->filters)
        snprintf(facts->filter_note, sizeof(facts->filter_note), "%s", err.message);
    /* Every fork would copy the page tables of what libbpf has freed. */
    malloc_trim(0);
}

/* If this fails, the daemon runs all the same, to tell its clients why there are no sandboxes. */
static int prepare_sandboxes(struct launcher *launcher, const struct arguments *arguments,
                             const char *path, struct err *err)
{
    if (enter_namespaces(launcher, err) < 0)
        return -1;
    launcher->facts.ids = launcher->ids.scheme;

    /* By its path, since older descriptors lead back into the host's mount namespace. */
    char state_path[PATH_MAX];
    if (!realpath(path, state_path) || chdir(state_path) < 0)
        return err_from_errno(err, "enter %s", path);

    fetcher_prepare(launcher);
    if (seal_init(&launcher->init_program_fd, err) < 0 || overlays_prepare_stage(err) < 0 ||
        program_open_file(LAYERS_PROGRAM, &launcher->layers_program_fd, err) < 0 ||
        prepare_archiver(launcher, arguments, err) < 0 ||
        prepare_puller(launcher, arguments, err) < 0 ||
        folder_make_at(AT_FDCWD, STATE_IMAGES, 0700, &launcher->images_fd, err) < 0 ||
        folder_make_at(AT_FDCWD, STATE_INSTANCES, 0700, &launcher->instances_fd, err) < 0 ||
        disk_open(launcher, arguments, state_path, err) < 0 ||
        cgroup_tree_open(&launcher->cgroups, state_path, arguments->total_memory_mb,
                         &launcher->facts, err) < 0)
        return -1;
    prepare_network(launcher);
    return 0;
}

static int run(int argc, char **argv, struct launcher *launcher, struct err *err)
{
    struct arguments arguments;
    struct paths paths;
    if (arguments_parse(argc, argv, &arguments, err) < 0 || paths_own(&paths, err) < 0)
        return -1;
    /* The program that reloads policies must find the same folders after we have changed ours. */
    if (paths.kind == PATHS_HOME && setenv("PADDOCK_HOME", paths.state, true) < 0)
        return err_no_memory(err);
    launcher->config_fd = arguments.config_fd;
    launcher->facts.rootless = !rootless_is_unneeded();

    /* The socket comes last: once it is there, clients take the start for a success. */
    OWNED_FD state_fd = -1;
    OWNED_FD run_fd = -1;
    if (open_own_folder(paths.state, launcher->facts.rootless, &state_fd, err) < 0 ||
        open_own_folder(paths.run, launcher->facts.rootless, &run_fd, err) < 0 ||
        lock_state(state_fd, err) < 0 || prepare_daemon(launcher, state_fd, err) < 0 ||
        edge_open(&launcher->edge, &arguments.edge, state_fd, &launcher->facts, err) < 0 ||
        gateway_open(&launcher->gateway, state_fd, run_fd, launcher->facts.rootless, err) < 0 ||
        listen_for_clients(launcher, run_fd, arguments.socket_gid, err) < 0)
        return -1;
    launcher->gateway.fds[GATEWAY_FD_CONFIG] = arguments.gateway_config_fd;
    launcher->gateway.fds[GATEWAY_FD_SECRETS] = arguments.secrets_fd;
    reload_open(&launcher->reload, arguments.reload_with, paths.config);
    fd_close(&arguments.ready_fd);

    bool usable = prepare_sandboxes(launcher, &arguments, paths.state, err) == 0;
    if (!usable) {
        log_line("no sandbox can be made: %s", err->message);
        snprintf(launcher->facts.blocker, sizeof(launcher->facts.blocker), "%s", err->message);
        gateway_close_sockets(&launcher->gateway);
        storage_free(TAKE(launcher->storage));
        launcher->disk.wants_opening = false;
    }

    enum supervisor_end end = supervisor_run(launcher);
    if (end == SUPERVISOR_FAILED)
        return err_set(err, ERR_INTERNAL, "The daemon could not start.");
    if (end == SUPERVISOR_SHUT_DOWN) {
        /* A socket that is left behind tells `paddock shutdown` that sandboxes may still run. */
        unlinkat(run_fd, PATHS_SOCKET_NAME, 0);
        gateway_remove_sockets(&launcher->gateway, run_fd);
        if (usable)
            cgroup_tree_remove(&launcher->cgroups);
    }
    return 0;
}

int main(int argc, char **argv)
{
    static struct launcher launcher;
    struct err err;
    umask(022);
    if (run(argc, argv, &launcher, &err) == 0)
        return EXIT_SUCCESS;

    if (err.errnum == EWOULDBLOCK) {
        log_line("Paddock already runs with this state folder.");
        return LAUNCHER_EXIT_BUSY;
    }
    log_line("%s", err.message);
    return EXIT_FAILURE;
}
