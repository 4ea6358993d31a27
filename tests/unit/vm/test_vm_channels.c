/* The host's end of the link, against a guest that the test plays frame by frame. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/pid1/events.h"
#include "runtime/vm/channels.h"
#include "tests/unit/unit.h"

#define TURNS 32
#define FIRST 2
#define SECOND 4

static struct {
    int guest_fd;
    int peer_fds[2]; /* the far ends of the channels FIRST and SECOND */
    size_t peer_count;
    struct buf received;
    size_t taken;
} world;

static int connect_peer(UNUSED struct wire *target, int *out_fd, struct err *err)
{
    int pair[2];
    if (world.peer_count == ARRAY_LENGTH(world.peer_fds))
        return err_set(err, ERR_NOT_FOUND, "Nothing listens there.");
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    world.peer_fds[world.peer_count++] = pair[0];
    *out_fd = pair[1];
    return 0;
}

static void settle(void)
{
    struct timer tick;
    timer_init(&tick, NULL);
    for (int i = 0; i < TURNS; i++) {
        timer_start(&tick, 0);
        events_turn();
        link_flush();
        uint8_t *room = buf_reserve(&world.received, MIB);
        ssize_t length = read(world.guest_fd, room, MIB);
        buf_commit(&world.received, (size_t)MAX(length, 0));
    }
}

static void say(enum link_type type, uint32_t tag, struct span payload)
{
    OWNED_BUF frame = {0};
    init_frame_put(&frame, &(struct init_frame){tag, (uint8_t)type, payload});
    assert_int_equal(fd_write_all(world.guest_fd, buf_span(&frame)), 0);
    settle();
}

static void say_credit(uint32_t tag, uint32_t bytes)
{
    OWNED_BUF payload = {0};
    wire_put_u32(&payload, bytes);
    say(LINK_CREDIT, tag, buf_span(&payload));
}

/* Its type is 0 if there is none. */
static struct init_frame hear(void)
{
    struct init_frame frame = {0};
    long length =
        init_frame_get(span_slice(buf_span(&world.received), world.taken, SIZE_MAX), &frame);
    world.taken += (size_t)length;
    return length > 0 ? frame : (struct init_frame){0};
}

static size_t hear_data(void)
{
    size_t bytes = 0;
    for (struct init_frame frame; (frame = hear()).type != 0; bytes += frame.payload.length)
        assert_int_equal(frame.type, LINK_DATA);
    return bytes;
}

static struct span filler(size_t length)
{
    static const uint8_t bytes[2 * CHANNEL_WINDOW_BYTES];
    return span_of(bytes, length);
}

static int set_up(UNUSED void **state)
{
    static const struct link_handlers handlers = {channels_handle, channels_drop_all};
    int pair[2];
    struct err err;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
    world = (typeof(world)){.guest_fd = pair[0]};
    channels_init(CHANNEL_SIDE_HOST, connect_peer);
    assert_ok(link_open(pair[1], &handlers, &err), err);
    for (uint32_t id = FIRST; id <= SECOND; id += 2) {
        say(LINK_OPEN, id, filler(0));
        assert_int_equal(hear().type, LINK_OPENED);
    }
    return 0;
}

static int tear_down(UNUSED void **state)
{
    link_close();
    channels_drop_all();
    fd_close(&world.guest_fd);
    fd_close(&world.peer_fds[0]);
    fd_close(&world.peer_fds[1]);
    buf_free(&world.received);
    return 0;
}

static void test_each_way_ends_by_itself(UNUSED void **state)
{
    char text[8] = "";
    say(LINK_DATA, FIRST, span_of_string("ask"));
    say(LINK_END, FIRST, filler(0));
    assert_int_equal(read(world.peer_fds[0], text, sizeof(text)), 3);
    assert_string_equal(text, "ask");
    assert_int_equal(read(world.peer_fds[0], text, sizeof(text)), 0);

    assert_int_equal(write(world.peer_fds[0], "answer", 6), 6);
    fd_close(&world.peer_fds[0]);
    settle();
    assert_true(span_equal(hear().payload, span_of_string("answer")));
    assert_int_equal(hear().type, LINK_END);
    assert_int_equal(hear().type, 0);
}

static void test_no_more_is_sent_than_was_credited(UNUSED void **state)
{
    assert_int_equal(fd_write_all(world.peer_fds[0], filler(CHANNEL_WINDOW_BYTES + 500)), 0);
    settle();
    assert_int_equal(hear_data(), CHANNEL_WINDOW_BYTES);
    say_credit(FIRST, 100);
    assert_int_equal(hear_data(), 100);
}

static void test_a_stalled_channel_holds_up_no_other(UNUSED void **state)
{
    char byte;
    say(LINK_DATA, FIRST, filler(CHANNEL_WINDOW_BYTES));
    say(LINK_DATA, SECOND, span_of_string("x"));
    assert_int_equal(hear().type, 0);
    assert_int_equal(read(world.peer_fds[1], &byte, 1), 1);
}

