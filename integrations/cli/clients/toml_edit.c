/* A table can be written with a header, with dotted keys or in braces. An edit follows suit. */
#include "integrations/cli/clients/document.h"
#include "integrations/cli/clients/scanner.h"
#include "integrations/cli/clients/toml_parse.h"

/* New tables get a header down to here, as [mcp_servers.NAME] does, and braces below it. */
#define HEADER_DEPTH 2

static int parse(struct span text, json_t **out_root, struct err *err)
{
    OWNED_TOML toml = {0};
    if (toml_parse(&toml, text, err) < 0)
        return -1;
    *out_root = TAKE(toml.root);
    return 0;
}

/* How many keys, from the first on, the item has in common with `path`. */
static size_t shared_count(const struct toml_item *item, const struct key_path *path)
{
    size_t count = 0;
    for (; count < path->length; count++) {
        const json_t *key = json_array_get(item->path, count);
        if (!span_equal(json_span(key), span_of_string(path->keys[count])))
            break;
    }
    return count;
}

static void write_keys(struct buf *out, const struct key_path *path, size_t from, size_t to)
{
    for (size_t i = from; i < to; i++)
        buf_printf(out, "%s%s", i > from ? "." : "", path->keys[i]);
}

static void write_string(struct buf *out, struct span string)
{
    buf_append_byte(out, '"');
    for (size_t i = 0; i < string.length; i++) {
        uint8_t byte = string.data[i];
        if (byte < ' ' || byte == 0x7F)
            buf_printf(out, "\\u%04X", byte);
        else
            buf_printf(out, "%s%c", byte == '"' || byte == '\\' ? "\\" : "", byte);
    }
    buf_append_byte(out, '"');
}

static void write_value(struct buf *out, json_t *value)
{
    const char *key;
    json_t *inner;
    if (json_is_object(value)) {
        const char *separator = "";
        buf_append_byte(out, '{');
        json_object_foreach(value, key, inner) {
            buf_printf(out, "%s %s = ", separator, key);
            write_value(out, inner);
            separator = ",";
        }
        buf_append_string(out, " }");
    } else if (json_is_array(value)) {
        buf_append_byte(out, '[');
        for (size_t i = 0; i < json_array_size(value); i++) {
            buf_append_string(out, i > 0 ? ", " : "");
            write_value(out, json_array_get(value, i));
        }
        buf_append_byte(out, ']');
    } else {
        write_string(out, json_span(value));
    }
}

static void write_pair(struct buf *out, const struct key_path *path, size_t base_count,
                       json_t *value)
{
    write_keys(out, path, base_count, path->length);
    buf_append_string(out, " = ");
    write_value(out, value);
}

static void remove_item(struct buf *text, const struct toml_item *item)
{
    size_t start = lines_back_over(buf_span(text), item->start, " \t");
    if (item->kind == TOML_INNER_PAIR) {
        if (item->comma_after)
            lines_cut(text, item->comma_after, item->comma_after + 1);
        lines_cut(text, start, item->value_end);
        if (!item->comma_after && item->comma_before)
            lines_cut(text, item->comma_before, item->comma_before + 1);
        return;
    }

    /* The empty line above a header goes with it. */
    const char *ending = lines_ending(buf_span(text));
    size_t above = start - MIN(start, strlen(ending));
    if (item->kind == TOML_HEADER && above > 0 && text->data[above - 1] == '\n' &&
        span_starts_with(span_slice(buf_span(text), above, SIZE_MAX), ending))
        start = above;
    lines_cut(text, start, item->end);
}

/* One at a time, and the last first: a pair then goes before its header, with all that it holds. */
static int remove_all(struct buf *text, const struct key_path *path, struct err *err)
{
    for (bool found = true; found && !text->failed;) {
        OWNED_TOML toml = {0};
        if (toml_parse(&toml, buf_span(text), err) < 0)
            return -1;
        found = false;
        for (size_t i = toml.count; i-- > 0 && !found;)
            if ((found = shared_count(&toml.items[i], path) == path->length))
                remove_item(text, &toml.items[i]);
    }
    return 0;
}

