#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "mcp-server/edge/door.h"
#include "mcp-server/edge/protocol.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "tests/unit/daemon/fibers.h"

#define OK "{\"ok\":true}\n"
#define DENIED "{\"error\":{\"code\":\"denied\",\"message\":\"No.\",\"retry_after_seconds\":7}}\n"

static struct socket *daemon_door;

/* What the daemon does, and what comes of it. */
static struct scene {
    unsigned deaths; /* before it greets */
    const char *greeting;
    const char *answer;
    int passed_fd; /* 0 for none */

    char packet[EDGE_PACKET_MAX];
    char hello[64];
    struct socket *peer;
    struct door door;
    int result;
    struct err err;
} scene;

static void run_daemon(void *context UNUSED)
{
    for (unsigned i = 0; i <= scene.deaths; i++) {
        int fd;
        socket_close(&scene.peer);
        while (fd_receive(socket_fd(daemon_door), scene.packet, EDGE_PACKET_MAX - 1, &fd, 1) < 0)
            socket_await_readable(daemon_door, FIBER_FOREVER);
        socket_new(fd, &scene.peer, &scene.err);
    }
    socket_write_all(scene.peer, span_of_string(scene.greeting), FIBER_FOREVER);
    if (!scene.answer)
        return;
    socket_read(scene.peer, scene.hello, sizeof(scene.hello) - 1, FIBER_FOREVER);
    fd_send(socket_fd(scene.peer), span_of_string(scene.answer), &scene.passed_fd,
            scene.passed_fd > 0);
}

static void run_edge(void *context UNUSED)
{
    OWNED_JSON *hello = json_object();
    scene.result = door_open(&scene.door, DOOR_LINK, span_of_string("pdl_a"), hello, &scene.err);
    fiber_stop_loop();
}

static int end_scene(void **state UNUSED)
{
    door_close(&scene.door);
    socket_close(&scene.peer);
    return 0;
}

static int play(struct scene script)
{
    end_scene(NULL);
    scene = script;
    start(run_daemon, NULL);
    start(run_edge, NULL);
    fiber_run_loop();
    if (scene.passed_fd > 0)
        close(scene.passed_fd);
    return scene.result;
}

static void it_knocks_again_if_the_daemon_dies(void **state UNUSED)
{
    assert_ok(play((struct scene){.deaths = 2, .greeting = OK, .answer = OK}), scene.err);
    assert_string_equal(scene.packet, "{\"link\":\"pdl_a\"}");
    assert_string_equal(scene.hello, "{\"version\":1}\n");
}

static void a_refused_token_differs_from_a_refused_hello(void **state UNUSED)
{
    assert_int_equal(play((struct scene){.greeting = DENIED}), -1);
    assert_int_equal(scene.err.code, ERR_DENIED);
    assert_null(scene.door.greeting);

    assert_int_equal(play((struct scene){.greeting = OK, .answer = DENIED}), -1);
    assert_int_equal(scene.err.code, ERR_DENIED);
    assert_int_equal(scene.err.retry_after_seconds, 7);
    assert_non_null(scene.door.greeting);
    assert_non_null(scene.door.answer);
}

static int make_socket(int type)
{
    int fds[2];
    struct linger blocking = {.l_onoff = 1, .l_linger = 1000};
    assert_int_equal(socketpair(AF_UNIX, type, 0, fds), 0);
    assert_int_equal(setsockopt(fds[0], SOL_SOCKET, SO_LINGER, &blocking, sizeof(blocking)), 0);
    close(fds[1]);
    return fds[0];
}

static void only_a_stream_is_taken_from_a_sandbox(void **state UNUSED)
{
    int pipe_fds[2];
    assert_int_equal(pipe(pipe_fds), 0);
    close(pipe_fds[1]);
    int wrong_fds[] = {pipe_fds[0], make_socket(SOCK_DGRAM)};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong_fds); i++) {
        assert_int_equal(
            play((struct scene){.greeting = OK, .answer = OK, .passed_fd = wrong_fds[i]}), -1);
        assert_null(scene.door.passed);
    }

    int fd = make_socket(SOCK_STREAM);
    assert_ok(play((struct scene){.greeting = OK, .answer = OK, .passed_fd = fd}), scene.err);
    struct linger linger = {.l_onoff = 1};
    getsockopt(socket_fd(scene.door.passed), SOL_SOCKET, SO_LINGER, &linger,
               &(socklen_t){sizeof(linger)});
    assert_int_equal(linger.l_onoff, 0);
}

static void send_long_line(void *line)
{
    socket_write_all(scene.peer, buf_span(line), FIBER_FOREVER);
    socket_close(&scene.peer);
}

static void read_across_a_pause(void *out_log)
{
    struct span line = {0};
    int result = door_read_line(&scene.door, clock_monotonic_ms(), &line);
    buf_printf(out_log, "%d %d, ", result, errno == ETIMEDOUT);

    OWNED_BUF rest = {0};
    buf_printf(&rest, "%*s\nraw\n", (int)(5 * MIB), "");
    start(send_long_line, &rest);
    result = door_read_line(&scene.door, FIBER_FOREVER, &line);
    buf_printf(out_log, "%d %.4s %zu, ", result, line.data, line.length);
    for (char byte; door_read(&scene.door, &byte, 1, FIBER_FOREVER) > 0;)
        buf_append_byte(out_log, (uint8_t)byte);
    fiber_stop_loop();
}

static void a_line_survives_a_timeout_and_bytes_follow_it(void **state UNUSED)
{
    assert_ok(play((struct scene){.greeting = OK, .answer = OK "half"}), scene.err);
    OWNED_BUF log = {0};
    start(read_across_a_pause, &log);
    fiber_run_loop();
    assert_string_equal(buf_string(&log), "-1 1, 1 half 5242884, raw\n");
}

int main(void)
{
    int fds[2];
    struct err err;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, fds) < 0 ||
        door_attach(fds[0], &err) < 0 || socket_new(fds[1], &daemon_door, &err) < 0)
        return EXIT_FAILURE;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_knocks_again_if_the_daemon_dies),
        cmocka_unit_test(a_refused_token_differs_from_a_refused_hello),
        cmocka_unit_test(only_a_stream_is_taken_from_a_sandbox),
        cmocka_unit_test(a_line_survives_a_timeout_and_bytes_follow_it),
    };
    return cmocka_run_group_tests(tests, NULL, end_scene);
}
