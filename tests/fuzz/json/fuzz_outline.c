/* An outline must say of a text just what parsing all of it does, down to its depth. */
#include "runtime/json/outline.h"
#include "tests/fuzz/fuzz.h"

static void prune(json_t *value, size_t depth)
{
    if (depth == 0) {
        json_object_clear(value);
        json_array_clear(value);
        return;
    }
    const char *key;
    size_t index;
    json_t *member;
    json_object_foreach(value, key, member) {
        prune(member, depth - 1);
    }
    json_array_foreach(value, index, member) {
        prune(member, depth - 1);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0 || size > JSON_OUTLINE_MAX)
        return 0;
    size_t depth = data[0] % 4;
    struct span text = span_of(data + 1, size - 1);

    struct err err;
    OWNED_JSON *whole = NULL;
    OWNED_JSON *outline = NULL;
    OWNED_JSON *short_outline = NULL;
    json_outline(text, depth, size, &outline, &err);
    json_outline(text, depth, data[0] / 4, &short_outline, &err);
    if (json_parse(text, &whole, &err) < 0)
        return 0;

    prune(whole, depth);
    FUZZ_REQUIRE(json_equal(whole, outline));
    FUZZ_REQUIRE(short_outline && json_typeof(short_outline) == json_typeof(whole));
    return 0;
}
