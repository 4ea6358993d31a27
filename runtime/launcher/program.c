#include "runtime/launcher/program.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/config/paths.h"

int program_open_file(const char *name, int *out_fd, struct err *err)
{
    char path[PATH_MAX];
    if (paths_program(name, path, err) < 0)
        return -1;
    *out_fd = open(path, O_RDONLY | O_CLOEXEC);
    return *out_fd < 0 ? err_from_errno(err, "open %s", path) : 0;
}

int program_open(struct program *program, int state_fd, const char *folder_name, struct err *err)
{
    if (folder_make_at(state_fd, folder_name, 0700, &program->folder_fd, err) < 0)
        return -1;
    if (!program->rootless && fchown(program->folder_fd, program->id, program->id) < 0)
        return err_from_errno(err, "give %s to %s", folder_name, program->name);
    return program_open_file(program->name, &program->program_fd, err);
}

void program_die_with(pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
}

static int drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return (int)syscall(SYS_capset, &header, none);
}

static int give_up_privilege(const struct program *program)
{
    /* Exec then takes the capabilities away, even from a user namespace's root. Where we have few
     * or none, the kernel refuses: then they are dropped, and no_new_privs keeps exec from giving
     * any. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED) < 0 && program->rootless &&
        drop_capabilities() < 0)
        return -1;
    uid_t id = program->id;
    if (!program->rootless &&
        (setgroups(0, NULL) < 0 || setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0))
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

pid_t program_start(const struct program *program, const int *fds, size_t fd_count)
{
    if (fd_count >= FD_ARRANGE_MAX) {
        errno = EINVAL;
        return -1;
    }
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    program_become(program, fds, fd_count, parent);
}

void program_become(const struct program *program, const int *fds, size_t fd_count, pid_t parent)
{
    int all[FD_ARRANGE_MAX];
    int program_fd = (int)fd_count;
    memcpy(all, fds, fd_count * sizeof(int));
    all[STDIN_FILENO] = all[STDOUT_FILENO] = open("/dev/null", O_RDWR | O_CLOEXEC);
    all[STDERR_FILENO] = STDERR_FILENO;
    all[program_fd] = program->program_fd;

    /* It inherits our blocked signals, so a Ctrl-C reaches it only once it is ready for one. */
    if (all[STDIN_FILENO] >= 0 &&
        (program->folder_fd < 0 ? chdir("/") : fchdir(program->folder_fd)) == 0 &&
        give_up_privilege(program) == 0 && fd_arrange(all, fd_count + 1) == 0) {
        program_die_with(parent);
        fcntl(program_fd, F_SETFD, FD_CLOEXEC);
        char *argv[] = {(char *)program->name, (char *)program->argument, NULL};
        fexecve(program_fd, argv, (char *[]){NULL});
    }
    /* A lack of descriptors or memory passes, so it is no reason to give the program up. */
    struct err err;
    err_from_errno(&err, "start %s", program->name);
    log_line("%s", err.message);
    _exit(err.code == ERR_LIMIT ? EXIT_FAILURE : PROGRAM_EXIT_CANT_START);
}

bool program_exited_with(int wait_status, int code)
{
    return WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == code;
}
