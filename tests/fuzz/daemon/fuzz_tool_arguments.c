/* Of every tool: arguments that pass leniently have come out in their proper types. */
#include "runtime/json/schema.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    const struct embedded *file = schema_files;
    for (uint8_t skipped = wire_get_u8(&input); skipped > 0 && file[1].name; skipped--)
        file++;
    const json_t *schema = json_object_get(schema_find(file->name), "inputSchema");
    if (!schema)
        return 0;

    struct err err;
    OWNED_JSON *arguments = shape_for(schema, &input);
    if (schema_check(schema, &arguments, SCHEMA_LENIENT | SCHEMA_DEFAULTS, NULL, &err) == 0)
        FUZZ_REQUIRE(schema_check(schema, &arguments, 0, NULL, &err) == 0);
    else
        FUZZ_REQUIRE(err.code == ERR_INVALID_ARGUMENT || err.code == ERR_LIMIT);
    return 0;
}
