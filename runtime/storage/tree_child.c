#include "runtime/storage/tree_child.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"

/* What passes modes and sticky folders. None of that leads out of a chroot. */
#define RIGHTS_TO_WALK (1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER)
/* CAP_SYS_ADMIN is for the overlay's attributes, which are "trusted.*". */
#define RIGHTS_TO_COPY                                                                           \
    (RIGHTS_TO_WALK | 1U << CAP_CHOWN | 1U << CAP_FSETID | 1U << CAP_SETFCAP | 1U << CAP_MKNOD | \
     1U << CAP_LEASE | 1U << CAP_SYS_ADMIN)

/* Shared with the child. */
struct outcome {
    struct tree_result result;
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

static void drop_capabilities(uint32_t wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = {{0}};
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = {{0}};
    syscall(SYS_capget, &header, held);
    kept[0].permitted = held[0].effective & wanted;
    kept[0].effective = kept[0].permitted;
    syscall(SYS_capset, &header, kept);
}

static int run_child(const struct tree_job *job, pid_t parent, struct outcome *outcome)
{
    if (fd_arrange(job->fds, job->fd_count) < 0)
        return err_from_errno(&outcome->err, "close descriptors");

    int top_fd = 0;
    if (!change_root(top_fd) && geteuid() != 0) {
        enter_user_namespace();
        change_root(top_fd);
    }
    drop_capabilities(job->copies ? RIGHTS_TO_COPY : RIGHTS_TO_WALK);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);

    /* Last, since a change of credentials clears it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        return -1;

    if (job->cpu_seconds > 0)
        setrlimit(RLIMIT_CPU, &(struct rlimit){job->cpu_seconds, job->cpu_seconds});
    return job->run(job->context, &outcome->result, &outcome->err);
}

static int run_and_wait(const struct tree_job *job, struct outcome *outcome, struct err *err)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        _exit(run_child(job, parent, outcome) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);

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

int tree_child_run(const struct tree_job *job, struct tree_result *out_result, struct err *err)
{
    struct outcome *outcome =
        mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return err_no_memory(err);

    int result = run_and_wait(job, outcome, err);
    if (result == 0)
        *out_result = outcome->result;
    munmap(outcome, sizeof(*outcome));
    return result;
}
