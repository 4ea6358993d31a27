#include "runtime/json/lines.h"
#include "tests/unit/unit.h"

static void assert_json(const json_t *value, const char *wanted)
{
    OWNED_BUF text = {0};
    if (value)
        json_append(&text, value);
    assert_string_equal(buf_string(&text), wanted);
}

static void what_jansson_alone_refuses_is_read(void **state UNUSED)
{
    const char *rows[][2] = {
        {"\xEF\xBB\xBF[1]", "[1]"},
        {"\"a\\u0000b\"", "\"a\\u0000b\""},
        {"\"\\ud83d!\\ude00\\ud83d\\ude00\\\\ud83d\"", "\"\xEF\xBF\xBD!\xEF\xBF\xBD😀\\\\ud83d\""},
        {"[9223372036854775807,-9223372036854775808,-100000000000000000000]",
         "[9223372036854775807,-9223372036854775808,-1e20]"},
        {"[9223372036854775808,\"\\\"9223372036854775808\",\"\\ud83d\"]",
         "[9.223372036854776e18,\"\\\"9223372036854775808\",\"\xEF\xBF\xBD\"]"},
        {"[0.10000000000000000000000,100000000000000000000e1,100000000000000000000]",
         "[0.1,1e21,1e20]"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED_JSON *value = NULL;
        struct err err;
        assert_ok(json_parse(span_of_string(rows[i][0]), &value, &err), err);
        assert_json(value, rows[i][1]);
    }
}

static void reals_are_printed_as_they_were_read(void **state UNUSED)
{
    const char *rows[] = {"[0.1,2.5]", "{\"at\":[1700000000.123456]}", "0.30000000000000004",
                          "1.7976931348623157e308"};
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        OWNED_JSON *value = NULL;
        struct err err;
        assert_ok(json_parse(span_of_string(rows[i]), &value, &err), err);
        assert_json(value, rows[i]);
    }
}

static void habits_from_other_languages_are_named(void **state UNUSED)
{
    const char *rows[][2] = {
        {"{\"a\": 1,\n}", "remove the comma"},
        {"[1, ]", "remove the comma"},
        {"{\n// why\n}", "no comments"},
        {"{'a': 1}", "double quotes"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        json_t *value;
        struct err err;
        assert_int_equal(json_parse(span_of_string(rows[i][0]), &value, &err), -1);
        assert_contains(err.message, rows[i][1]);
    }
}

static int parse_repeated(const char *open, const char *close, size_t count, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_JSON *value = NULL;
    buf_append_byte(&text, '[');
    for (size_t i = 0; i < count; i++)
        buf_append_string(&text, open);
    buf_append_string(&text, "\"[[[,,,\"");
    for (size_t i = 0; i < count; i++)
        buf_append_string(&text, close);
    buf_append_byte(&text, ']');
    return json_parse(buf_span(&text), &value, err);
}

static void depth_and_count_have_caps(void **state UNUSED)
{
    struct err err;
    assert_ok(parse_repeated("[", "]", JSON_DEPTH_MAX - 1, &err), err);
    assert_int_equal(parse_repeated("[", "]", JSON_DEPTH_MAX, &err), -1);
    assert_contains(err.message, "64 deep");
    assert_ok(parse_repeated("0,", "", JSON_VALUES_MAX - 1, &err), err);
    assert_int_equal(parse_repeated("0,", "", JSON_VALUES_MAX, &err), -1);
    assert_int_equal(err.code, ERR_LIMIT);
}

static void only_the_top_levels_id_is_found(void **state UNUSED)
{
    const char *rows[][2] = {
        {"{\"params\":{\"id\":1},\"id\" : 7}", "7"},
        {"{\"id\":\"a,\\\"} b\",\"x\":[", "\"a,\\\"} b\""},
        {"{\"x\":\"\\\"id\\\":3\",\"grid\":4}", ""},
        {"{\"id\":{\"id\":5}}", ""},
        {"[{\"id\":6}]", ""},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
        struct json_scan scan = {0};
        json_scan_feed(&scan, span_of_string(rows[i][0]));
        OWNED_JSON *id = json_scan_id(&scan);
        assert_json(id, rows[i][1]);
    }
}

static void a_key_is_found_on_its_line(void **state UNUSED)
{
    struct span text = span_of_string(
        "{\"x\": {\"b\": 1},\n\"a\": {\n\"c\": \"b\",\n\"b\": 2},\n\"y\": {\"d\": 3}}");
    assert_int_equal(json_scan_line_of(text, (const char *[]){"a", "b"}, 2), 4);
    assert_int_equal(json_scan_line_of(text, (const char *[]){"a", "d"}, 2), 2);
    assert_int_equal(json_scan_line_of(text, (const char *[]){"b"}, 1), 1);
}

static void lines_are_the_same_however_they_arrive(void **state UNUSED)
{
    struct span all =
        span_of_string("\xEF\xBB\xBF{\"a\":1}\r\n\n \r\n{\"p\":\"far too long a line\",\"id\":9}\n"
                       "[345678901234]\r\n[3456789012345]\nrest");
    for (size_t step = 1; step <= all.length; step++) {
        struct json_lines lines = {.max_bytes = 14};
        OWNED_BUF seen = {0};
        for (size_t at = 0; at < all.length; at += step) {
            struct span piece = span_slice(all, at, step);
            for (enum json_line kind; (kind = json_lines_feed(&lines, &piece)) != JSON_LINE_NONE;) {
                OWNED_JSON *id = json_scan_id(&lines.scan);
                if (kind == JSON_LINE_READY)
                    buf_printf(&seen, "%s|", buf_string(&lines.line));
                else
                    buf_printf(&seen, "long %d|", (int)json_integer_value(id));
            }
        }
        assert_string_equal(buf_string(&seen), "{\"a\":1}|long 9|[345678901234]|long 0|");
        json_lines_free(&lines);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_jansson_alone_refuses_is_read),
        cmocka_unit_test(reals_are_printed_as_they_were_read),
        cmocka_unit_test(habits_from_other_languages_are_named),
        cmocka_unit_test(depth_and_count_have_caps),
        cmocka_unit_test(only_the_top_levels_id_is_found),
        cmocka_unit_test(a_key_is_found_on_its_line),
        cmocka_unit_test(lines_are_the_same_however_they_arrive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
