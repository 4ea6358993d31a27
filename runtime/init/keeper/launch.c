#include "runtime/init/keeper/launch.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/files/files.h"

#define SHELL_PATH "/bin:/usr/bin:/usr/local/bin"

/* The kernel's limit on one argument or variable, with its NUL. It always takes as much in all. */
#define WORD_MAX_BYTES (128 * KIB)

#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

static int folder_error(const char *path, struct err *err)
{
    if (errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND,
                       "The folder %s does not exist. Create it first, or give another cwd.", path);
    return err_set(err, errno == EACCES ? ERR_DENIED : ERR_INVALID_ARGUMENT,
                   "Can't work in %s: %s. Run exec with another cwd, such as /.", path,
                   strerror(errno));
}

static int enter_workdir(const struct launch *launch, struct err *err)
{
    const char *workdir = launch->start->workdir[0] ? launch->start->workdir : "/";
    if (chdir(workdir) == 0)
        return 0;
    if (errno != ENOENT)
        return folder_error(workdir, err);

    OWNED_FD fd = -1;
    if (folder_make_path(workdir, 0755, &fd, err) < 0)
        return -1;
    if (fchown(fd, launch->user.uid, launch->user.gid) < 0 || fchdir(fd) < 0)
        return folder_error(workdir, err);
    return 0;
}

static void build_environment(struct launch *launch)
{
    struct words *environment = &launch->environment;
    struct init_strings lists[] = {launch->start->env, launch->start->overrides};
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++)
        for (const char *variable; (variable = init_strings_next(&lists[i]));)
            words_put(environment, variable);

    words_set_default(environment, "PATH", INIT_DEFAULT_PATH);
    words_set_default(environment, "HOME", launch->user.home);
    words_set_default(environment, "USER", launch->user.name);
    words_set_default(environment, "LOGNAME", launch->user.name);
    if (launch->start->flags & INIT_START_TTY)
        words_set_default(environment, "TERM", "xterm-256color");
}

static bool find_program(const char *name, const char *folders, struct buf *out_path)
{
    while (folders && *folders != '\0') {
        size_t length = strcspn(folders, ":");
        buf_truncate(out_path, 0);
        buf_append(out_path, folders, length);
        buf_append_byte(out_path, '/');
        buf_append_string(out_path, name);
        if (folders[0] == '/' && access(buf_string(out_path), X_OK) == 0)
            return true;
        folders += length + (folders[length] == ':');
    }
    return false;
}

/* The usual places come first, so that a command with an odd PATH still gets its shell. */
static const char *find_shell(struct launch *launch)
{
    static const char *const names[] = {"bash", "sh"};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (find_program(names[i], SHELL_PATH, &launch->shell_path) ||
            find_program(names[i], words_get(&launch->environment, "PATH"), &launch->shell_path))
            return names[i];
    return NULL;
}

static int add_shell_arguments(struct launch *launch, struct err *err)
{
    const struct init_start *start = launch->start;
    const char *shell = find_shell(launch);
    if (!shell)
        return err_set(err, ERR_UNSUPPORTED,
                       "The sandbox has no shell: neither bash nor sh was found. Give argv, "
                       "without command, login or shell, to run a program directly.");
    /* Without it, bash spends part of its start on asking the user database. */
    words_set_default(&launch->environment, "SHELL", buf_string(&launch->shell_path));

    bool has_argv = start->argv.packed.length > 0;
    OWNED_BUF command = {0};
    buf_append_string(&command, has_argv ? "exec \"$@\"" : start->command);
    if (start->shell[0] != '\0' &&
        (named_shell_open(&launch->named_shell, NAMED_SHELL_FOLDER, start, &launch->user, err) <
             0 ||
         named_shell_wrap(&launch->named_shell, strcmp(shell, "bash") == 0, &command,
                          &launch->environment, err) < 0))
        return -1;

    words_add(&launch->arguments, shell);
    words_add(&launch->arguments, start->flags & INIT_START_LOGIN ? "-lc" : "-c");
    if (command.length > 0 && strchr("-+", command.data[0]))
        words_add(&launch->arguments, "--");
    words_add(&launch->arguments, buf_string(&command));
    if (has_argv)
        words_add(&launch->arguments, shell);
    return command.failed ? err_no_memory(err) : 0;
}

/* By the time that exec could refuse them, the job counts as started. */
static int check_sizes(const struct launch *launch, struct err *err)
{
    const struct words *lists[] = {&launch->arguments, &launch->environment};
    size_t total = 0;
    size_t longest = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(lists); i++) {
        if (lists[i]->failed)
            return err_no_memory(err);
        for (size_t j = 0; j < lists[i]->count; j++) {
            size_t size = strlen(lists[i]->items[j]) + 1;
            total += size + sizeof(char *);
            longest = MAX(longest, size);
        }
    }

    if (total <= WORD_MAX_BYTES)
        return 0;
    size_t total_max = (size_t)sysconf(_SC_ARG_MAX);
    if (longest <= WORD_MAX_BYTES && total <= total_max)
        return 0;
    return err_set(err, ERR_LIMIT,
                   "The command is too long for Linux, which takes 128 KiB in one argument or "
                   "variable and %zu KiB in all. Put the text in a file with file_write, or pass "
                   "it as stdin.",
                   (size_t)(total_max / KIB));
}

