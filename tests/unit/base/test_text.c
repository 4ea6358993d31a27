#include "runtime/base/text.h"
#include "tests/unit/unit.h"

#define FFFD "\xEF\xBF\xBD"

static void every_character_survives_utf8(void **state UNUSED)
{
    OWNED_BUF text = {0};
    for (uint32_t wanted = 0; wanted <= 0x10FFFF; wanted++) {
        uint32_t got = 0;
        buf_truncate(&text, 0);
        text_encode_utf8(&text, wanted);
        size_t length = text_decode_utf8(buf_span(&text), &got);
        bool surrogate = wanted >= 0xD800 && wanted <= 0xDFFF;
        assert_int_equal(length, surrogate ? 0 : text.length);
        assert_int_equal(got, surrogate ? 0 : wanted);
        assert_int_equal(text_cut_tail(span_of(text.data, text.length - 1)), text.length - 1);
    }
}

static void what_is_not_text_is_replaced(void **state UNUSED)
{
    OWNED_BUF text = {0};
    assert_false(text_append_valid(&text, span_of_string("é")));
    assert_true(text_append_valid(&text, span_of("a\0\xC0\x80z", 5)));
    assert_string_equal(buf_string(&text), "éa" FFFD FFFD FFFD "z");
}

static void escapes_are_shown_as_text(void **state UNUSED)
{
    OWNED_BUF text = {0};
    text_append_printable(&text, span_of_string("é\x1b[2J\n\xC2\x9B\xFF"));
    assert_string_equal(buf_string(&text), "é\\x1b[2J\\x0a\\xc2\\x9b\\xff");
}

static void base64_follows_rfc_4648(void **state UNUSED)
{
    const char *rows[][2] = {
        {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foo", "Zm9v"}, {"foobar", "Zm9vYmFy"}};
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED_BUF encoded = {0};
        OWNED_BUF decoded = {0};
        text_encode_base64(&encoded, span_of_string(rows[i][0]));
        assert_string_equal(buf_string(&encoded), rows[i][1]);
        assert_int_equal(text_decode_base64(&decoded, buf_span(&encoded)), 0);
        assert_string_equal(buf_string(&decoded), rows[i][0]);
    }

    OWNED_BUF out = {0};
    assert_int_equal(text_decode_base64(&out, span_of_string("Zm9v\r\nYg")), 0);
    assert_int_equal(text_decode_base64(&out, span_of_string("Z")), -1);
    assert_int_equal(text_decode_base64(&out, span_of_string("Zg==Zg")), -1);
    assert_int_equal(text_decode_base64(&out, span_of_string("Zg!")), -1);
    assert_string_equal(buf_string(&out), "foob");
}

static void numbers_are_whole_or_refused(void **state UNUSED)
{
    uint64_t value = 0;
    const char *wrong[] = {"", "-1", " 1", "1 ", "0x10", "18446744073709551616"};
    for (size_t i = 0; i < ARRAY_LENGTH(wrong); i++)
        assert_int_equal(text_parse_u64(wrong[i], &value), -1);

    assert_int_equal(text_find_u64("oom_kill_disable 1\noom_kill 42\n", "oom_kill", &value), 0);
    assert_int_equal(value, 42);
    assert_int_equal(text_find_u64("no_oom_kill 1", "oom_kill", &value), -1);
}

static void slips_find_what_was_meant(void **state UNUSED)
{
    const char *known[] = {"command", "cwd", "env", "timeout_seconds", "wait_seconds", "sandbox"};
    const char *rows[][2] = {{"comand", "command"},           {"timeout", "timeout_seconds"},
                             {"sandbox_id", "sandbox"},       {"Command", "command"},
                             {"waitSeconds", "wait_seconds"}, {"zebra", "(none)"}};
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct text_nearest nearest = {.wanted = rows[i][0]};
        for (size_t j = 0; j < ARRAY_LENGTH(known); j++)
            text_nearest_offer(&nearest, known[j]);
        assert_string_equal(nearest.best ?: "(none)", rows[i][1]);
    }
}

static void a_query_keeps_only_unreserved_bytes(void **state UNUSED)
{
    OWNED_BUF query = {0};
    text_append_parameter(&query, "a", "Az9-._~ +/&=%\xC3\xA9");
    text_append_parameter(&query, "b", "");
    text_encode_percent(&query, span_of("/?\0", 3), "/");
    assert_string_equal(buf_string(&query), "a=Az9-._~%20%2B%2F%26%3D%25%C3%A9&b=/%3F%00");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_character_survives_utf8),
        cmocka_unit_test(what_is_not_text_is_replaced),
        cmocka_unit_test(escapes_are_shown_as_text),
        cmocka_unit_test(base64_follows_rfc_4648),
        cmocka_unit_test(a_query_keeps_only_unreserved_bytes),
        cmocka_unit_test(numbers_are_whole_or_refused),
        cmocka_unit_test(slips_find_what_was_meant),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
