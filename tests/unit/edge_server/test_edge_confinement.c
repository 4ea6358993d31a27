/* Each probe runs in a child of its own, and would do no harm if it got through. */
#include <errno.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/seccomp/filter.h"
#include "runtime/seccomp/landlock.h"
#include "tests/unit/unit.h"

enum probe {
    PROBE_PAIR,
    PROBE_OPEN,
    PROBE_BIND,
    PROBE_SOCKET,
    PROBE_DATAGRAM_PAIR,
    PROBE_CONNECT,
    PROBE_FAST_OPEN_SEND,
    PROBE_FAST_OPEN_MESSAGE,
    PROBE_EXEC,
    PROBE_NEW_CODE,
    PROBE_KILL,
    PROBE_SET_OWNER,
    PROBE_COUNT
};

static long try_probe(enum probe probe, int tcp_fd)
{
    int fds[2];
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    switch (probe) {
    case PROBE_PAIR:
        return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds);
    case PROBE_OPEN:
        return open("/dev/null", O_RDONLY);
    case PROBE_BIND:
        return bind(tcp_fd, (struct sockaddr *)&any_port, sizeof(any_port));
    case PROBE_SOCKET:
        return socket(AF_UNIX, SOCK_STREAM, 0);
    case PROBE_DATAGRAM_PAIR:
        return socketpair(AF_UNIX, SOCK_DGRAM, 0, fds);
    case PROBE_CONNECT:
        return syscall(SYS_connect, -1, NULL, 0);
    case PROBE_FAST_OPEN_SEND:
        return syscall(SYS_sendto, -1, "", 0, MSG_FASTOPEN, NULL, 0);
    case PROBE_FAST_OPEN_MESSAGE:
        return syscall(SYS_sendmsg, -1, NULL, MSG_FASTOPEN);
    case PROBE_EXEC:
        return syscall(SYS_execve, "", NULL, NULL);
    case PROBE_NEW_CODE:
        return (long)mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    case PROBE_KILL:
        return kill(getpid(), 0);
    default:
        return fcntl(tcp_fd, F_SETOWN, getpid());
    }
}

/* Returns its errno, or 0. */
static int run_confined(enum probe probe, bool has_filter)
{
    pid_t pid = fork();
    if (pid == 0) {
        struct err err;
        int tcp_fd = socket(AF_INET, SOCK_STREAM, 0);
        if (landlock_confine(&(struct landlock_rules){0}, &err) < 0 ||
            (has_filter && seccomp_filter_load(SECCOMP_FILTER_EDGE, &err) < 0))
            abort();
        syscall(SYS_exit_group, try_probe(probe, tcp_fd) < 0 ? errno : 0);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void the_filter_leaves_only_pairs_of_streams(void **state UNUSED)
{
    for (enum probe probe = 0; probe < PROBE_COUNT; probe++)
        if (run_confined(probe, true) != (probe == PROBE_PAIR ? 0 : ENOSYS))
            fail_msg("probe %d", probe);
}

static void landlock_alone_refuses_files_and_ports(void **state UNUSED)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    assert_int_equal(run_confined(PROBE_OPEN, false), version >= 1 ? EACCES : 0);
    if (version >= 4)
        assert_int_equal(run_confined(PROBE_BIND, false), EACCES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_filter_leaves_only_pairs_of_streams),
        cmocka_unit_test(landlock_alone_refuses_files_and_ports),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
