/* What Landlock alone would let through. Each probe runs in a child, on things of the test's own.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"
#include "tests/unit/unit.h"

#define UNFILTERED (-1)
#define CONTENT "canary"

static const int opening_filters[] = {SECCOMP_FILTER_GATEWAY, SECCOMP_FILTER_ARCHIVER,
                                      SECCOMP_FILTER_PULLER, SECCOMP_FILTER_FRONT};

static char folder[] = "/tmp/paddock-confinement-XXXXXX";
static char canary[sizeof(folder) + sizeof("/canary")];

/* The errno of `probe` in a child that may only read `folder`, or 0. */
static int run_confined(int filter, long (*probe)(int argument), int argument)
{
    pid_t pid = fork();
    if (pid == 0) {
        struct err err;
        const struct landlock_rules rules = {&(struct landlock_folder){.path = folder}, 1, false,
                                             false};
        if (landlock_confine(&rules, &err) < 0 ||
            (filter != UNFILTERED && seccomp_filter_load((enum seccomp_filter)filter, &err) < 0))
            abort();
        syscall(SYS_exit_group, probe(argument) < 0 ? errno : 0);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static long open_canary(int flags)
{
    return open(canary, flags);
}

static off_t canary_size(void)
{
    struct stat status;
    assert_int_equal(stat(canary, &status), 0);
    return status.st_size;
}

static void a_file_that_may_only_be_read_is_not_emptied(void **state UNUSED)
{
    static const int refused[] = {O_RDONLY | O_TRUNC, O_ACCMODE, O_ACCMODE | O_TRUNC};
    for (size_t i = 0; i < ARRAY_LENGTH(opening_filters); i++) {
        assert_int_equal(run_confined(opening_filters[i], open_canary, O_RDONLY), 0);
        for (size_t j = 0; j < ARRAY_LENGTH(refused); j++)
            assert_int_equal(run_confined(opening_filters[i], open_canary, refused[j]), ENOSYS);
    }
    assert_int_equal(canary_size(), strlen(CONTENT));

    assert_int_equal(run_confined(UNFILTERED, open_canary, O_RDONLY | O_TRUNC), 0);
    assert_int_equal(canary_size(), 0);
}

static long set_owner(int fd)
{
    return fcntl(fd, F_SETOWN, 0);
}

static long get_flags(int fd)
{
    return fcntl(fd, F_GETFL);
}

static void no_descriptor_can_be_made_to_send_signals(void **state UNUSED)
{
    static const int filters[] = {SECCOMP_FILTER_GATEWAY, SECCOMP_FILTER_ARCHIVER,
                                  SECCOMP_FILTER_PULLER,  SECCOMP_FILTER_FRONT,
                                  SECCOMP_FILTER_LOADER,  SECCOMP_FILTER_LAYERS,
                                  SECCOMP_FILTER_UNPACK};
    OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(run_confined(UNFILTERED, set_owner, fd), 0);
    for (size_t i = 0; i < ARRAY_LENGTH(filters); i++) {
        assert_int_equal(run_confined(filters[i], get_flags, fd), 0);
        assert_int_equal(run_confined(filters[i], set_owner, fd), ENOSYS);
    }
}

/* With these arguments, none of the calls below can succeed. */
static long call_in_vain(int number)
{
    return syscall(number, -1, NULL, 0, 0, 0, 0);
}

static long make_socket(int family)
{
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static void assert_refused(int filter, int number)
{
    assert_int_not_equal(run_confined(UNFILTERED, call_in_vain, number), ENOSYS);
    assert_int_equal(run_confined(filter, call_in_vain, number), ENOSYS);
}

static void test_no_filter_lets_its_program_do_what_it_need_not(void **state UNUSED)
{
    static const struct {
        int filter;
        bool opens;
        bool dials;
    } programs[] = {
        {SECCOMP_FILTER_DAEMON, false, false}, {SECCOMP_FILTER_EDGE, false, false},
        {SECCOMP_FILTER_LOADER, false, false}, {SECCOMP_FILTER_LAYERS, true, false},
        {SECCOMP_FILTER_UNPACK, true, false},  {SECCOMP_FILTER_GATEWAY, true, true},
        {SECCOMP_FILTER_FRONT, true, true},    {SECCOMP_FILTER_ARCHIVER, true, true},
        {SECCOMP_FILTER_PULLER, true, true},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(programs); i++) {
        int filter = programs[i].filter;
        assert_refused(filter, SYS_execve);
        assert_refused(filter, SYS_execveat);
        assert_int_equal(run_confined(filter, open_canary, O_RDONLY),
                         programs[i].opens ? 0 : ENOSYS);
        assert_int_equal(run_confined(filter, make_socket, AF_INET),
                         programs[i].dials ? 0 : ENOSYS);
        if (!programs[i].opens)
            assert_refused(filter, SYS_openat2);
        if (!programs[i].dials) {
            assert_int_equal(run_confined(filter, make_socket, AF_UNIX), ENOSYS);
            assert_refused(filter, SYS_connect);
        }
    }
}

static long dial(int listener_fd)
{
    struct sockaddr_un address;
    socklen_t length = sizeof(address);
    OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (getsockname(listener_fd, (struct sockaddr *)&address, &length) < 0)
        return -1;
    return connect(fd, (struct sockaddr *)&address, length);
}

static void abstract_sockets_are_out_of_reach_where_landlock_has_scopes(void **state UNUSED)
{
    /* Given no name, the kernel picks an abstract one. */
    const struct sockaddr nameless = {.sa_family = AF_UNIX};
    OWNED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, &nameless, sizeof(nameless.sa_family)), 0);
    assert_int_equal(listen(fd, 4), 0);
    assert_int_equal(dial(fd), 0);

    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    assert_int_equal(run_confined(SECCOMP_FILTER_GATEWAY, dial, fd), version >= 6 ? EPERM : 0);
}

static long make_ring_before_loop(int entries)
{
    struct err err;
    if (seccomp_filter_before_loop(&err) < 0)
        abort();
    return syscall(SYS_io_uring_setup, entries, NULL);
}

static void a_loop_finds_no_io_uring(void **state UNUSED)
{
    assert_int_equal(run_confined(UNFILTERED, make_ring_before_loop, 1), ENOSYS);
}

static int make_canary(void **state UNUSED)
{
    struct err err;
    if (!mkdtemp(folder))
        return -1;
    snprintf(canary, sizeof(canary), "%s/canary", folder);
    return file_replace_at(AT_FDCWD, canary, span_of_string(CONTENT), 0600, &err);
}

static int remove_canary(void **state UNUSED)
{
    return unlink(canary) < 0 ? -1 : rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_may_only_be_read_is_not_emptied),
        cmocka_unit_test(no_descriptor_can_be_made_to_send_signals),
        cmocka_unit_test(test_no_filter_lets_its_program_do_what_it_need_not),
        cmocka_unit_test(abstract_sockets_are_out_of_reach_where_landlock_has_scopes),
        cmocka_unit_test(a_loop_finds_no_io_uring),
    };
    return cmocka_run_group_tests(tests, make_canary, remove_canary);
}
