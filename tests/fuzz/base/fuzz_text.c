#include "runtime/base/text.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    OWNED_BUF valid = {0};
    bool replaced = text_append_valid(&valid, input);
    FUZZ_REQUIRE(text_is_utf8(buf_span(&valid)) && strlen(buf_string(&valid)) == valid.length);
    FUZZ_REQUIRE(replaced != span_equal(buf_span(&valid), input));

    OWNED_BUF printable = {0};
    text_append_printable(&printable, input);
    for (size_t i = 0; i < printable.length; i++)
        FUZZ_REQUIRE(printable.data[i] >= ' ');

    OWNED_BUF encoded = {0};
    OWNED_BUF decoded = {0};
    text_encode_base64(&encoded, input);
    FUZZ_REQUIRE(text_decode_base64(&decoded, buf_span(&encoded)) == 0);
    FUZZ_REQUIRE(span_equal(buf_span(&decoded), input));
    text_decode_base64(&decoded, input);

    uint64_t number;
    text_find_u64(buf_string(&valid), "key", &number);
    text_nearest_offer(&(struct text_nearest){.wanted = buf_string(&valid)}, "timeout_seconds");
    return 0;
}
