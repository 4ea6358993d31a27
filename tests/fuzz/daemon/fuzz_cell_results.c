/* Whatever a kernel calls a table comes out within its bounds, and can be printed. */
#include "mcp-server/tools/code.h"
#include "runtime/base/text.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"

#define GOOD                                                                           \
    "{'columns': ['name', 'size'], 'rows': [['a\\tb', 1], ['é', 0.5], [null, true]]," \
    " 'total_rows': 7, 'total_columns': 2}"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    OWNED_JSON *given = shape_like(GOOD, &input);
    OWNED_JSON *table = table_check(given, (size_t)(UINT8_MAX - wire_get_u8(&input)) * 16);
    if (!table)
        return 0;

    const json_t *rows = json_object_get(table, "rows");
    for (size_t i = 0; i < json_array_size(rows); i++)
        FUZZ_REQUIRE(json_array_size(json_array_get(rows, i)) ==
                     json_array_size(json_object_get(table, "columns")));
    OWNED_BUF text = {0};
    table_print(&text, table);
    FUZZ_REQUIRE(text_is_utf8(buf_span(&text)));
    return 0;
}
