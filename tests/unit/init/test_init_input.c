/* A job's input, with the test at the far end of the pipe. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/init/input.h"
#include "tests/unit/unit.h"

static struct spool spool;
static struct input input;
static int job_fd;
static struct err err;

static int set_up(UNUSED void **state)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    job_fd = ends[0];
    spool_init(&spool, memfd_create("spool", MFD_CLOEXEC));
    input_open(&input, &spool, ends[1], false);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    input_free(&input);
    assert_int_equal(spool.free_slots, SPOOL_SLOTS);
    fd_close(&job_fd);
    return close(spool.fd);
}

/* Returns how much is taken, or -1. */
static long give(uint8_t request, uint64_t offset, struct span data, bool close)
{
    const struct init_write write = {
        .request = {{request}}, .offset = offset, .close = close, .data = data};
    size_t taken_bytes;
    return input_write(&input, &write, &taken_bytes, &err) < 0 ? -1 : (long)taken_bytes;
}

static long give_text(uint8_t request, uint64_t offset, const char *text, bool close)
{
    return give(request, offset, span_of_string(text), close);
}

static void read_to_end(struct buf *out)
{
    for (ssize_t length = -1; length != 0;) {
        length = read(job_fd, buf_reserve(out, 50000), 50000);
        if (length >= 0) {
            buf_commit(out, (size_t)length);
        } else {
            assert_int_not_equal(input.watch.events, 0);
            events_turn();
        }
    }
}

static void test_a_repeat_is_taken_once(UNUSED void **state)
{
    assert_int_equal(give_text(1, 0, "abc", false), 3);
    assert_int_equal(give_text(2, 0, "-", false), 1);
    assert_int_equal(give_text(1, 0, "abc", false), 3);
    assert_int_equal(give_text(1, 5, "out of turn", false), 0);
    assert_int_equal(give_text(1, 1, "bcde", true), 4);

    OWNED_BUF got = {0};
    read_to_end(&got);
    assert_string_equal(buf_string(&got), "abc-de");
}

static void test_a_closed_input_takes_only_repeats(UNUSED void **state)
{
    assert_int_equal(give_text(1, 0, "abc", true), 3);
    assert_int_equal(give_text(1, 0, "abc", true), 3);
    assert_int_equal(give_text(2, 0, "", true), -1);
    assert_int_equal(give_text(3, 0, "more", false), -1);
    assert_int_equal(err.code, ERR_CONFLICT);
    assert_contains(err.message, "is closed");

    input_end(&input);
    assert_int_equal(give_text(1, 0, "abc", true), 3);
    assert_int_equal(give_text(4, 0, "more", false), -1);
    assert_contains(err.message, "has ended");
}

static void test_a_job_that_closed_its_end_is_reported(UNUSED void **state)
{
    fd_close(&job_fd);
    assert_int_equal(give_text(1, 0, "abc", false), -1);
    assert_contains(err.message, "has closed its input");
}

static void test_the_queue_is_bounded_and_keeps_the_order(UNUSED void **state)
{
    static uint8_t chunk[INIT_CHUNK_MAX];
    size_t total = 0;
    for (long taken = sizeof(chunk); taken == sizeof(chunk); total += (size_t)taken) {
        for (size_t i = 0; i < sizeof(chunk); i++)
            chunk[i] = (uint8_t)((total + i) % 251);
        taken = give(1, total, span_of(chunk, sizeof(chunk)), false);
        assert_true(taken >= 0);
    }
    assert_int_equal(total, INIT_INPUT_MAX + (size_t)fcntl(job_fd, F_GETPIPE_SZ));
    assert_true(spool.memory_bytes <= 2 * MIB);
    assert_int_equal(give_text(2, 0, "", true), 0);

    OWNED_BUF got = {0};
    read_to_end(&got);
    assert_int_equal(got.length, total);
    for (size_t i = 0; i < got.length; i++)
        if (got.data[i] != i % 251)
            fail_msg("the input differs at %zu", i);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    if (events_open(&err) < 0)
        return EXIT_FAILURE;

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_a_repeat_is_taken_once),
        TEST(test_a_closed_input_takes_only_repeats),
        TEST(test_a_job_that_closed_its_end_is_reported),
        TEST(test_the_queue_is_bounded_and_keeps_the_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
