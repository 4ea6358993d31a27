#include "integrations/cli/entries_file.h"

#include <ctype.h>
#include <fcntl.h>

#include "runtime/base/fd.h"
#include "runtime/json/scan.h"
#include "runtime/json/schema.h"

#define FILE_MAX_BYTES (4 * MIB)
#define ENTRY_DEPTH 2

void entries_file_free(struct entries_file *file)
{
    buf_free(&file->text);
    json_decref(TAKE(file->entries));
}

int entries_file_blame(const struct entries_file *file, size_t index, const char *key,
                       struct err *err)
{
    struct span text = buf_span(&file->text);
    struct json_scan scan = {0};
    unsigned line = 1;
    size_t at = 0;
    for (size_t commas = 0; at < text.length; at++) {
        uint8_t byte = text.data[at];
        if (scan.depth == ENTRY_DEPTH && !scan.in_string && !isspace(byte)) {
            if (commas == index)
                break;
            commas += byte == ',';
        }
        line += byte == '\n';
        json_scan_feed(&scan, span_of(&byte, 1));
    }
    line += json_scan_line_of(span_slice(text, at, SIZE_MAX), &key, key ? 1 : 0) - 1;
    return err_wrap(err, "%s, line %u", file->path, line);
}

/* As schema_check(), whose messages would quote a wrong value or an unknown key. */
static int check(const json_t *schema, json_t **value, struct schema_place *place, struct err *err)
{
    if (schema_check(schema, value, 0, place, err) == 0)
        return 0;

    json_t *properties = json_object_get(schema, "properties");
    if (place->count > 0 && !json_has(properties, place->keys[0])) {
        OWNED_BUF known = {0};
        const char *name;
        json_t *property;
        json_object_foreach(properties, name, property) {
            buf_printf(&known, "%s%s", known.length > 0 ? ", " : "", name);
        }
        return err_set(err, ERR_INVALID_ARGUMENT, "This key is unknown. Known: %s.",
                       buf_string(&known));
    }
    char *quote = strstr(err->message, ", not ");
    if (quote)
        memcpy(quote, ".", sizeof("."));
    return -1;
}

static int check_entries(struct entries_file *file, const json_t *schema, struct err *err)
{
    size_t most = (size_t)json_get_integer(schema, "maxItems");
    if (json_array_size(file->entries) > most)
        return err_set(err, ERR_LIMIT, "%s has more than %zu entries.", file->path, most);
    for (size_t i = 0; i < json_array_size(file->entries); i++) {
        OWNED_JSON *entry = json_incref(json_array_get(file->entries, i));
        struct schema_place place;
        if (check(json_object_get(schema, "items"), &entry, &place, err) < 0)
            return entries_file_blame(file, i, place.count > 0 ? place.keys[0] : NULL, err);
    }
    return 0;
}

int entries_file_read(struct entries_file *file, const char *path, const char *list,
                      struct err *err)
{
    OWNED_BUF raw = {0};
    OWNED_JSON *document = NULL;
    file->path = path;
    if (file_read_at(AT_FDCWD, path, FILE_MAX_BYTES, &raw, err) < 0)
        return -1;
    if (json_parse_file(buf_span(&raw), &file->text, &document, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "%s is not valid JSON: %.*s.", path,
                       (int)strcspn(err->message, ":"), err->message);

    /* The entries are checked one by one, so that an error can say in which it is. */
    if (json_is_array(json_object_get(document, list))) {
        file->entries = json_incref(json_object_get(document, list));
        if (json_object_set_new(document, list, json_array()) < 0)
            return err_no_memory(err);
    }
    OWNED_BUF schema_name = {0};
    buf_printf(&schema_name, "%s.json", list);
    const json_t *schema = schema_find(buf_string(&schema_name));
    struct schema_place place;
    if (check(schema, &document, &place, err) < 0)
        return err_wrap(err, "%s, line %u", path,
                        json_scan_line_of(buf_span(&file->text), place.keys, place.count));
    return check_entries(file, json_object_get(json_object_get(schema, "properties"), list), err);
}
