#include "integrations/cli/program.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"

#define EXIT_CANNOT_RUN 127

bool program_find(const char *name, char out_path[PATH_MAX])
{
    static const char *const folders[] = {
        "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/run/current-system/sw/bin",
    };
    if (name[0] == '/')
        return snprintf(out_path, PATH_MAX, "%s", name) < PATH_MAX && access(name, X_OK) == 0;

    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++) {
        snprintf(out_path, PATH_MAX, "%s/%s", folders[i], name);
        if (access(out_path, X_OK) == 0)
            return true;
    }
    return false;
}

bool program_find_on_path(const char *name, char out_path[PATH_MAX])
{
    struct stat status;
    for (const char *rest = getenv("PATH") ?: ""; program_next_on_path(&rest, name, out_path);)
        if (stat(out_path, &status) == 0 && S_ISREG(status.st_mode) && access(out_path, X_OK) == 0)
            return true;
    return false;
}

bool program_find_anywhere(const char *name, char out_path[PATH_MAX])
{
    return program_find_on_path(name, out_path) || program_find(name, out_path);
}

bool program_next_on_path(const char **rest, const char *name, char out_path[PATH_MAX])
{
    while (**rest) {
        const char *folder = *rest;
        int length = (int)strcspn(folder, ":");
        *rest += length + (folder[length] == ':');
        if (folder[0] == '/' &&
            snprintf(out_path, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX)
            return true;
    }
    return false;
}

int program_exec(const char *path, const char *const *argv, struct err *err)
{
    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);

    execv(path, (char *const *)argv);
    return err_from_errno(err, "run %s", path);
}

static int describe_failure(const char *const *argv, int output_fd, struct err *err)
{
    OWNED_BUF line = {0};
    for (const char *const *word = argv; *word; word++)
        buf_printf(&line, "%s%s", word == argv ? "" : " ", *word);

    char output[1024];
    ssize_t length = pread(output_fd, output, sizeof(output), 0);
    while (length > 0 && output[length - 1] == '\n')
        length--;
    return err_set(err, ERR_UNAVAILABLE, "`%s` failed%s%.*s", buf_string(&line),
                   length > 0 ? ": " : ".", (int)MAX(length, 0), output);
}

int program_run(const char *const *argv, struct err *err)
{
    char path[PATH_MAX];
    if (!program_find(argv[0], path))
        return err_set(err, ERR_NOT_FOUND, "The program %s is not installed.", argv[0]);

    OWNED_FD null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    OWNED_FD output_fd = memfd_create("output", MFD_CLOEXEC);
    pid_t pid = null_fd < 0 || output_fd < 0 ? -1 : fork();
    if (pid == 0) {
        if (fd_arrange((int[]){null_fd, output_fd, output_fd}, 3) == 0) {
            program_exec(path, argv, err);
            fputs(err->message, stderr);
        }
        _exit(EXIT_CANNOT_RUN);
    }

    int status = 0;
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "run %s", path);
    return status == 0 ? 0 : describe_failure(argv, output_fd, err);
}
