#include "integrations/cli/workspace/git.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/sealed.h"
#include "runtime/base/text.h"

#define ARGUMENTS_MAX 64
#define OUTPUT_MAX_BYTES (1024 * MIB)
#define QUOTE_MAX_BYTES 600
#define EXIT_CANNOT_RUN 254
/* merge-file exits with the number of conflicts, or with this for what is not text. */
#define EXIT_CANNOT_MERGE 255

/*
 * These outrank every config file, and so all that a repository could have git start.
 * core.fsmonitor is empty, since git before 2.36 would run a program named "false".
 */
static const char *const overrides[] = {
    "core.hooksPath=/dev/null", "core.fsmonitor=", "core.alternateRefsCommand=:", "gc.auto=0",
    "maintenance.auto=false",
};

static const struct {
    const char *name;
    const char *value;
} variables[] = {
    {"GIT_OPTIONAL_LOCKS", "0"},
    {"GIT_TERMINAL_PROMPT", "0"},
    {"GIT_NO_LAZY_FETCH", "1"},
    {"GIT_ALLOW_PROTOCOL", ""},
    {"GIT_NO_REPLACE_OBJECTS", "1"},
    {"GIT_ALLOC_LIMIT", "2g"}, /* a few bytes of a pack can claim any size */
    {"LC_ALL", "C"},
};

/* Any other of git's variables could name another repository, as it does when a hook runs us. */
static bool is_inherited(const char *entry)
{
    static const char *const kept[] = {
        "GIT_CONFIG_GLOBAL=",
        "GIT_CONFIG_SYSTEM=",
        "GIT_CONFIG_NOSYSTEM=",
        "GIT_EXEC_PATH=",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(kept); i++)
        if (span_starts_with(span_of_string(entry), kept[i]))
            return true;
    return !span_starts_with(span_of_string(entry), "GIT_");
}

static int settle_environment(void)
{
    char **kept = environ;
    for (char **entry = environ; entry && *entry; entry++)
        if (is_inherited(*entry))
            *kept++ = *entry;
    if (kept)
        *kept = NULL;
    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++)
        if (setenv(variables[i].name, variables[i].value, 1) < 0)
            return -1;
    return 0;
}

static _Noreturn void become_git(const char *path, const char *folder, const char *const *arguments)
{
    const char *argv[ARGUMENTS_MAX + 1] = {"git", "--no-pager"};
    size_t count = 2;
    for (size_t i = 0; i < ARRAY_LENGTH(overrides); i++) {
        argv[count++] = "-c";
        argv[count++] = overrides[i];
    }
    while (*arguments && count < ARGUMENTS_MAX)
        argv[count++] = *arguments++;

    struct err err;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (*arguments)
        err_record(&err, ERR_INTERNAL, "too many arguments");
    else if (chdir(folder) < 0 || settle_environment() < 0)
        err_record_errno(&err, "enter %s", folder);
    else
        program_exec(path, argv, &err);
    fputs(err.message, stderr);
    _exit(EXIT_CANNOT_RUN);
}

static int describe_failure(const char *const *arguments, int errors_fd, struct err *err)
{
    while (arguments[0][0] == '-' && arguments[1])
        arguments += strcmp(arguments[0], "-c") == 0 && arguments[2] ? 2 : 1;

    char said[QUOTE_MAX_BYTES];
    ssize_t length = pread(errors_fd, said, sizeof(said), 0);
    while (length > 0 && said[length - 1] == '\n')
        length--;
    for (ssize_t i = 0; i < length; i++)
        if (said[i] == '\n')
            said[i] = ' ';
    OWNED_BUF quote = {0};
    text_append_printable(&quote, span_of(said, (size_t)MAX(length, 0)));
    return err_set(err, ERR_UNAVAILABLE, "`git %s` failed%s%s", arguments[0],
                   length > 0 ? ": " : ".", buf_string(&quote));
}

/* `fds` are git's descriptors from 0 on. The third, for its errors, is filled in here. */
static int run_with(const char *folder, const char *const *arguments, int *fds, size_t fd_count,
                    int code_max, struct err *err)
{
    char path[PATH_MAX];
    /* PATH comes first, since the user's repositories may need a newer git than the system's. */
    if (!program_find_anywhere("git", path))
        return err_set(err, ERR_UNSUPPORTED, "git is not installed on this machine.");

    OWNED_FD errors_fd = memfd_create("errors", MFD_CLOEXEC);
    fds[STDERR_FILENO] = errors_fd;
    pid_t pid = errors_fd < 0 ? -1 : fork();
    if (pid == 0) {
        if (fd_arrange(fds, fd_count) < 0)
            _exit(EXIT_CANNOT_RUN);
        become_git(path, folder, arguments);
    }

    int status = 0;
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return err_from_errno(err, "run %s", path);
    if (WIFEXITED(status) && WEXITSTATUS(status) <= code_max)
        return WEXITSTATUS(status);
    return describe_failure(arguments, errors_fd, err);
}

int git_run_files(const char *folder, const char *const *arguments, int input_fd, int output_fd,
                  int code_max, struct err *err)
{
    return run_with(folder, arguments, (int[]){input_fd, output_fd, -1}, 3, code_max, err);
}

int git_run(const char *folder, const char *const *arguments, struct span input, int code_max,
            struct buf *out_output, struct err *err)
{
    OWNED_FD input_fd = sealed_make("input", input);
    OWNED_FD output_fd = memfd_create("output", MFD_CLOEXEC);
    if (input_fd < 0 || output_fd < 0)
        return err_from_errno(err, "run git");

    int code = git_run_files(folder, arguments, input_fd, output_fd, code_max, err);
    if (code >= 0 && out_output && sealed_read(output_fd, OUTPUT_MAX_BYTES, out_output) < 0)
        return err_from_errno(err, "read git's output");
    return code;
}

int git_merge(struct span base, struct span ours, struct span theirs, struct buf *out_merged,
              bool *out_is_clean, struct err *err)
{
    OWNED_FD input_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    OWNED_FD output_fd = memfd_create("merged", MFD_CLOEXEC);
    OWNED_FD ours_fd = sealed_make("ours", ours);
    OWNED_FD base_fd = sealed_make("base", base);
    OWNED_FD theirs_fd = sealed_make("theirs", theirs);
    if (input_fd < 0 || output_fd < 0 || ours_fd < 0 || base_fd < 0 || theirs_fd < 0)
        return err_from_errno(err, "merge");

    int fds[] = {input_fd, output_fd, -1, ours_fd, base_fd, theirs_fd};
    int code = run_with("/",
                        ARGV("merge-file", "--stdout", "--quiet", "/proc/self/fd/3",
                             "/proc/self/fd/4", "/proc/self/fd/5"),
                        fds, ARRAY_LENGTH(fds), EXIT_CANNOT_MERGE, err);
    if (code < 0 && err->code != ERR_UNSUPPORTED)
        return -1;
    if (code == 0 && sealed_read(output_fd, OUTPUT_MAX_BYTES, out_merged) < 0)
        return err_from_errno(err, "read the merged text");
    *out_is_clean = code == 0;
    return 0;
}
