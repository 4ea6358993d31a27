#include "runtime/gateway/opening.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Where the segments are cut doesn't change what the bytes are taken for. */
    enum opening whole = opening_classify(span_of(data, size));
    for (size_t length = 0; length < MIN(size, 256); length++) {
        enum opening part = opening_classify(span_of(data, length));
        FUZZ_REQUIRE(part == whole || part == OPENING_LIKELY_WEB || part == OPENING_UNCLEAR);
    }
    return 0;
}
