#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/dialer/dial.h"
#include "runtime/loop/raw_relay.h"
#include "tests/unit/unit.h"

/* More than there are pipes, so that some have to do without. */
#define STALLED_COUNT 80
#define SOCKET_BUFFER_BYTES 16384

/* client - near - (the relay) - far - server */
struct rig {
    struct socket *client, *near, *far, *server;
    bool finished;
    int result;
};

/* cmocka's assertions can't jump out of a fiber. */
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

static int64_t soon(void)
{
    return clock_monotonic_ms() + 30000;
}

/* Nothing listens on the first address, so this also tries dial()'s second. */
static void connect_pair(struct socket **out_dialled, struct socket **out_accepted)
{
    struct address_list addresses = {.count = 2};
    address_parse("127.0.0.2", &addresses.items[0]);
    address_parse("127.0.0.1", &addresses.items[1]);
    struct sockaddr_storage local;
    socklen_t length = address_to_socket(&addresses.items[1], 0, &local);
    OWNED_FD fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_BYTES}, sizeof(int));
    REQUIRE(bind(fd, (struct sockaddr *)&local, length) == 0 && listen(fd, 1) == 0 &&
            getsockname(fd, (struct sockaddr *)&local, &length) == 0);

    struct err err;
    struct address reached;
    uint16_t port;
    address_from_socket((struct sockaddr *)&local, &reached, &port);
    REQUIRE(dial(&addresses, port, soon(), out_dialled, &reached, &err) == 0);
    REQUIRE(address_equal(&reached, &addresses.items[1]));
    REQUIRE(socket_new(accept4(fd, NULL, NULL, SOCK_NONBLOCK), out_accepted, &err) == 0);
}

static void relay_main(void *context)
{
    struct rig *rig = context;
    struct raw_relay relay;
    raw_relay_start(&relay, rig->near, rig->far);
    rig->result = raw_relay_finish(&relay);
    socket_close(&rig->near);
    socket_close(&rig->far);
    rig->finished = true;
}

static void rig_start(struct rig *rig)
{
    struct err err;
    *rig = (struct rig){0};
    connect_pair(&rig->client, &rig->near);
    connect_pair(&rig->far, &rig->server);
    REQUIRE(fiber_start(relay_main, rig, NULL, &err) == 0);
}

static int rig_end(struct rig *rig)
{
    for (int64_t deadline_ms = soon(); !rig->finished; fiber_sleep(1))
        REQUIRE(clock_monotonic_ms() < deadline_ms);
    socket_close(&rig->client);
    socket_close(&rig->server);
    return rig->result;
}

static void expect_to_end(struct socket *socket, struct span expected)
{
    uint8_t data[64 * KIB];
    for (ssize_t length; (length = socket_read(socket, data, sizeof(data), soon())) != 0;) {
        REQUIRE(length > 0 &&
                span_equal(span_of(data, (size_t)length), span_slice(expected, 0, (size_t)length)));
        expected = span_slice(expected, (size_t)length, SIZE_MAX);
    }
    REQUIRE(expected.length == 0);
}

static void answer_after_half_close(void *out_result)
{
    struct rig rig;
    rig_start(&rig);
    socket_write_all(rig.client, span_of_string("question"), soon());
    shutdown(socket_fd(rig.client), SHUT_WR);
    expect_to_end(rig.server, span_of_string("question"));
    socket_write_all(rig.server, span_of_string("answer"), soon());
    socket_close(&rig.server);
    expect_to_end(rig.client, span_of_string("answer"));
    *(int *)out_result = rig_end(&rig);
    fiber_stop_loop();
}

static void last_words_before_reset(void *out_result)
{
    struct rig rig;
    rig_start(&rig);
    socket_write_all(rig.server, span_of_string("no"), soon());
    setsockopt(socket_fd(rig.server), SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
               sizeof(struct linger));
    socket_close(&rig.server);
    expect_to_end(rig.client, span_of_string("no"));
    *(int *)out_result = rig_end(&rig);
    fiber_stop_loop();
}

static uint8_t bulk[512 * KIB];

static void send_bulk(void *server)
{
    REQUIRE(socket_write_all(server, span_of(bulk, sizeof(bulk)), soon()) == 0);
    shutdown(socket_fd(server), SHUT_WR);
}

static void many_slow_receivers(void *out_result)
{
    struct err err;
    struct rig rigs[STALLED_COUNT];
    id_random_bytes(bulk, sizeof(bulk));
    for (size_t i = 0; i < STALLED_COUNT; i++) {
        rig_start(&rigs[i]);
        REQUIRE(fiber_start(send_bulk, rigs[i].server, NULL, &err) == 0);
        fiber_sleep(2);
    }
    for (size_t i = STALLED_COUNT; i-- > 0;) {
        expect_to_end(rigs[i].client, span_of(bulk, sizeof(bulk)));
        socket_close(&rigs[i].client);
        *(int *)out_result |= rig_end(&rigs[i]);
    }
    fiber_stop_loop();
}

static int run(fiber_main *scenario)
{
    struct err err;
    int result = 0;
    assert_ok(fiber_start(scenario, &result, NULL, &err), err);
    fiber_run_loop();
    return result;
}

static void test_half_close_is_carried_over(void **state UNUSED)
{
    assert_int_equal(run(answer_after_half_close), 0);
}

static void test_reset_fails_it_after_the_last_bytes(void **state UNUSED)
{
    assert_int_equal(run(last_words_before_reset), -1);
}

static void test_slow_receivers_lose_nothing(void **state UNUSED)
{
    assert_int_equal(run(many_slow_receivers), 0);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_half_close_is_carried_over),
        cmocka_unit_test(test_reset_fails_it_after_the_last_bytes),
        cmocka_unit_test(test_slow_receivers_lose_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
