#include "mcp-server/tools/picture.h"
#include "tests/unit/unit.h"

#define BYTES(text) span_of(text, sizeof(text) - 1)
#define WEBP "RIFF\0\0\0\0WEBP"

static void test_each_format_tells_its_size(void **state UNUSED)
{
    const struct span heads[] = {
        BYTES("\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\x23\x29\0\0\0\x02"),
        BYTES("GIF89a\x29\x23\x02\0"),
        /* A thumbnail in a segment, a table, and a byte of padding come first. */
        BYTES("\xFF\xD8\xFF\xE1\0\x0B\xFF\xC0\0\x11\x08\0\x01\0\x01\xFF\xC4\0\x02"
              "\xFF\xFF\xC2\0\x11\x08\0\x02\x23\x29"),
        BYTES(WEBP "VP8 \0\0\0\0\0\0\0\x9D\x01\x2A\x29\x63\x02\0"),
        BYTES(WEBP "VP8L\0\0\0\0\x2F\x28\x63\0\x10"),
        BYTES(WEBP "VP8X\x0A\0\0\0\0\0\0\0\x28\x23\0\x01\0\0"),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(heads); i++) {
        struct picture_size size = picture_measure(heads[i]);
        assert_int_equal(size.width, 9001);
        assert_int_equal(size.height, 2);
        assert_true(picture_is_too_large(size));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_each_format_tells_its_size)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
