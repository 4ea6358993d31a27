/* Tapes in the spool, and random use of one against a model that keeps every byte. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/init/excerpt.h"
#include "tests/unit/unit.h"

#define SEEDS 12
#define STEPS 150
#define WRITE_MAX_BYTES 100000
#define MODEL_MAX_BYTES ((size_t)STEPS * WRITE_MAX_BYTES)

static struct spool spool;
static int spool_fd;
static uint8_t noise[2 * WRITE_MAX_BYTES];
static uint64_t random_state;

static size_t random_below(size_t limit)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(random_state >> 33) % limit;
}

static int set_up(UNUSED void **state)
{
    spool_fd = memfd_create("spool", MFD_CLOEXEC);
    spool_init(&spool, spool_fd);
    for (size_t i = 0; i < sizeof(noise); i++)
        noise[i] = (uint8_t)random_below(256);
    return spool_fd < 0 ? -1 : 0;
}

static uint64_t file_space(void)
{
    struct stat status;
    assert_int_equal(fstat(spool_fd, &status), 0);
    return (uint64_t)status.st_blocks * 512;
}

/* Every test clears its tapes, and then all must have come back. */
static int tear_down(UNUSED void **state)
{
    assert_int_equal(spool.free_slots, SPOOL_SLOTS);
    assert_int_equal(spool.memory_bytes, 0);
    return close(spool_fd);
}

static void fill(struct tape *tape, size_t blocks)
{
    while (tape->block_count < blocks)
        assert_int_equal(tape_append(tape, STREAM_OUT, span_of(noise, 50000)), 50000);
}

static void test_short_output_needs_no_disk(UNUSED void **state)
{
    spool.fd = -1;
    struct tape tape;
    tape_init(&tape, &spool, 0);
    size_t stored = tape_append(&tape, STREAM_OUT, span_of(noise, sizeof(noise)));
    assert_in_range(stored, TAPE_SMALL_BYTES - 16, TAPE_SMALL_BYTES);
    assert_int_equal(tape.block_count, 1);
    tape_clear(&tape);
}

static void test_a_queue_falls_back_on_bounded_memory(UNUSED void **state)
{
    spool.fd = -1;
    struct tape tape;
    tape_init(&tape, &spool, 2 * MIB);
    while (tape_append(&tape, STREAM_OUT, span_of(noise, sizeof(noise))) > 0)
        continue;
    assert_in_range(spool.memory_bytes, 2 * MIB, 2 * MIB + SPOOL_BLOCK_BYTES);
    tape_clear(&tape);
}

static void test_shedding_keeps_the_head_and_the_latest(UNUSED void **state)
{
    struct tape tape;
    tape_init(&tape, &spool, 0);
    fill(&tape, 40);
    while (tape.block_count > TAPE_HEAD_BLOCKS + 1)
        assert_true(tape_shed(&tape));

    uint64_t unbroken = 0;
    uint64_t last = 0;
    list_for_each(struct tape_block, block, &tape.blocks, link) {
        if (tape_cursor(block->start) == unbroken)
            unbroken = tape_cursor(block->end);
        last = tape_cursor(block->end);
    }
    assert_in_range(unbroken, MIB - KIB, MIB);
    assert_int_equal(last, tape_cursor(tape.end));

    while (tape_shed(&tape))
        continue;
    assert_int_equal(tape.block_count, 1);
    tape_clear(&tape);
}

static void test_dropped_blocks_give_their_space_back(UNUSED void **state)
{
    struct tape tape;
    tape_init(&tape, &spool, 0);
    for (int round = 0; round < 100; round++) {
        fill(&tape, 30);
        tape_shed(&tape);
    }
    uint64_t full = file_space();
    assert_in_range(full, MIB, 4 * MIB);
    tape_clear(&tape);
    assert_true(file_space() < full / 8);
}

static void test_slots_run_out(UNUSED void **state)
{
    struct tape tape;
    tape_init(&tape, &spool, SIZE_MAX);
    spool.fd = -1;
    for (int i = 0; i < SPOOL_SLOTS; i++) {
        assert_int_equal(tape_append(&tape, STREAM_OUT, span_of("x", 1)), 1);
        tape_skip(&tape, STREAM_OUT, 1);
    }
    assert_int_equal(tape_append(&tape, STREAM_OUT, span_of("x", 1)), 0);
    tape_clear(&tape);
}

static struct {
    size_t length;
    uint8_t data[MODEL_MAX_BYTES];
    uint8_t stream[MODEL_MAX_BYTES];
    bool kept[MODEL_MAX_BYTES];
} model;

static void write_both(struct tape *tape)
{
    enum stream stream = random_below(3) ? STREAM_OUT : STREAM_ERR;
    size_t length = 1 + random_below(random_below(4) ? 300 : WRITE_MAX_BYTES);
    struct span data = span_of(noise + random_below(WRITE_MAX_BYTES), length);
    size_t stored = tape_append(tape, stream, data);
    tape_skip(tape, stream, length - stored);
    assert_true(stored == length || spool.fd < 0);

    memcpy(model.data + model.length, data.data, length);
    memset(model.stream + model.length, (int)stream, length);
    memset(model.kept + model.length, false, length);
    memset(model.kept + model.length, true, stored);
    model.length += length;
}

