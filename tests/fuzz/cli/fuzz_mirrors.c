/* Any bytes as what each package manager prints. No rule that comes of it allows a whole domain. */
#include "integrations/cli/managers.h"
#include "runtime/network/rules.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* That would have it open any file of the host's. */
    if (size == 0 || memmem(data, size, "+file:", strlen("+file:")))
        return 0;
    OWNED_JSON *found =
        manager_read_answer(&managers[data[0] % MANAGER_COUNT], span_of(data + 1, size - 1));
    size_t index;
    const json_t *text;
    json_array_foreach(json_object_get(found, "allow"), index, text) {
        struct rule rule;
        struct err err;
        FUZZ_REQUIRE(rule_parse(json_string_value(text), &rule, &err) == 0);
        FUZZ_REQUIRE(!strchr(json_string_value(text), '*'));
    }
    return 0;
}
