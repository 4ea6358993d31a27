/*
 * Runs the walks of tree_walk.c in a confined child. The walks are safe by themselves; confinement
 * is a second fence, so each part of it is used where it can be had and none is required.
 */
#include "runtime/storage/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/tree_walk.h"

/* A sandbox that keeps moving folders ahead of the walk must not hold it for ever. */
#define MEASURE_CPU_SECONDS 120

enum job {
    JOB_EMPTY,
    JOB_MEASURE
};

/* Shared with the child. */
struct outcome {
    uint64_t bytes;
    struct err err;
};

/* Gives an ordinary user the right to chroot, and to pass the modes of their own files. */
static void enter_user_namespace(void)
{
    struct err ignored;
    unsigned uid = geteuid();
    unsigned gid = getegid();
    if (unshare(CLONE_NEWUSER) < 0)
        return;
    file_printf_at(AT_FDCWD, "/proc/self/setgroups", &ignored, "deny");
    file_printf_at(AT_FDCWD, "/proc/self/uid_map", &ignored, "%u %u 1", uid, uid);
    file_printf_at(AT_FDCWD, "/proc/self/gid_map", &ignored, "%u %u 1", gid, gid);
}

static bool change_root(int top_fd)
{
    return fchdir(top_fd) == 0 && chroot(".") == 0;
}

/* Keeps only what passes modes and sticky folders. None of that leads out of a chroot. */
static void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {{0}};
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = {{0}};
    syscall(SYS_capget, &header, held);
    kept[0].permitted = held[0].effective & (1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER);
    kept[0].effective = kept[0].permitted;
    syscall(SYS_capset, &header, kept);
}

static int run_child(enum job job, int top_fd, pid_t parent, struct outcome *outcome)
{
    if (fd_arrange(&top_fd, 1) < 0)
        return err_from_errno(&outcome->err, "close descriptors");
    top_fd = 0;

    if (!change_root(top_fd) && geteuid() != 0) {
        enter_user_namespace();
        change_root(top_fd);
    }
    drop_capabilities();
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);

    /* Last, since a change of credentials clears it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        return -1;

    if (job == JOB_EMPTY)
        return tree_walk_empty(top_fd, &outcome->err);
    setrlimit(RLIMIT_CPU, &(struct rlimit){MEASURE_CPU_SECONDS, MEASURE_CPU_SECONDS});
    return tree_walk_measure(top_fd, &outcome->bytes, &outcome->err);
}

static int run_and_wait(enum job job, int top_fd, struct outcome *outcome, struct err *err)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        _exit(run_child(job, top_fd, parent, outcome) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);

    int status;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return err_from_errno(err, "run the walk");
    if (WIFSIGNALED(status))
        return err_set(err, ERR_UNAVAILABLE, "the walk was ended by signal %d", WTERMSIG(status));
    if (WEXITSTATUS(status) == EXIT_SUCCESS)
        return 0;

    *err = outcome->err;
    err->message[sizeof(err->message) - 1] = '\0';
    return -1;
}

static int run_confined(enum job job, int top_fd, uint64_t *out_bytes, struct err *err)
{
    struct outcome *outcome =
        mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return err_no_memory(err);

    int result = run_and_wait(job, top_fd, outcome, err);
    if (result == 0 && out_bytes)
        *out_bytes = outcome->bytes;
    munmap(outcome, sizeof(*outcome));
    return result;
}

static int open_top(int dir_fd, const char *name, int *out_fd, struct statx *out_status,
                    struct err *err)
{
    OWNED_FD fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "it does not exist");
    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, out_status) < 0)
        return err_from_errno(err, "open it");
    if (out_status->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return err_set(err, ERR_CONFLICT, "something is mounted there");
    *out_fd = fd_take(&fd);
    return 0;
}

int tree_remove(int dir_fd, const char *name, struct err *err)
{
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT ||
        (errno == ENOTDIR && unlinkat(dir_fd, name, 0) == 0))
        return 0;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return err_from_errno(err, "remove %s", name);

    OWNED_FD top_fd = -1;
    struct statx status;
    if (open_top(dir_fd, name, &top_fd, &status, err) < 0)
        return err_wrap(err, "remove %s", name);
    if (tree_walk_make_writable(dir_fd, name) < 0)
        return err_from_errno(err, "remove %s", name);

    if (run_confined(JOB_EMPTY, top_fd, NULL, err) < 0)
        return err_wrap(err, "remove %s", name);
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove %s", name);
    return 0;
}

int tree_measure(int dir_fd, const char *name, uint64_t *out_bytes, struct err *err)
{
    OWNED_FD top_fd = -1;
    struct statx status;
    uint64_t bytes_below = 0;
    if (open_top(dir_fd, name, &top_fd, &status, err) < 0 ||
        (S_ISDIR(status.stx_mode) && run_confined(JOB_MEASURE, top_fd, &bytes_below, err) < 0))
        return err_wrap(err, "measure %s", name);

    *out_bytes = tree_walk_cost(status.stx_blocks) + bytes_below;
    return 0;
}
