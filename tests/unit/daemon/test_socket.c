#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/loop/socket.h"
#include "tests/unit/daemon/fibers.h"

#define HANG_MS 60000

static struct socket *near[2], *far[2];
static struct buf events;

static int connect_pairs(void **state UNUSED)
{
    for (size_t i = 0; i < ARRAY_LENGTH(near); i++) {
        int fds[2];
        struct err err;
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
        assert_ok(socket_new(fds[0], &near[i], &err), err);
        assert_ok(socket_new(fds[1], &far[i], &err), err);
    }
    return 0;
}

static int close_pairs(void **state UNUSED)
{
    for (size_t i = 0; i < ARRAY_LENGTH(near); i++) {
        socket_close(&near[i]);
        socket_close(&far[i]);
    }
    buf_free(&events);
    return 0;
}

static void say(const char *text)
{
    socket_write_all(far[0], span_of_string(text), FIBER_FOREVER);
}

static void note_read(struct socket *socket, int64_t wait_ms)
{
    char data[4];
    ssize_t length = socket_read(socket, data, sizeof(data), clock_monotonic_ms() + wait_ms);
    if (length < 0)
        buf_append_string(&events, errno == ETIMEDOUT ? "late|" : "aborted|");
    else
        buf_printf(&events, "%.*s|", (int)length, data);
}

static void read_in_pieces(void *context UNUSED)
{
    socket_skip_empty_reads(near[0]);
    say("abcdef");
    note_read(near[0], HANG_MS);
    note_read(near[0], HANG_MS);
    note_read(near[0], 1);
    say("g");
    note_read(near[0], HANG_MS);
    say("h");
    socket_close(&far[0]);
    note_read(near[0], HANG_MS);
    note_read(near[0], HANG_MS);
    fiber_stop_loop();
}

static void skipping_empty_reads_misses_neither_bytes_nor_the_end(void **state UNUSED)
{
    start(read_in_pieces, NULL);
    fiber_run_loop();
    assert_string_equal(buf_string(&events), "abcd|ef|late|g|h||");
}

static void wait_on_the_other(void *context UNUSED)
{
    socket_abort_on_hangup(near[0], near[1]);
    say("more");
    note_read(near[1], 5);
    socket_close(&far[0]);
    note_read(near[1], HANG_MS);
    socket_abort_on_hangup(near[0], far[1]);
    note_read(far[1], 0);
    fiber_stop_loop();
}

static void a_hang_up_aborts_the_other_socket_and_bytes_do_not(void **state UNUSED)
{
    start(wait_on_the_other, NULL);
    fiber_run_loop();
    assert_string_equal(buf_string(&events), "late|aborted|aborted|");
}

static void read_last_words(void *context UNUSED)
{
    int fds[2];
    struct err err;
    char data[8];
    OWNED_SOCKET *program = NULL;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, fds), 0);
    assert_ok(socket_adopt(fds[0], &program, &err), err);
    socket_send_packet(program, span_of_string("unread"), -1, FIBER_FOREVER);
    fd_send(fds[1], span_of_string("why"), NULL, 0);
    fd_close(&fds[1]);
    for (int i = 0; i < 2; i++) {
        ssize_t length = socket_receive_packet(program, data, sizeof(data), NULL, FIBER_FOREVER);
        buf_printf(&events, "%zd|", length);
    }
    fiber_stop_loop();
}

static void a_reset_hides_no_packet(void **state UNUSED)
{
    start(read_last_words, NULL);
    fiber_run_loop();
    assert_string_equal(buf_string(&events), "3|0|");
}

static void cancel(void *fiber)
{
    fiber_cancel(fiber);
}

static void wait_for_a_packet(void *context UNUSED)
{
    char data[8];
    start(cancel, fiber_self());
    for (int i = 0; i < 2; i++) {
        ssize_t length = socket_receive_packet(near[0], data, sizeof(data), NULL,
                                               clock_monotonic_ms() + HANG_MS);
        buf_append_string(&events, length < 0 && errno == ECANCELED ? "cancelled|" : "other|");
        say("ready");
    }
    fiber_stop_loop();
}

static void cancelling_ends_packets_whether_or_not_one_is_ready(void **state UNUSED)
{
    start(wait_for_a_packet, NULL);
    fiber_run_loop();
    assert_string_equal(buf_string(&events), "cancelled|cancelled|");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(skipping_empty_reads_misses_neither_bytes_nor_the_end,
                                        connect_pairs, close_pairs),
        cmocka_unit_test_setup_teardown(a_hang_up_aborts_the_other_socket_and_bytes_do_not,
                                        connect_pairs, close_pairs),
        cmocka_unit_test_setup_teardown(a_reset_hides_no_packet, connect_pairs, close_pairs),
        cmocka_unit_test_setup_teardown(cancelling_ends_packets_whether_or_not_one_is_ready,
                                        connect_pairs, close_pairs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
