/* Any bytes as a sandbox's git index. */
#include "integrations/cli/workspace/repository_index.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF listed = {0};
    if (index_list_staged(span_of(data, size), size % 2 ? 20 : 32, MIB, &listed) == 0)
        FUZZ_REQUIRE(listed.length <= MIB);
    return 0;
}