static void add_in_braces(struct buf *text, const struct toml_item *table,
                          const struct key_path *path, json_t *value)
{
    struct scanner inside = {.text = buf_span(text), .at = table->value_start + 1};
    while (scanner_take_any(&inside, " \t\r\n"), scanner_take(&inside, "#"))
        scanner_skip_line(&inside);

    OWNED_BUF added = {0};
    buf_append_byte(&added, ' ');
    write_pair(&added, path, json_array_size(table->path), value);
    buf_append_byte(&added, scanner_sees(&inside, "}") ? ' ' : ',');
    lines_splice(text, table->value_start + 1, table->value_start + 1, &added);
}

static void add_after(struct buf *text, const struct toml_item *item, const struct key_path *path,
                      json_t *value)
{
    const char *ending = lines_ending(buf_span(text));
    size_t base_count = item->kind == TOML_HEADER ? json_array_size(item->path) : item->base_count;
    OWNED_BUF added = {0};
    buf_append_string(&added, text->data[item->end - 1] == '\n' ? "" : ending);
    buf_append_span(&added, lines_indent(buf_span(text), item->start));
    write_pair(&added, path, base_count, value);
    buf_append_string(&added, ending);
    lines_splice(text, item->end, item->end, &added);
}

/* `table` has members. */
static void add_section(struct buf *text, struct key_path path, json_t *table)
{
    while (path.length < HEADER_DEPTH && json_object_size(table) == 1 &&
           json_is_object(json_object_iter_value(json_object_iter(table)))) {
        path = key_path_with(path, json_object_iter_key(json_object_iter(table)));
        table = json_object_iter_value(json_object_iter(table));
    }

    const char *ending = lines_ending(buf_span(text));
    if (text->length > 0)
        buf_printf(text, "%s%s", text->data[text->length - 1] == '\n' ? "" : ending, ending);
    buf_append_byte(text, '[');
    write_keys(text, &path, 0, path.length);
    buf_printf(text, "]%s", ending);

    const char *key;
    json_t *inner;
    json_object_foreach(table, key, inner) {
        buf_printf(text, "%s = ", key);
        write_value(text, inner);
        buf_append_string(text, ending);
    }
}

static int add(struct buf *text, const struct key_path *path, json_t *value, struct err *err)
{
    OWNED_TOML toml = {0};
    if (toml_parse(&toml, buf_span(text), err) < 0)
        return -1;

    struct key_path parent = *path;
    parent.length--;
    const struct toml_item *neighbour = NULL;
    for (size_t i = 0; i < toml.count; i++) {
        const struct toml_item *item = &toml.items[i];
        size_t shared = shared_count(item, &parent);
        size_t count = json_array_size(item->path);
        /* Of nested braces, the innermost end first. */
        if (item->kind != TOML_HEADER && shared == count) {
            add_in_braces(text, item, path, value);
            return 0;
        }
        if (shared == parent.length && item->kind != TOML_INNER_PAIR &&
            (item->kind == TOML_HEADER ? count : item->base_count) <= parent.length)
            neighbour = item;
    }

    if (json_is_object(value) && path->length <= HEADER_DEPTH) {
        add_section(text, *path, value);
    } else if (neighbour) {
        add_after(text, neighbour, path, value);
    } else {
        OWNED_JSON *table = json_pack("{sO}", path->keys[parent.length], value);
        if (!table)
            return err_no_memory(err);
        add_section(text, parent, table);
    }
    return 0;
}

static int edit(struct buf *text, const struct key_path *path, json_t *value, struct err *err)
{
    OWNED_TOML toml = {0};
    if (toml_parse(&toml, buf_span(text), err) < 0)
        return -1;
    for (size_t i = 0; value && i < toml.count; i++) {
        const struct toml_item *item = &toml.items[i];
        if (item->kind != TOML_HEADER && json_array_size(item->path) == path->length &&
            shared_count(item, path) == path->length) {
            OWNED_BUF written = {0};
            write_value(&written, value);
            lines_splice(text, item->value_start, item->value_end, &written);
            return 0;
        }
    }
    if (remove_all(text, path, err) < 0)
        return -1;
    return value && !text->failed ? add(text, path, value, err) : 0;
}

const struct format toml_format = {parse, edit};