int launch_prepare(struct launch *launch, struct err *err)
{
    const struct init_start *start = launch->start;
    if (user_look_up(start->user, &launch->user, err) < 0)
        return -1;
    /* A full path needs no working folder, and a relative one must not land elsewhere. */
    if (enter_workdir(launch, err) < 0 && start->cwd[0] != '/')
        return -1;
    build_environment(launch);
    if (start->kind == INIT_JOB_FILES)
        return check_sizes(launch, err);

    struct init_strings argv = start->argv;
    if ((argv.packed.length == 0 || start->shell[0] || (start->flags & INIT_START_LOGIN)) &&
        add_shell_arguments(launch, err) < 0)
        return -1;
    for (const char *argument; (argument = init_strings_next(&argv));)
        words_add(&launch->arguments, argument);
    return check_sizes(launch, err);
}

static int take_stdio(const struct launch *launch, struct err *err)
{
    bool terminal = launch->start->flags & INIT_START_TTY;
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (dup2(launch->stdio[fd], fd) < 0)
            return err_from_errno(err, "set up standard input and output");

        /* Opening /dev/stdout checks the pipe's owner. user_become() reports an unmapped id. */
        struct stat status;
        if (launch->user.uid != 0 && fstat(fd, &status) == 0 &&
            (terminal || S_ISFIFO(status.st_mode)) && fchown(fd, launch->user.uid, (gid_t)-1) < 0 &&
            errno != EINVAL)
            return err_from_errno(err, "give standard input and output to %s", launch->user.name);
    }
    if (terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return err_from_errno(err, "take the terminal");
    return 0;
}

static int apply_limits(const struct init_job_limits *limits, struct err *err)
{
    const struct {
        int resource;
        rlim_t value;
    } table[] = {
        {RLIMIT_NPROC, limits->processes},
        {RLIMIT_DATA, limits->data_bytes},
        {RLIMIT_FSIZE, limits->file_bytes},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(table); i++) {
        /* EPERM means that a lower limit is in force already. */
        struct rlimit limit = {table[i].value, table[i].value};
        if (table[i].value > 0 && setrlimit(table[i].resource, &limit) < 0 && errno != EPERM)
            return err_from_errno(err, "set a resource limit");
    }
    return 0;
}

int launch_enter(const struct launch *launch, struct err *err)
{
    if (setsid() < 0)
        return err_from_errno(err, "start a session");
    if (take_stdio(launch, err) < 0 || apply_limits(&launch->start->limits, err) < 0 ||
        user_become(&launch->user, err) < 0)
        return -1;

    /* As the user, who chose these folders and may have no right to them. */
    const char *cwd = launch->start->cwd;
    bool from_home = cwd[0] == '~' && (cwd[1] == '/' || cwd[1] == '\0');
    const char *folders[] = {from_home ? words_get(&launch->environment, "HOME")
                                       : launch->named_shell.cwd,
                             from_home ? cwd + 1 + strspn(cwd + 1, "/") : cwd};
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        if (folders[i] && folders[i][0] != '\0' && chdir(folders[i]) < 0)
            return folder_error(folders[i], err);
    return 0;
}

static _Noreturn void exit_unrun(const char *program)
{
    int exit_code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    const char *cause = strerror(errno);
    if (errno == ENOENT && !strchr(program, '/'))
        cause = "command not found";
    else if (errno == ENOENT && access(program, F_OK) == 0)
        cause = "its interpreter was not found. Check its #! line, also for a Windows line ending";
    char line[512];
    snprintf(line, sizeof(line), "%.400s: %s\n", program, cause);
    fd_write_all(STDERR_FILENO, span_of_string(line));
    _exit(exit_code);
}

static const char *program_of(const struct launch *launch)
{
    return launch->shell_path.length ? buf_string(&launch->shell_path) : launch->arguments.items[0];
}

/* The errno with which execvp() is sure to fail, or 0. */
static int find_obstacle(const char *program, const char *folders)
{
    int obstacle = ENOENT;
    for (const char *rest = strchr(program, '/') ? "" : folders;; rest++) {
        char path[PATH_MAX];
        int length = (int)strcspn(rest, ":");
        if (snprintf(path, sizeof(path), "%.*s%s%s", length, rest, length > 0 ? "/" : "",
                     program) >= (int)sizeof(path) ||
            access(path, X_OK) == 0 || (errno != ENOENT && errno != EACCES))
            return 0;
        if (errno == EACCES)
            obstacle = EACCES;
        rest += length;
        if (*rest == '\0')
            return obstacle;
    }
}

void launch_check_program(const struct launch *launch, int *out_is_unrun)
{
    const char *folders = words_get(&launch->environment, "PATH");
    if (launch->start->kind == INIT_JOB_FILES || launch->shell_path.length > 0 || !folders)
        return;
    errno = find_obstacle(program_of(launch), folders);
    if (errno != 0) {
        *out_is_unrun = true;
        exit_unrun(program_of(launch));
    }
}

_Noreturn void launch_run(const struct launch *launch)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    environ = launch->environment.items; /* where execvp() finds PATH, too */

    if (launch->start->kind == INIT_JOB_FILES) {
        if (close_range(STDERR_FILENO + 1, UINT_MAX, 0) < 0)
            _exit(EXIT_FAILURE);
        _exit(files_main());
    }

    fd_write_all(STDERR_FILENO, buf_span(&launch->named_shell.notice));
    execvp(program_of(launch), launch->arguments.items);
    exit_unrun(program_of(launch));
}

void launch_finish(struct launch *launch)
{
    named_shell_close(&launch->named_shell);
    words_free(&launch->arguments);
    words_free(&launch->environment);
    buf_free(&launch->shell_path);
}
