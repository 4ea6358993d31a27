/* However a stream is cut into pieces, it is masked as the whole would be, and shows no value. */
#include "runtime/base/mask.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    CLEANUP(mask_free) struct mask mask = {0};
    size_t step = (size_t)wire_get_u8(&input) + 1;
    struct span value = shape_bytes(&input);
    mask_add(&mask, value);
    mask_add_lines(&mask, shape_bytes(&input));

    OWNED_BUF whole = {0};
    OWNED_BUF pieces = {0};
    buf_append_span(&whole, input.rest);
    mask_apply(&mask, whole.data, whole.length);
    for (size_t at = 0; at < input.rest.length; at += step)
        mask_feed(&mask, span_slice(input.rest, at, step), at + step >= input.rest.length, &pieces);
    FUZZ_REQUIRE(span_equal(buf_span(&pieces), buf_span(&whole)));
    if (value.length > 0 && !memchr(value.data, MASK_BYTE, value.length))
        FUZZ_REQUIRE(!memmem(buf_string(&whole), whole.length, value.data, value.length));
    return 0;
}
