#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/trace/format.h"
#include "runtime/trace/redact.h"
#include "tests/unit/unit.h"

#define SECRET "correct-horse-battery"
#define DIGITS "0123456789abcdef0123456789abcdef0123456789abcdef"
#define TOKEN "pdk_" DIGITS
#define JWT                                                                            \
    "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhbGljZSJ9.ZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZq" \
    "Zq-_ZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZqZq"

static int file_of(struct span content)
{
    int fd = memfd_create("trace", MFD_CLOEXEC);
    assert_int_equal(fd_write_all(fd, content), 0);
    return fd;
}

static void append_event(struct buf *out, uint64_t step)
{
    OWNED_JSON *members = json_pack("{s:s}", "text", "two\nlines");
    trace_line_append(out, step, "call", trace_time_format(1500000), members);
}

/* Reads events whose steps count up from `first`, and returns the next step. */
static uint64_t read_steps(struct trace_scanner *scanner, uint64_t first)
{
    struct err err;
    struct span line;
    int found;
    for (; (found = trace_scanner_next(scanner, &line, &err)) > 0; first++) {
        struct trace_stamp stamp;
        OWNED_JSON *event = NULL;
        assert_true(trace_line_peek(line, &stamp));
        assert_int_equal(stamp.step, first);
        assert_string_equal(stamp.time.text, "1970-01-01T00:00:01.500000Z");
        assert_ok(json_parse(line, &event, &err), err);
        assert_string_equal(json_get_string(event, "text"), "two\nlines");
    }
    assert_ok(found, err);
    return first;
}

static void a_file_cut_anywhere_opens_to_its_last_whole_event_and_goes_on(void **state UNUSED)
{
    OWNED_BUF whole = {0};
    for (uint64_t step = 0; step < 3; step++)
        append_event(&whole, step);
    size_t line_bytes = whole.length / 3;

    for (size_t length = 0; length <= whole.length; length++) {
        OWNED_SCANNER scanner = {.fd = file_of(span_of(whole.data, length))};
        uint64_t count = read_steps(&scanner, 0);
        assert_int_equal(count, length / line_bytes);

        struct err err;
        uint64_t bytes = 0;
        bool was_cut = false;
        assert_ok(trace_file_mend(scanner.fd, &bytes, &was_cut, &err), err);
        assert_int_equal(bytes, count * line_bytes);
        assert_int_equal(was_cut, length % line_bytes != 0);

        OWNED_BUF next = {0};
        append_event(&next, count);
        lseek(scanner.fd, 0, SEEK_END);
        assert_int_equal(fd_write_all(scanner.fd, buf_span(&next)), 0);
        assert_int_equal(read_steps(&scanner, count), count + 1);
    }
}

static void a_long_run_of_zeros_is_passed_over_or_mended(void **state UNUSED)
{
    OWNED_BUF content = {0};
    size_t zeros = 3 * TRACE_LINE_MAX;
    for (int i = 0; i < 2; i++) {
        memset(buf_reserve(&content, zeros), 0, zeros);
        buf_commit(&content, zeros);
        if (i == 0) {
            buf_append_byte(&content, '\n');
            append_event(&content, 5);
        }
    }

    struct err err;
    struct span line;
    uint64_t bytes = 0;
    bool was_cut;
    OWNED_SCANNER scanner = {.fd = file_of(buf_span(&content))};
    assert_int_equal(trace_scanner_next(&scanner, &line, &err), 1);
    assert_int_equal(line.length, 0);
    assert_int_equal(read_steps(&scanner, 5), 6);
    assert_true(scanner.ahead.capacity < zeros);
    assert_ok(trace_file_mend(scanner.fd, &bytes, &was_cut, &err), err);
    assert_int_equal(bytes, content.length - zeros);
}

static void a_file_of_a_later_version_is_refused(void **state UNUSED)
{
    for (int version = TRACE_VERSION; version <= TRACE_VERSION + 1; version++) {
        OWNED_BUF line = {0};
        OWNED_JSON *members = json_pack("{s:i}", "version", version);
        trace_line_append(&line, 0, TRACE_HEADER, trace_time_format(0), members);
        OWNED_FD fd = file_of(buf_span(&line));
        OWNED_JSON *header = NULL;
        struct err err;
        assert_int_equal(trace_file_header(fd, &header, &err), version == TRACE_VERSION ? 0 : -1);
        assert_int_equal(header != NULL, version == TRACE_VERSION);
    }
}

static void no_cut_leaves_a_part_of_a_secret_or_a_token(void **state UNUSED)
{
    CLEANUP(mask_free) struct mask mask = {0};
    redact_learn(&mask, span_of_string(SECRET));
    for (int padding = 150; padding < 300; padding++) {
        OWNED_JSON *text = json_sprintf("%*s" SECRET " " TOKEN " and more", padding, "");
        OWNED_JSON *members = json_pack("{s:{s:O, s:i}}", "result", "text", text, SECRET, 1);
        OWNED_JSON *kept = redact_members(members, &(struct redaction){.mask = &mask});
        OWNED_BUF line = {0};
        json_append(&line, kept);
        assert_true(json_get_bool(kept, "masked"));
        assert_null(strstr(buf_string(&line), "cor"));
        assert_null(strstr(buf_string(&line), "pdk_0"));
    }
}

