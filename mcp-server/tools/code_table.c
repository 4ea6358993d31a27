/* A cell's table: checked, bounded, and shown as text. */
#include "mcp-server/tools/code.h"
#include "runtime/base/text.h"

#define ROWS_MAX 100
#define COLUMNS_MAX 50
#define VALUE_MAX_BYTES KIB
/* A wider value pushes the rest of its own row aside, and no other. */
#define WIDTH_MAX 40

static json_t *check_value(json_t *value, bool is_name)
{
    if (!is_name && (json_is_number(value) || json_is_boolean(value) || json_is_null(value)))
        return json_incref(value);
    return json_from_bytes(span_slice(json_span(value), 0, VALUE_MAX_BYTES));
}

static json_t *check_row(const json_t *row, size_t count, bool is_header)
{
    OWNED_JSON *copy = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(copy, check_value(json_array_get(row, i), is_header)) < 0)
            return NULL;
    return TAKE(copy);
}

json_t *table_check(const json_t *table, size_t max_bytes)
{
    const json_t *columns = json_object_get(table, "columns");
    const json_t *given = json_object_get(table, "rows");
    if (!json_is_array(columns) || !json_is_array(given))
        return NULL;

    size_t count = MIN(json_array_size(columns), COLUMNS_MAX);
    size_t used_bytes = 0;
    OWNED_JSON *rows = json_array();
    for (size_t i = 0; i < MIN(json_array_size(given), ROWS_MAX); i++) {
        OWNED_JSON *row = check_row(json_array_get(given, i), count, false);
        used_bytes += json_dumpb(row, NULL, 0, JSON_COMPACT);
        if (used_bytes > max_bytes || json_array_append(rows, row) < 0)
            break;
    }
    // clang-format off
    return json_pack("{s:o, s:O, s:I, s:I}",
        "columns", check_row(columns, count, true),
        "rows", rows,
        "total_rows", (json_int_t)MAX(json_get_integer(table, "total_rows"), 0),
        "total_columns", (json_int_t)MAX(json_get_integer(table, "total_columns"), 0));
    // clang-format on
}

/* Returns its width, in characters. */
static size_t print_value(struct buf *out, const json_t *value)
{
    size_t start = out->length;
    if (json_is_string(value))
        text_append_printable(out, json_span(value));
    else if (json_is_real(value))
        buf_printf(out, "%.15g", json_real_value(value));
    else if (!json_is_null(value))
        json_append(out, value);

    size_t width = 0;
    for (size_t at = start; at < out->length; at++)
        width += (out->data[at] & 0xC0) != 0x80;
    return width;
}

static const json_t *line_of(const json_t *table, size_t index)
{
    return index == 0 ? json_object_get(table, "columns")
                      : json_array_get(json_object_get(table, "rows"), index - 1);
}

void table_print(struct buf *out, const json_t *table)
{
    size_t widths[COLUMNS_MAX] = {0};
    size_t count = json_array_size(line_of(table, 0));
    size_t lines = 0;
    for (OWNED_BUF scratch = {0}; line_of(table, lines); lines++, buf_truncate(&scratch, 0)) {
        for (size_t i = 0; i < count; i++) {
            size_t width = print_value(&scratch, json_array_get(line_of(table, lines), i));
            widths[i] = MIN(MAX(widths[i], width), WIDTH_MAX);
        }
    }

    for (size_t line = 0; line < lines; line++) {
        size_t padding = 0;
        for (size_t i = 0; i < count; i++) {
            buf_printf(out, "%*s", (int)padding, "");
            size_t width = print_value(out, json_array_get(line_of(table, line), i));
            padding = widths[i] - MIN(width, widths[i]) + 2;
        }
        buf_append_byte(out, '\n');
    }
    buf_printf(out, "[%lld rows x %lld columns", (long long)json_get_integer(table, "total_rows"),
               (long long)json_get_integer(table, "total_columns"));
    if ((int64_t)lines - 1 < json_get_integer(table, "total_rows"))
        buf_printf(out, ", the first %zu shown", lines - 1);
    buf_append_byte(out, ']');
}