/* Which block goes is the tape's choice. The model only follows. */
static void shed_both(struct tape *tape)
{
    tape_shed(tape);
    size_t gap_start = 0;
    list_for_each(struct tape_block, block, &tape->blocks, link) {
        memset(model.kept + gap_start, false, tape_cursor(block->start) - gap_start);
        gap_start = tape_cursor(block->end);
    }
}

static void check_page(const struct init_read *read, const struct excerpt *got)
{
    size_t cursor = read->cursor;
    while (cursor < model.length && !model.kept[cursor])
        cursor++;
    assert_int_equal(got->dropped_bytes, cursor - read->cursor);

    size_t counts[STREAM_COUNT] = {0};
    for (size_t end = MIN(cursor + read->max_bytes, model.length);
         cursor < end && model.kept[cursor]; cursor++) {
        const struct buf *head = &got->streams[model.stream[cursor]].head;
        size_t place = counts[model.stream[cursor]]++;
        if (place >= head->length || head->data[place] != model.data[cursor])
            fail_msg("the page differs at %zu", cursor);
    }
    assert_int_equal(got->cursor, cursor);
    assert_int_equal(got->streams[STREAM_OUT].head.length, counts[STREAM_OUT]);
    assert_int_equal(got->streams[STREAM_ERR].head.length, counts[STREAM_ERR]);
}

/* Returns how much it shows. */
static size_t check_stream_ends(size_t from, enum stream stream, const struct excerpt_stream *got,
                                size_t owed, bool whole)
{
    static uint8_t all[MODEL_MAX_BYTES];
    size_t length = 0;
    for (size_t i = from; i < model.length; i++)
        if (model.stream[i] == stream)
            all[length++] = model.data[i];

    size_t shown = got->head.length + got->tail.length;
    assert_int_equal(shown + got->omitted_bytes, length);
    assert_true(got->omitted_bytes > 0 || got->tail.length == 0);
    assert_true(span_equal(buf_span(&got->head), span_of(all, got->head.length)));
    assert_true(span_equal(buf_span(&got->tail),
                           span_of(all + length - got->tail.length, got->tail.length)));
    assert_true(!whole || shown >= MIN(length, owed));
    return shown;
}

static void check_ends(const struct init_read *read, const struct excerpt *got)
{
    size_t dropped = 0;
    for (size_t i = read->cursor; i < model.length; i++)
        dropped += !model.kept[i];
    assert_int_equal(got->dropped_bytes, dropped);
    assert_int_equal(got->cursor, model.length);

    /* From the inside of a gap, the streams are counted from its end. */
    size_t from = read->cursor;
    if (from > 0 && !model.kept[from - 1])
        while (from < model.length && !model.kept[from])
            from++;

    size_t shown = 0;
    for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
        shown +=
            check_stream_ends(from, stream, &got->streams[stream], read->max_bytes / 2, !dropped);
    assert_true(shown <= read->max_bytes);
    assert_true(dropped > 0 || shown == MIN(read->max_bytes, model.length - from));
}

static void read_both(const struct tape *tape)
{
    const struct init_read read = {
        .flags = random_below(2) ? INIT_READ_ENDS : 0,
        .cursor = random_below(3) ? random_below(model.length + 1) : 0,
        .max_bytes = (uint32_t)random_below(random_below(2) ? 500 : 300000),
    };
    CLEANUP(excerpt_free) struct excerpt got;
    assert_int_equal(excerpt_take(tape, &read, false, &got), 0);
    (read.flags ? check_ends : check_page)(&read, &got);
}

static void test_a_tape_agrees_with_the_model(UNUSED void **state)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        random_state = seed;
        model.length = 0;
        struct tape tape;
        tape_init(&tape, &spool, seed % 3 == 0 ? 100 * KIB : 0);
        bool loses = seed % 2;

        for (int step = 0; step < STEPS; step++) {
            spool.fd = loses && random_below(8) == 0 ? -1 : spool_fd;
            write_both(&tape);
            if (random_below(20) == 0)
                tape_move_to_file(&tape);
            if (loses && random_below(20) == 0)
                shed_both(&tape);
            spool.fd = spool_fd;
            if (random_below(2))
                read_both(&tape);
        }
        tape_clear(&tape);
        assert_int_equal(tape.kept_bytes, 0);
    }
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_short_output_needs_no_disk),
        TEST(test_a_queue_falls_back_on_bounded_memory),
        TEST(test_shedding_keeps_the_head_and_the_latest),
        TEST(test_dropped_blocks_give_their_space_back),
        TEST(test_slots_run_out),
        TEST(test_a_tape_agrees_with_the_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
