#include "runtime/image/scrub.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"npmrc", "pip.conf", "sources.list"};
    for (size_t i = 0; size > 0 && i < ARRAY_LENGTH(names); i++) {
        OWNED_BUF out = {0};
        scrub_config(&out, names[i], span_of(data, size));
        FUZZ_REQUIRE(out.length <= size);

        /* No URL is left with credentials. */
        OWNED_BUF again = {0};
        scrub_urls(&again, buf_span(&out));
        FUZZ_REQUIRE(span_equal(buf_span(&again), buf_span(&out)));
    }
    return 0;
}