static void test_what_a_socket_sent_before_it_closed_still_arrives(UNUSED void **state)
{
    assert_int_equal(write(world.peer_fds[0], "403", 3), 3);
    shutdown(world.peer_fds[0], SHUT_RDWR);
    say(LINK_DATA, FIRST, span_of_string("the rest of the request"));
    assert_true(span_equal(hear().payload, span_of_string("403")));
    struct init_frame last = hear();
    assert_int_equal((last.type == LINK_END ? hear() : last).type, LINK_RESET);
}

static void test_a_broken_socket_leaves_no_sender_waiting(UNUSED void **state)
{
    /* It has sent more than the guest has credited, so its end can't be told yet. */
    assert_int_equal(fd_write_all(world.peer_fds[0], filler(CHANNEL_WINDOW_BYTES + 500)), 0);
    fd_close(&world.peer_fds[0]);
    settle();
    assert_int_equal(hear_data(), CHANNEL_WINDOW_BYTES);
    for (int i = 0; i < 3; i++) {
        say(LINK_DATA, FIRST, filler(CHANNEL_WINDOW_BYTES));
        assert_int_equal(hear().type, LINK_CREDIT);
    }
    say_credit(FIRST, CHANNEL_WINDOW_BYTES);
    assert_int_equal(hear().payload.length, 500);
    assert_int_equal(hear().type, LINK_RESET);
}

static void test_what_the_guest_never_closes_makes_way(UNUSED void **state)
{
    struct err err;
    struct rlimit files;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &files), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}), 0);

    int live[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, live), 0);
    for (int i = 0; i < CHANNELS_MAX; i++)
        assert_ok(channel_open(dup(live[1]), &(struct buf){0}, NULL, NULL, &err), err);
    assert_int_equal(channel_open(dup(live[1]), &(struct buf){0}, NULL, NULL, &err), -1);
    assert_int_equal(err.code, ERR_LIMIT);

    close(live[0]);
    settle();
    struct init_frame frame;
    while ((frame = hear()).type == LINK_OPEN)
        continue;
    assert_int_equal(frame.type, LINK_END);
    assert_ok(channel_open(live[1], &(struct buf){0}, NULL, NULL, &err), err);
    settle();
    while ((frame = hear()).type == LINK_END)
        continue;
    assert_int_equal(frame.type, LINK_RESET);
    assert_int_equal(hear().type, LINK_OPEN);
}

static void test_a_refusal_says_why(UNUSED void **state)
{
    struct err err;
    say(LINK_OPEN, SECOND + 2, filler(0));
    struct init_frame frame = hear();
    struct wire wire = wire_of(frame.payload);
    wire_get_err(&wire, &err);
    assert_int_equal(frame.type, LINK_RESET);
    assert_int_equal(err.code, ERR_NOT_FOUND);
}

static void test_a_cork_keeps_back_only_what_follows_it(UNUSED void **state)
{
    link_send(LINK_HOLD, 1, filler(0));
    link_cork();
    assert_int_equal(write(world.peer_fds[0], "late", 4), 4);
    settle();
    assert_int_equal(hear().type, LINK_HOLD);
    assert_int_equal(hear().type, 0);
    link_uncork(false);
    settle();
    assert_int_equal(hear_data(), 4);
}

static void overrun_the_window(void)
{
    say(LINK_DATA, FIRST, filler(CHANNEL_WINDOW_BYTES));
    say(LINK_DATA, FIRST, filler(1));
}

static void credit_what_was_never_sent(void)
{
    say_credit(FIRST, 1);
}

static void send_after_the_end(void)
{
    say(LINK_END, FIRST, filler(0));
    say(LINK_DATA, FIRST, filler(1));
}

static void open_twice(void)
{
    say(LINK_OPEN, FIRST, filler(0));
}

static void open_one_of_the_hosts(void)
{
    say(LINK_OPEN, 3, filler(0));
}

static void test_a_breach_ends_the_link_and_its_channels(void **state)
{
    void (*const breaches[])(void) = {overrun_the_window, credit_what_was_never_sent,
                                      send_after_the_end, open_twice, open_one_of_the_hosts};
    for (size_t i = 0; i < ARRAY_LENGTH(breaches); i++) {
        char byte;
        assert_true(link_is_open());
        breaches[i]();
        assert_false(link_is_open());
        assert_int_equal(read(world.peer_fds[1], &byte, 1), 0);
        tear_down(state);
        set_up(state);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    struct err err;
    signal(SIGPIPE, SIG_IGN);
    if (events_open(&err) < 0)
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        TEST(test_each_way_ends_by_itself),
        TEST(test_no_more_is_sent_than_was_credited),
        TEST(test_a_stalled_channel_holds_up_no_other),
        TEST(test_what_a_socket_sent_before_it_closed_still_arrives),
        TEST(test_a_broken_socket_leaves_no_sender_waiting),
        TEST(test_what_the_guest_never_closes_makes_way),
        TEST(test_a_refusal_says_why),
        TEST(test_a_cork_keeps_back_only_what_follows_it),
        TEST(test_a_breach_ends_the_link_and_its_channels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
