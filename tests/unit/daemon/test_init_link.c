/* The daemon against an init that lies. */
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/sandbox/job.h"
#include "tests/unit/daemon/fibers.h"

struct outcome {
    struct job job;
    int result;
    struct err err;
    bool lost;
};

static void note_loss(void *outcome)
{
    ((struct outcome *)outcome)->lost = true;
}

static void write_main(void *context)
{
    struct outcome *outcome = context;
    size_t taken;
    outcome->result = job_write(&outcome->job, (struct init_write){.data = span_of("abc", 3)},
                                &taken, &outcome->err);
    fiber_stop_loop();
}

/* Makes a write of three bytes, which has the tag 1, to an init that says `said` and hangs up. */
static struct outcome write_to(struct span said)
{
    struct outcome outcome = {0};
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    assert_int_equal(fd_write_all(pair[1], said), 0);
    shutdown(pair[1], SHUT_WR);
    assert_ok(init_link_new(pair[0], &outcome.job.init, &outcome.err), outcome.err);
    init_link_on_lost(outcome.job.init, note_loss, &outcome);

    start(write_main, &outcome);
    fiber_run_loop();
    init_link_close(&outcome.job.init);
    close(pair[1]);
    settle_loop();
    return outcome;
}

static struct outcome answered_with(uint32_t tag, uint8_t type, struct span payload)
{
    OWNED_BUF frame = {0};
    init_frame_put(&frame, &(struct init_frame){tag, type, payload});
    return write_to(buf_span(&frame));
}

static void an_honest_answer_is_taken(void **state UNUSED)
{
    assert_int_equal(answered_with(1, INIT_OK, span_of("\0\0\0\3", 4)).result, 0);
}

static void a_false_answer_fails_its_call(void **state UNUSED)
{
    const struct outcome outcomes[] = {
        answered_with(1, INIT_OK, span_of("\0\0\0\4", 4)),
        answered_with(1, INIT_OK, span_of("\0", 1)),
        answered_with(1, INIT_ERROR, span_of("\xFF\0\0\0\0\0\0\0\1\0", 10)),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(outcomes); i++) {
        assert_int_equal(outcomes[i].result, -1);
        assert_int_equal(outcomes[i].err.code, ERR_INTERNAL);
    }
}

static void a_broken_stream_ends_the_link(void **state UNUSED)
{
    const struct outcome outcomes[] = {
        write_to(span_of("\xFF\xFF\xFF\xFF\0\0\0\1\2", 9)),
        write_to(span_of("\0\0\0\4\0\0\0\1\2\0", 10)),
        answered_with(1, INIT_START, span_of("", 0)),
        answered_with(2, INIT_OK, span_of("\0\0\0\3", 4)),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(outcomes); i++) {
        assert_int_equal(outcomes[i].result, -1);
        assert_int_equal(outcomes[i].err.code, ERR_UNAVAILABLE);
        assert_true(outcomes[i].lost);
    }
}

struct dialling {
    struct init_link *init;
    int fd;
    int result;
    struct err err;
};

static void dial_main(void *context)
{
    struct dialling *dialling = context;
    struct sandbox sandbox = {.isolation = &isolation_namespace, .init = dialling->init};
    dialling->result = job_dial(&sandbox, 80, &dialling->fd, &dialling->err);
    fiber_stop_loop();
}

/* Dials through an init that sends `count` copies of `fd`, and then its answer. */
static struct dialling dial_given(int fd, size_t count)
{
    struct dialling dialling = {.fd = -1};
    int pair[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
    OWNED_BUF filler = {0};
    OWNED_BUF answer = {0};
    init_frame_put(&filler, &(struct init_frame){0, INIT_HELLO, span_of("", 0)});
    init_frame_put(&answer, &(struct init_frame){1, INIT_DESCRIPTOR, span_of("", 0)});
    for (size_t i = 0; i < count; i++)
        assert_int_equal(fd_send(pair[1], buf_span(&filler), &fd, 1), 0);
    assert_int_equal(fd_write_all(pair[1], buf_span(&answer)), 0);
    assert_ok(init_link_new(pair[0], &dialling.init, &dialling.err), dialling.err);

    start(dial_main, &dialling);
    fiber_run_loop();
    init_link_close(&dialling.init);
    close(pair[1]);
    settle_loop();
    return dialling;
}

static void a_dial_takes_only_a_tcp_socket(void **state UNUSED)
{
    OWNED_FD tcp_fd = socket(AF_INET, SOCK_STREAM, 0);
    OWNED_FD unix_fd = socket(AF_UNIX, SOCK_STREAM, 0);
    struct dialling honest = dial_given(tcp_fd, 1);
    assert_int_equal(honest.result, 0);
    assert_int_equal(close(honest.fd), 0);
    assert_int_equal(dial_given(unix_fd, 1).err.code, ERR_INTERNAL);
    assert_int_equal(dial_given(tcp_fd, 0).result, -1);
}

static void a_flood_of_descriptors_ends_the_link_and_none_is_kept(void **state UNUSED)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_int_equal(dial_given(ends[1], INIT_DESCRIPTORS_MAX + 1).err.code, ERR_UNAVAILABLE);
    close(ends[1]);
    assert_int_equal(read(ends[0], &(char){0}, 1), 0);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_honest_answer_is_taken),
        cmocka_unit_test(a_false_answer_fails_its_call),
        cmocka_unit_test(a_broken_stream_ends_the_link),
        cmocka_unit_test(a_dial_takes_only_a_tcp_socket),
        cmocka_unit_test(a_flood_of_descriptors_ends_the_link_and_none_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
