#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/http/channel.h"
#include "tests/unit/daemon/fibers.h"

static struct channel channel;
static int peer_fd;

struct call {
    size_t write_bytes; /* 0 to read */
    int errnum;
};

static void run_call(void *context)
{
    static uint8_t data[4 * MIB];
    struct call *call = context;
    ssize_t result = call->write_bytes > 0
                         ? channel_write(&channel, span_of(data, call->write_bytes))
                         : channel_read(&channel, data, sizeof(data));
    call->errnum = result < 0 ? errno : 0;
    fiber_stop_loop();
}

/* Returns its errno, or 0. */
static int try_call(size_t write_bytes)
{
    struct call call = {.write_bytes = write_bytes};
    start(run_call, &call);
    fiber_run_loop();
    return call.errnum;
}

static int open_pair(void **state UNUSED)
{
    int fds[2];
    struct err err;
    channel = (struct channel){0};
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
    peer_fd = fds[1];
    return socket_new(fds[0], &channel.socket, &err);
}

static int close_pair(void **state UNUSED)
{
    socket_close(&channel.socket);
    return close(peer_fd);
}

static void a_stalled_read_may_be_tried_again(void **state UNUSED)
{
    channel.read_stall_ms = 1;
    assert_int_equal(try_call(0), ETIMEDOUT);
    assert_int_equal(write(peer_fd, "a", 1), 1);
    assert_int_equal(try_call(0), 0);
}

static void a_deadline_holds_against_a_busy_peer(void **state UNUSED)
{
    assert_int_equal(write(peer_fd, "a", 1), 1);
    channel.read_deadline_ms = clock_monotonic_ms();
    assert_int_equal(try_call(0), ETIMEDOUT);
    channel.read_deadline_ms = 0;
    assert_int_equal(try_call(0), 0);
}

static void nothing_follows_a_write_that_was_cut(void **state UNUSED)
{
    channel.write_stall_ms = 1;
    assert_int_equal(try_call(4 * MIB), ETIMEDOUT);
    for (char data[4096]; read(peer_fd, data, sizeof(data)) > 0;)
        continue;
    assert_int_equal(try_call(1), ETIMEDOUT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_stalled_read_may_be_tried_again, open_pair, close_pair),
        cmocka_unit_test_setup_teardown(a_deadline_holds_against_a_busy_peer, open_pair,
                                        close_pair),
        cmocka_unit_test_setup_teardown(nothing_follows_a_write_that_was_cut, open_pair,
                                        close_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
