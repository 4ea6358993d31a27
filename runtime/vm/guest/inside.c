/* Init gets the root, the descriptors and the limits that it would have on the host. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/unix_socket.h"
#include "runtime/namespace/child.h"
#include "runtime/namespace/first.h"
#include "runtime/namespace/mounts.h"
#include "runtime/pid1/events.h"
#include "runtime/vm/guest/guest.h"
#include "runtime/vm/initramfs.h"

#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define SOCKET_NAME "init.sock"
#define BOOT_ID_PATH "/boot_id"
/* Jobs' output is in the guest's memory, beside their limit: see GUEST_RESERVE_MB. */
#define SPOOL_FOLDER "/spool"
#define SPOOL_OPTIONS "size=384m" /* init leaves 256 MiB of it free */

/* Init's descriptors, and two more that close as it starts. */
enum {
    FD_REPORT = INIT_FD_COUNT,
    FD_PROGRAM,
    FD_COUNT
};

static struct {
    int folder_fd;
    struct watch exit;
} inside;

static int build_root(struct err *err)
{
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 || chdir(GUEST_ROOT) < 0)
        return err_from_errno(err, "enter the sandbox's files");

    /* Only the jobs' limit is to bound /dev/shm, which would otherwise get half of the RAM. */
    struct first_dev dev = {.size_bytes = (uint64_t)get_phys_pages() * (uint64_t)getpagesize(),
                            .terminal_group = FIRST_TERMINAL_GROUP};
    umask(0);
    if (first_mount_dev(&dev, err) < 0 || mount_new("proc", "proc", INERT, NULL, err) < 0 ||
        mount_bind("proc/sys", "proc/sys", 0, MOUNT_READ_ONLY, err) < 0 ||
        mount_bind(BOOT_ID_PATH, "proc/sys/kernel/random/boot_id", 0, MOUNT_READ_ONLY, err) < 0 ||
        mount_new("sysfs", "sys", INERT | MS_RDONLY, NULL, err) < 0 ||
        mount_bind(GUEST_JOBS_CGROUP, "sys/fs/cgroup", 0, MOUNT_READ_ONLY, err) < 0)
        return -1;
    umask(022);

    /* The first root can't be unmounted, only covered. */
    if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return err_from_errno(err, "change to the new root");
    return 0;
}

static int run_first_process(int socket_fd, void *context, struct err *err)
{
    int *fds = context;
    fds[FD_REPORT] = socket_fd;
    if (setsid() < 0)
        return err_from_errno(err, "start a session");
    return build_root(err) ?: first_exec("/sbin/paddock-init", fds, FD_COUNT, err);
}

static int open_init_files(int *fds, struct err *err)
{
    inside.folder_fd = open("/", O_PATH | O_CLOEXEC);
    if (unix_socket_bind(inside.folder_fd, SOCKET_NAME, 0600, &fds[INIT_FD_LISTEN], err) < 0 ||
        mount_point_make(SPOOL_FOLDER, err) < 0 ||
        mount_new("tmpfs", SPOOL_FOLDER, INERT, SPOOL_OPTIONS, err) < 0 ||
        file_replace_at(inside.folder_fd, &BOOT_ID_PATH[1], span_of("", 0), 0444, err) < 0)
        return -1;

    fds[INIT_FD_SPOOL] = open(SPOOL_FOLDER, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    fds[INIT_FD_CGROUP] = open(GUEST_JOBS_CGROUP, O_PATH | O_DIRECTORY | O_CLOEXEC);
    fds[INIT_FD_OOM] = open(GUEST_JOBS_CGROUP "/memory.events", O_RDONLY | O_CLOEXEC);
    fds[FD_PROGRAM] = open("/" INITRAMFS_INIT, O_RDONLY | O_CLOEXEC);
    if (fds[INIT_FD_SPOOL] < 0 || fds[INIT_FD_CGROUP] < 0 || fds[INIT_FD_OOM] < 0 ||
        fds[FD_PROGRAM] < 0 || listen(fds[INIT_FD_LISTEN], SOMAXCONN) < 0)
        return err_from_errno(err, "open init's files");
    return 0;
}

static void on_exit_of_init(UNUSED struct watch *watch)
{
    boot_give_up("init has ended");
}

/* So that no VM that is loaded from this one has to do what init does as it starts. */
static int await_greeting(struct err *err)
{
    OWNED_FD fd = -1;
    uint8_t byte;
    if (unix_socket_connect(inside.folder_fd, SOCKET_NAME, 0, &fd, err) < 0)
        return -1;
    return read(fd, &byte, 1) == 1 ? 0 : err_set(err, ERR_INTERNAL, "Init didn't start.");
}

int inside_start(struct err *err)
{
    int fds[FD_COUNT];
    for (size_t i = 0; i < FD_COUNT; i++)
        fds[i] = -1;

    OWNED_CHILD first = CHILD_NONE;
    int result =
        open_init_files(fds, err)
            ?: child_start(CLONE_NEWNS | CLONE_NEWPID, run_first_process, fds, &first, err);
    for (size_t i = 0; i < FD_COUNT; i++)
        fd_close(&fds[i]);
    if (result < 0 || child_await_exec(first.socket_fd, err) < 0 || await_greeting(err) < 0)
        return -1;

    inside.exit = watch_of(fd_take(&first.pidfd), on_exit_of_init);
    return watch_set(&inside.exit, EPOLLIN) < 0 ? err_from_errno(err, "watch init") : 0;
}

int inside_connect(int *out_fd, struct err *err)
{
    return unix_socket_connect(inside.folder_fd, SOCKET_NAME, SOCK_NONBLOCK, out_fd, err);
}

int inside_rename(const char *name, struct err *err)
{
    char old[HOST_NAME_MAX + 1] = "";
    if (gethostname(old, sizeof(old)) == 0 && strcmp(old, name) == 0)
        return 0;
    if (sethostname(name, strlen(name)) < 0)
        return err_from_errno(err, "set the host name");

    OWNED_BUF fresh = {0};
    if (file_read_at(AT_FDCWD, "/proc/sys/kernel/random/uuid", KIB, &fresh, err) < 0)
        return -1;
    return file_printf_at(AT_FDCWD, BOOT_ID_PATH, err, "%s", buf_string(&fresh));
}
