#include "runtime/namespace/first.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/namespace/child.h"
#include "runtime/namespace/mounts.h"

#define TERMINALS_MAX 128
#define OPEN_FILES_MAX 65536

static int add_device(const char *host_path, dev_t number, bool binds, struct err *err)
{
    const char *path = host_path + 1;
    if (mknod(path, (binds ? S_IFREG : S_IFCHR) | 0666, number) < 0)
        return err_from_errno(err, "create %s", host_path);
    return binds ? mount_bind(host_path, path, 0, MOUNT_AS_IT_IS, err) : 0;
}

int first_mount_dev(const struct first_dev *dev, struct err *err)
{
    static const struct {
        const char *path;
        unsigned major, minor;
    } devices[] = {{"/dev/null", 1, 3},   {"/dev/zero", 1, 5},    {"/dev/full", 1, 7},
                   {"/dev/random", 1, 8}, {"/dev/urandom", 1, 9}, {"/dev/tty", 5, 0}};
    static const char *const links[][2] = {
        {"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
        {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
        {"dev/ptmx", "pts/ptmx"},
    };

    /* /dev/shm is a folder in it, to save a superblock. */
    char options[128] = "mode=755";
    if (dev->size_bytes > 0)
        snprintf(options, sizeof(options), "mode=755,size=%" PRIu64, dev->size_bytes);
    if (mount_point_make("dev", err) < 0 || mount_new("tmpfs", "dev", MS_NOSUID, options, err) < 0)
        return -1;

    for (size_t i = 0; i < ARRAY_LENGTH(devices); i++)
        if (add_device(devices[i].path, makedev(devices[i].major, devices[i].minor), dev->binds,
                       err) < 0)
            return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(links); i++)
        if (symlink(links[i][1], links[i][0]) < 0)
            return err_from_errno(err, "create /%s", links[i][0]);
    if (mkdir("dev/shm", 01777) < 0 || mkdir("dev/pts", 0755) < 0)
        return err_from_errno(err, "create folders in /dev");

    snprintf(options, sizeof(options), "ptmxmode=666,mode=620,gid=%u,max=%d", dev->terminal_group,
             TERMINALS_MAX);
    return mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, options, err);
}

static void set_soft_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return;
    limit.rlim_cur = MIN(value, limit.rlim_max);
    setrlimit(resource, &limit);
}

int first_exec(const char *name, int *fds, size_t fd_count, struct err *err)
{
    set_soft_limit(RLIMIT_NOFILE, OPEN_FILES_MAX);
    /* Unlike 0, exactly 1 also keeps core dumps from the host's crash handler. */
    set_soft_limit(RLIMIT_CORE, 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
    fds[STDIN_FILENO] = fds[STDOUT_FILENO] = fds[STDERR_FILENO] = null_fd;
    if (null_fd < 0 || fd_arrange(fds, fd_count) < 0)
        return err_from_errno(err, "hand descriptors to %s", name);

    int report_fd = (int)fd_count - 2;
    int program_fd = (int)fd_count - 1;
    fcntl(report_fd, F_SETFD, FD_CLOEXEC);
    fcntl(program_fd, F_SETFD, FD_CLOEXEC);
    fexecve(program_fd, (char *[]){(char *)name, NULL}, (char *[]){NULL});
    err_from_errno(err, "run %s", name);
    child_fail(report_fd, err);
}
