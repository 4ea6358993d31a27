/* Named shells, with this machine's own bash and sh. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/keeper/named_shell.h"
#include "tests/unit/unit.h"

#define FOLDER_TEMPLATE "/tmp/paddock-shells-XXXXXX"

static char folder[sizeof(FOLDER_TEMPLATE)];
static const char *program;

static int set_up(void **state)
{
    program = *state;
    memcpy(folder, FOLDER_TEMPLATE, sizeof(folder));
    return mkdtemp(folder) ? 0 : -1;
}

/* The state is all that may be left. */
static int tear_down(UNUSED void **state)
{
    char path[64];
    snprintf(path, sizeof(path), "%s/%u.main", folder, getuid());
    return unlink(path) == 0 ? rmdir(folder) : -1;
}

/* Returns the exit code. `output` gets both streams. */
static int execute(const char *cwd, const char *command, char **environment, struct buf *output)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    pid_t pid = fork();
    if (pid == 0) {
        if (dup2(ends[1], STDOUT_FILENO) >= 0 && dup2(ends[1], STDERR_FILENO) >= 0 &&
            freopen("/dev/null", "r", stdin) && chdir(cwd ? cwd : "/") == 0)
            execle(program, program, "-c", command, (char *)NULL, environment);
        _exit(127);
    }
    close(ends[1]);
    assert_int_equal(fd_read_all(ends[0], MIB, output), 0);
    close(ends[0]);

    int wait_status;
    assert_int_equal(waitpid(pid, &wait_status, 0), pid);
    return WEXITSTATUS(wait_status);
}

/* `output` may be NULL for any. `override` is NAME=value, or NULL. */
static void run_with(const char *override, const char *text, int exit_code, const char *output)
{
    const struct user user = {.uid = getuid()};
    const struct init_start start = {
        .shell = "main",
        .workdir = "/",
        .cwd = "",
        .overrides = {span_of(override, override ? strlen(override) + 1 : 0)},
    };
    CLEANUP(words_free) struct words environment = {0};
    words_put(&environment, "PATH=/usr/bin:/bin");
    words_put(&environment, "GIVEN=yes");
    OWNED_BUF command = {0};
    buf_append_string(&command, text);

    struct err err;
    CLEANUP(named_shell_close) struct named_shell shell = {0};
    assert_ok(named_shell_open(&shell, folder, &start, &user, &err), err);
    assert_ok(named_shell_wrap(&shell, strstr(program, "bash"), &command, &environment, &err), err);

    OWNED_BUF got = {0};
    buf_append_span(&got, buf_span(&shell.notice));
    assert_int_equal(execute(shell.cwd, buf_string(&command), environment.items, &got), exit_code);
    if (output)
        assert_string_equal(buf_string(&got), output);
}

static void run(const char *text, const char *output)
{
    run_with(NULL, text, 0, output);
}

static void test_folder_variables_and_umask_are_kept(UNUSED void **state)
{
    run("cd /usr; export SHOWN=\"it's\n\\$x\"; PLAIN=2; unset GIVEN; umask 027; /bin/true", "");
    run(":", "");
    run("echo $PWD $PLAIN ${GIVEN-gone}; umask; printenv SHOWN; ! printenv PLAIN",
        "/usr 2 gone\n0027\nit's\n$x\n");
}

static void test_the_state_is_saved_however_the_shell_ends(UNUSED void **state)
{
    run_with(NULL, "A=1; exit 3", 3, "");
    run_with(NULL, "B=2\nif then", 2, NULL);
    run_with(NULL, "C=3; set -euC; false; C=never", 1, "");
    run_with(NULL, "D=4; trap 'echo bye $?' EXIT; false", 1, "bye 1\n");
    run("E=5; PATH=/nowhere; exec >&- 2>&-", "");
    run("false; echo $A$B$C$D$E$UNSET", "12345\n");
}

static void test_tracing_shows_only_the_command(UNUSED void **state)
{
    run("set -x; A=1", "+ A=1\n");
    run("echo $A", "1\n");
}

static void test_an_override_beats_the_state(UNUSED void **state)
{
    run("A=old", "");
    run_with("A=it's $(new)", "printenv A", 0, "it's $(new)\n");
    run_with("not a name; echo=1", "echo $A", 0, "it's $(new)\n");
}

static void test_a_deleted_folder_is_left_with_a_notice(UNUSED void **state)
{
    OWNED_BUF command = {0};
    OWNED_BUF expected = {0};
    buf_printf(&command, "mkdir %s/gone; cd %s/gone; rmdir \"$PWD\"", folder, folder);
    buf_printf(&expected, "The shell's folder %s/gone no longer exists. It is now in /.\n/\n",
               folder);
    run(buf_string(&command), "");
    run("pwd", buf_string(&expected));
    run("pwd", "/\n");
}

static void test_a_late_finisher_does_not_undo_later_commands(UNUSED void **state)
{
    OWNED_BUF command = {0};
    buf_printf(&command, "A=late; printf '/\\n\\0A=meanwhile\\0' > %s/%u.main", folder, getuid());
    run(buf_string(&command), "");
    run("echo $A", "meanwhile\n");
}

static void test_bash_keeps_functions_aliases_arrays_and_its_stack(UNUSED void **state)
{
    run("shopt -s extglob\n"
        "f() { echo \"${1##+(a)}\"; }; alias g='f aab'; declare -A h=([k]='v w'); cd /usr\n"
        "pushd /etc >/dev/null; declare() { :; }; printf() { :; }; pwd() { :; }",
        "");
    run("g; echo \"${h[k]}\"; popd; unset -f f", "b\nv w\n/usr\n");
    run("type -t f || echo gone", "gone\n");
}

#define TEST_IN(path, function)                                            \
    {                                                                      \
#function " in " path, function, set_up, tear_down, (void *)(path) \
    }
#define TEST_IN_BOTH(function) TEST_IN("/bin/bash", function), TEST_IN("/bin/sh", function)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST_IN_BOTH(test_folder_variables_and_umask_are_kept),
        TEST_IN_BOTH(test_the_state_is_saved_however_the_shell_ends),
        TEST_IN_BOTH(test_tracing_shows_only_the_command),
        TEST_IN_BOTH(test_an_override_beats_the_state),
        TEST_IN_BOTH(test_a_deleted_folder_is_left_with_a_notice),
        TEST_IN_BOTH(test_a_late_finisher_does_not_undo_later_commands),
        TEST_IN("/bin/bash", test_bash_keeps_functions_aliases_arrays_and_its_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
