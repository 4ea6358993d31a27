#include "tests/unit/files/support.h"

static void assert_guess(struct span bytes, enum charset charset, size_t bom_bytes)
{
    struct charset_guess guess = charset_detect(bytes, true);
    assert_false(guess.binary);
    assert_string_equal(charset_name(guess.charset), charset_name(charset));
    assert_int_equal(guess.bom_bytes, bom_bytes);
}

static void test_marks_decide(UNUSED void **state)
{
    assert_guess(BYTES("\xEF\xBB\xBFx\xE9"), CHARSET_UTF8, 3);
    assert_guess(BYTES("\xFF\xFEx\0"), CHARSET_UTF16LE, 2);
    assert_guess(BYTES("\xFF\xFE"), CHARSET_UTF16LE, 2);
    assert_guess(BYTES("\xFE\xFF\0x"), CHARSET_UTF16BE, 2);
    assert_guess(BYTES("\xFF\xFE\0\0x\0\0\0"), CHARSET_UTF32LE, 4);
    assert_guess(BYTES("\0\0\xFE\xFF\0\0\0x"), CHARSET_UTF32BE, 4);
}

static void test_utf16_is_recognised_without_a_mark(UNUSED void **state)
{
    static const char *const texts[] = {"hi", "café = 1\r\n", "Привет, мир\n",
                                        "一二三四 五六七\n八九\n", "a 😀 b\n"};
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++) {
        for (enum charset charset = CHARSET_UTF16LE; charset <= CHARSET_UTF16BE; charset++) {
            struct err err;
            OWNED_BUF bytes = {0};
            assert_ok(charset_encode_text(charset, span_of_string(texts[i]), &bytes, &err), err);
            assert_guess(buf_span(&bytes), charset, 0);
        }
    }
}

static void test_utf8_and_windows_1252_are_told_apart(UNUSED void **state)
{
    assert_guess(BYTES(""), CHARSET_UTF8, 0);
    assert_guess(BYTES("caf\xC3\xA9"), CHARSET_UTF8, 0);
    assert_guess(BYTES("caf\xC3\xA9 with damage \xFF"), CHARSET_UTF8, 0);
    assert_guess(BYTES("caf\xE9"), CHARSET_WINDOWS_1252, 0);
    assert_guess(BYTES("\x93quoted\x94"), CHARSET_WINDOWS_1252, 0);

    struct charset_guess cut = charset_detect(BYTES("caf\xC3"), false);
    assert_true(cut.ascii && cut.charset == CHARSET_UTF8);
}

static void test_what_is_binary(UNUSED void **state)
{
    assert_true(charset_detect(BYTES("\177ELF\2\1\1\0\0\0\0\0\0\0\0\0"), true).binary);
    assert_true(charset_detect(BYTES("\0\0\0\0"), true).binary);
    assert_true(charset_detect(BYTES("cat\0"), true).binary);
    assert_true(charset_detect(BYTES("sleep\0"
                                     "100\0"),
                               true)
                    .binary);
    assert_true(charset_detect(BYTES("\x1F\x8B\x08\x02\x91\x03"), true).binary);
    assert_guess(BYTES("\x1B[31mred\x1B[0m\b\f\n"), CHARSET_UTF8, 0);

    char source[1000];
    memset(source, 'x', sizeof(source));
    source[500] = '\0';
    assert_guess(span_of(source, sizeof(source)), CHARSET_UTF8, 0);
}

static void test_every_character_comes_back(UNUSED void **state)
{
    OWNED_BUF bytes = {0};
    for (enum charset charset = 0; charset < CHARSET_COUNT; charset++) {
        size_t encodable = 0;
        uint32_t last = charset == CHARSET_WINDOWS_1252 ? 0x3000 : 0x10FFFF;
        for (uint32_t value = 0; value <= last; value = value == 0xD7FF ? 0xE000 : value + 1) {
            struct err err;
            buf_truncate(&bytes, 0);
            if (charset_encode(charset, value, &bytes, &err) < 0)
                continue;
            struct character back = charset_decode(charset, buf_span(&bytes));
            assert_true(back.value == value && back.length == bytes.length && !back.invalid);
            encodable++;
        }
        assert_int_equal(encodable, charset == CHARSET_WINDOWS_1252 ? 256 : 0x110000 - 0x800);
    }
}

static void test_half_a_pair_is_invalid(UNUSED void **state)
{
    struct character lone = charset_decode(CHARSET_UTF16LE, BYTES("\x3D\xD8x\0"));
    assert_true(lone.invalid && lone.length == 2);
    struct character odd = charset_decode(CHARSET_UTF16BE, BYTES("x"));
    assert_true(odd.invalid && odd.length == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_marks_decide),
        cmocka_unit_test(test_utf16_is_recognised_without_a_mark),
        cmocka_unit_test(test_utf8_and_windows_1252_are_told_apart),
        cmocka_unit_test(test_what_is_binary),
        cmocka_unit_test(test_every_character_comes_back),
        cmocka_unit_test(test_half_a_pair_is_invalid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