static void what_an_earlier_cut_has_split_is_hidden(void **state UNUSED)
{
    CLEANUP(mask_free) struct mask mask = {0};
    redact_learn(&mask, span_of_string(SECRET));
    for (int at = 1; at < (int)strlen(SECRET); at++) {
        OWNED_JSON *text = json_sprintf("%s one %.*s\n[... 9 bytes left out ...]\n%s two",
                                        &SECRET[at], at, SECRET, &TOKEN[at]);
        OWNED_JSON *members = json_pack("{s:O}", "result", text);
        OWNED_JSON *kept =
            redact_members(members, &(struct redaction){.mask = &mask, .excerpts = "result"});
        const char *shown = json_get_string(kept, "result");
        assert_contains(shown, " one ");
        assert_contains(shown, "** two");
        assert_null(strstr(shown, "tery"));
        assert_null(strstr(shown, "corr"));
    }
}

static json_t *redact_result(json_t *text)
{
    struct mask mask = {0};
    OWNED_JSON *members = json_pack("{s:o}", "result", text);
    return redact_members(members, &(struct redaction){.mask = &mask, .excerpts = "result"});
}

static void each_form_of_token_is_hidden_and_names_stay(void **state UNUSED)
{
    static const char *const tokens[] = {"pdl_r" DIGITS, "pdk_r" DIGITS,
                                         "pdk_Zq7Zq_Zq8ZqZq9ZqZq0ZqZq1ZqZq2ZqZq3Zq", JWT};
    for (size_t i = 0; i < ARRAY_LENGTH(tokens); i++) {
        OWNED_JSON *kept = redact_result(json_sprintf("KEY=%s and more", tokens[i]));
        const char *shown = json_get_string(kept, "result");
        assert_contains(shown, "** and more");
        assert_true(!strstr(shown, "Zq") && !strstr(shown, "cdef"));
    }
    OWNED_JSON *kept = redact_result(json_string("keyJson.eyJ pdk_root_folder.pdl_r2 a.b.c"));
    assert_false(json_has(kept, "masked"));
}

static void a_split_jwt_or_token_of_a_cluster_is_hidden(void **state UNUSED)
{
    const char *signature = strrchr(JWT, '.');
    for (int at = 0; at <= (int)(strlen(JWT) - strlen(signature)); at++) {
        OWNED_JSON *kept = redact_result(json_sprintf("a %.*s\n[... 9 bytes left out ...]\n%s b",
                                                      (int)strlen(JWT) - 1, JWT, &JWT[at]));
        assert_null(strstr(json_get_string(kept, "result"), "Zq"));
    }
    for (size_t at = 0; at < strlen("pdl_r01"); at++) {
        OWNED_JSON *kept = redact_result(json_string(&("pdl_r" DIGITS)[at]));
        assert_null(strstr(json_get_string(kept, "result"), "cdef"));
    }
}

static void what_is_cut_is_marked_and_short_members_stay(void **state UNUSED)
{
    CLEANUP(mask_free) struct mask mask = {0};
    json_t *words = json_array();
    for (int i = 0; i < 10000; i++)
        json_array_append_new(words, json_string("é"));
    OWNED_JSON *members = json_pack("{s:{s:o, s:s}, s:o}", "arguments", "content",
                                    json_sprintf("%*s", 9000, ""), "path", "a.txt", "words", words);
    struct redaction redaction = {&mask, 1000, "arguments", 5000, NULL};
    OWNED_JSON *kept = redact_members(members, &redaction);

    const json_t *arguments = json_object_get(kept, "arguments");
    OWNED_JSON *cut = json_pack("{s:i, s:i}", "arguments.content", 9000, "words", 10000);
    assert_true(json_equal(json_object_get(kept, "cut"), cut));
    assert_in_range(json_get_span(arguments, "content").length, 4000, 5000);
    assert_string_equal(json_get_string(arguments, "path"), "a.txt");
    assert_in_range(json_array_size(json_object_get(kept, "words")), 1, 100);
    assert_false(json_has(kept, "masked"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_cut_anywhere_opens_to_its_last_whole_event_and_goes_on),
        cmocka_unit_test(a_long_run_of_zeros_is_passed_over_or_mended),
        cmocka_unit_test(a_file_of_a_later_version_is_refused),
        cmocka_unit_test(no_cut_leaves_a_part_of_a_secret_or_a_token),
        cmocka_unit_test(what_an_earlier_cut_has_split_is_hidden),
        cmocka_unit_test(each_form_of_token_is_hidden_and_names_stay),
        cmocka_unit_test(a_split_jwt_or_token_of_a_cluster_is_hidden),
        cmocka_unit_test(what_is_cut_is_marked_and_short_members_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
