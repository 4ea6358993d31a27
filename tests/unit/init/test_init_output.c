/* What reads show of text, and waiting for a text. */
#include "runtime/init/excerpt.h"
#include "runtime/init/finder.h"
#include "tests/unit/unit.h"

#define EURO "\xE2\x82\xAC"
#define ENDS (INIT_READ_ENDS | INIT_READ_TEXT)

static struct spool spool;
static struct tape tape;
static struct excerpt got;

static int set_up(UNUSED void **state)
{
    spool_init(&spool, -1);
    tape_init(&tape, &spool, 0);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    excerpt_free(&got);
    tape_clear(&tape);
    return 0;
}

static void put(enum stream stream, const char *text)
{
    assert_int_equal(tape_append(&tape, stream, span_of_string(text)), strlen(text));
}

static void take(uint32_t flags, uint64_t cursor, uint32_t max_bytes, bool growing)
{
    excerpt_free(&got);
    const struct init_read read = {.flags = flags, .cursor = cursor, .max_bytes = max_bytes};
    assert_int_equal(excerpt_take(&tape, &read, growing, &got), 0);
}

#define assert_shows(stream, head_text, omitted, tail_text)                    \
    do {                                                                       \
        assert_string_equal(buf_string(&got.streams[stream].head), head_text); \
        assert_int_equal(got.streams[stream].omitted_bytes, omitted);          \
        assert_string_equal(buf_string(&got.streams[stream].tail), tail_text); \
    } while (0)

static void test_a_flood_does_not_hide_the_other_stream(UNUSED void **state)
{
    put(STREAM_OUT, "0123456789");
    put(STREAM_ERR, "oops");
    put(STREAM_OUT, "abcdefghij");
    take(ENDS, 0, 12, false);
    assert_shows(STREAM_OUT, "0123", 12, "ghij");
    assert_shows(STREAM_ERR, "oops", 0, "");
    assert_int_equal(got.cursor, 24);
}

static void test_the_middle_is_cut_between_characters(UNUSED void **state)
{
    put(STREAM_OUT, EURO EURO EURO EURO EURO);
    take(ENDS, 0, 10, false);
    assert_shows(STREAM_OUT, EURO, 9, EURO);
}

static void test_a_page_ends_between_characters(UNUSED void **state)
{
    put(STREAM_OUT, "a" EURO EURO);
    take(INIT_READ_TEXT, 0, 6, false);
    assert_shows(STREAM_OUT, "a" EURO, 0, "");
    assert_int_equal(got.cursor, 4);

    take(0, 0, 6, false);
    assert_int_equal(got.cursor, 6);
    take(INIT_READ_TEXT, 1, 2, false);
    assert_int_equal(got.cursor, 3);
}

static void test_an_unfinished_character_waits_while_the_job_runs(UNUSED void **state)
{
    put(STREAM_OUT, "a\xE2");
    put(STREAM_OUT, "\x82");
    const uint32_t flags[] = {INIT_READ_TEXT, ENDS};
    for (size_t i = 0; i < ARRAY_LENGTH(flags); i++) {
        take(flags[i], 0, 100, true);
        assert_shows(STREAM_OUT, "a", 0, "");
        assert_int_equal(got.cursor, 1);
        take(flags[i], 1, 100, false);
        assert_shows(STREAM_OUT, "\xE2\x82", 0, "");
    }
}

static void test_a_text_is_found_however_it_is_split(UNUSED void **state)
{
    OWNED struct finder *finder = finder_new(span_of_string("ready"), 0);
    const char *const pieces[] = {"not yet, but soon rea", "r", "e", "ad"};
    for (size_t i = 0; i < ARRAY_LENGTH(pieces); i++) {
        put(STREAM_OUT, pieces[i]);
        put(STREAM_ERR, "dy");
        assert_false(finder_search(finder, &tape));
    }
    put(STREAM_OUT, "y!");
    assert_true(finder_search(finder, &tape));
    assert_true(finder_search(finder, &tape));
}

static void test_a_text_before_the_cursor_or_across_a_gap_is_not_found(UNUSED void **state)
{
    put(STREAM_OUT, "ready rea");
    tape_skip(&tape, STREAM_OUT, 5);
    tape.memory_max = SIZE_MAX;
    put(STREAM_OUT, "dy");

    OWNED struct finder *from_start = finder_new(span_of_string("ready"), 0);
    OWNED struct finder *from_inside = finder_new(span_of_string("ready"), 1);
    assert_true(finder_search(from_start, &tape));
    assert_false(finder_search(from_inside, &tape));
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(test_a_flood_does_not_hide_the_other_stream),
        TEST(test_the_middle_is_cut_between_characters),
        TEST(test_a_page_ends_between_characters),
        TEST(test_an_unfinished_character_waits_while_the_job_runs),
        TEST(test_a_text_is_found_however_it_is_split),
        TEST(test_a_text_before_the_cursor_or_across_a_gap_is_not_found),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
