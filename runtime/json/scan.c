#include "runtime/json/scan.h"

#include <ctype.h>

#define QUOTED_ID ((uint32_t)'"' << 24 | (uint32_t)'i' << 16 | (uint32_t)'d' << 8 | (uint32_t)'"')

/* Follows the top level's bytes, and keeps those between `"id":` and the next separator. */
static void watch_for_id(struct json_scan *scan, uint8_t byte)
{
    if (!scan->in_string && isspace(byte))
        return;

    if (!scan->in_string && (byte == ',' || byte == '}')) {
        scan->in_id = false;
    } else if (scan->in_id && scan->id_length < sizeof(scan->id)) {
        scan->id[scan->id_length++] = (char)byte;
    } else if (!scan->in_string && byte == ':' && scan->recent == QUOTED_ID) {
        scan->in_id = true;
        scan->id_length = 0;
    }
    scan->recent = scan->recent << 8 | byte;
}

static void scan_byte(struct json_scan *scan, uint8_t byte)
{
    if (scan->depth == 1)
        watch_for_id(scan, byte);

    if (scan->in_string) {
        scan->in_string = scan->escaped || byte != '"';
        scan->escaped = !scan->escaped && byte == '\\';
    } else if (byte == '"') {
        scan->in_string = true;
    } else if (byte == '{' || byte == '[') {
        scan->depth++;
        scan->deepest = MAX(scan->deepest, scan->depth);
        scan->values++;
    } else if (byte == '}' || byte == ']') {
        scan->depth -= scan->depth > 0;
    } else if (byte == ',') {
        scan->values++;
    }
}

void json_scan_feed(struct json_scan *scan, struct span text)
{
    for (size_t at = 0; at < text.length; at++)
        scan_byte(scan, text.data[at]);
}

json_t *json_scan_id(const struct json_scan *scan)
{
    if (scan->id_length == sizeof(scan->id))
        return NULL;

    OWNED_JSON *id = json_loadb(scan->id, scan->id_length, JSON_DECODE_ANY, NULL);
    return json_is_string(id) || json_is_integer(id) ? TAKE(id) : NULL;
}

static bool is_key(struct span quoted, const char *key)
{
    OWNED_JSON *value = json_loadb((const char *)quoted.data, quoted.length, JSON_DECODE_ANY, NULL);
    return json_is_string(value) && strcmp(json_string_value(value), key) == 0;
}

unsigned json_scan_line_of(struct span text, const char *const *path, size_t path_length)
{
    struct json_scan scan = {0};
    struct span last_string = {0};
    unsigned line = 1;
    unsigned found_line = 1;
    size_t found = 0;

    for (size_t at = 0; at < text.length && found < path_length; at++) {
        uint8_t byte = text.data[at];
        line += byte == '\n';
        if (scan.in_string) {
            last_string.length++;
        } else if (byte == '"') {
            last_string = span_slice(text, at, 1);
        } else if ((byte == ',' || byte == '}') && scan.depth <= found) {
            break; /* out of the value that the path leads through */
        } else if (byte == ':' && scan.depth == found + 1 && is_key(last_string, path[found])) {
            found++;
            found_line = line;
        }
        scan_byte(&scan, byte);
    }
    return found_line;
}
