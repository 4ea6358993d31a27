#include "integrations/cli/clients/toml_parse.h"

#include <ctype.h>

#include "integrations/cli/clients/scanner.h"
#include "runtime/base/text.h"

#define KEY_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

/* A word takes in spaces, since one may stand between a date and its time. */
#define WORD_BYTES KEY_BYTES "+.: "
#define DIGITS "[0-9](_?[0-9])*"
#define NUMBER "[-+]?(inf|nan|(0|[1-9](_?[0-9])*)(\\." DIGITS ")?([eE][-+]?" DIGITS ")?)"
#define BASED "0x[0-9a-fA-F](_?[0-9a-fA-F])*|0o[0-7](_?[0-7])*|0b[01](_?[01])*"
#define TIME "[0-9]{2}:[0-9]{2}(:[0-9]{2}(\\.[0-9]+)?)?"
#define DATE "[0-9]{4}-[0-9]{2}-[0-9]{2}([Tt ]" TIME "([Zz]|[-+][0-9]{2}:[0-9]{2})?)?"
#define WORD_PATTERN "^(true|false|" NUMBER "|" BASED "|" TIME "|" DATE ") *$"

/* How a table or an array came about, which decides what may add to it. */
enum origin {
    FROM_VALUE, /* nothing may */
    FROM_DOTS,
    FROM_LONGER_HEADER,
    FROM_HEADER,
};

struct parser {
    struct scanner scanner;
    struct toml *toml;
    size_t capacity;
    json_t *origins; /* by address */
};

/* Where pairs go. */
struct scope {
    json_t *table;
    json_t *path;
};

void toml_free(struct toml *toml)
{
    for (size_t i = 0; i < toml->count; i++)
        json_decref(toml->items[i].path);
    free(toml->items);
    json_decref(toml->root);
    *toml = (struct toml){0};
}

static int add_item(struct parser *parser, struct toml_item item)
{
    struct toml *toml = parser->toml;
    if (toml->count == JSON_VALUES_MAX)
        return scanner_fail(&parser->scanner, "there are too many keys");
    if (toml->count == parser->capacity) {
        parser->capacity = MAX(2 * parser->capacity, 16);
        struct toml_item *items = reallocarray(toml->items, parser->capacity, sizeof(item));
        if (!items)
            return err_no_memory(parser->scanner.err);
        toml->items = items;
    }
    json_incref(item.path);
    toml->items[toml->count++] = item;
    return 0;
}

/* --- Blanks, strings and keys ---------------------------------------------------------------- */

static bool take_ending(struct scanner *scanner)
{
    return scanner_take(scanner, "\n") || scanner_take(scanner, "\r\n");
}

static void skip_comment(struct scanner *scanner)
{
    scanner_take_any(scanner, " \t");
    if (scanner_take(scanner, "#"))
        scanner_skip_line(scanner);
}

static void skip_blanks(struct scanner *scanner)
{
    do
        skip_comment(scanner);
    while (take_ending(scanner));
}

static int finish_line(struct scanner *scanner)
{
    skip_comment(scanner);
    if (scanner_peek(scanner) != SCANNER_END && !take_ending(scanner))
        return scanner_fail(scanner, "expected the end of the line");
    return 0;
}

static int read_escape(struct scanner *scanner, struct buf *out)
{
    static const char letters[] = "btnfre\"\\";
    static const char meanings[] = "\b\t\n\f\r\033\"\\";
    int letter = scanner_peek(scanner);
    const char *simple = letter > 0 ? strchr(letters, letter) : NULL;
    int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
    if (!simple && digits == 0)
        return scanner_fail(scanner, "a string has a bad escape");
    scanner->at++;

    uint32_t code_point = simple ? (uint8_t)meanings[simple - letters] : 0;
    for (; digits > 0 && isxdigit(scanner_peek(scanner)); digits--, scanner->at++) {
        int digit = tolower(scanner_peek(scanner));
        code_point = code_point * 16 + (uint32_t)(isdigit(digit) ? digit - '0' : digit - 'a' + 10);
    }
    if (digits > 0 || code_point > 0x10FFFF || (code_point >= 0xD800 && code_point <= 0xDFFF))
        return scanner_fail(scanner, "a string has a bad escape");
    text_encode_utf8(out, code_point);
    return 0;
}

/* In a long string, a backslash at the end of a line joins it to the next word. */
static bool take_fold(struct scanner *scanner)
{
    struct scanner ahead = *scanner;
    scanner_take_any(&ahead, " \t");
    if (!take_ending(&ahead))
        return false;
    scanner_take_any(&ahead, " \t\r\n");
    *scanner = ahead;
    return true;
}

static int read_string(struct scanner *scanner, bool may_be_long, json_t **out_value)
{
    bool has_escapes = scanner_peek(scanner) == '"';
    const char *quotes = has_escapes ? "\"\"\"\"" : "''''";
    bool is_long = may_be_long && scanner_sees(scanner, quotes + 1);
    const char *close = is_long ? quotes + 1 : quotes + 3;
    scanner_take(scanner, close);
    if (is_long)
        take_ending(scanner);

    /* Up to two quotes before the closing three are part of a long string. */
    OWNED_BUF text = {0};
    for (int spare = is_long ? 2 : 0;;) {
        int byte = scanner_peek(scanner);
        if (spare > 0 && scanner_sees(scanner, quotes))
            spare--;
        else if (scanner_take(scanner, close))
            break;

        if (is_long && take_ending(scanner)) {
            buf_append_byte(&text, '\n');
        } else if (byte == SCANNER_END || byte == '\n' || byte == '\r') {
            return scanner_fail(scanner, "a string has no end");
        } else if (has_escapes && scanner_take(scanner, "\\")) {
            if (!(is_long && take_fold(scanner)) && read_escape(scanner, &text) < 0)
                return -1;
        } else if (byte < ' ' && byte != '\t') {
            return scanner_fail(scanner, "a string has a control character");
        } else {
            buf_append_byte(&text, scanner->text.data[scanner->at++]);
        }
    }
    if (!text_is_utf8(buf_span(&text)))
        return scanner_fail(scanner, "a string is not UTF-8");
    *out_value = json_stringn(buf_string(&text), text.length);
    return *out_value ? 0 : err_no_memory(scanner->err);
}

/* Appends each part of a dotted key to `path`. */
static int read_keys(struct scanner *scanner, json_t *path)
{
    do {
        json_t *key = NULL;
        scanner_take_any(scanner, " \t");
        struct span bare = scanner_take_any(scanner, KEY_BYTES);
        if (bare.length > 0)
            key = json_from_bytes(bare);
        else if (scanner_peek(scanner) != '"' && scanner_peek(scanner) != '\'')
            return scanner_fail(scanner, "expected a key");
        else if (read_string(scanner, false, &key) < 0)
            return -1;
        if (json_array_append_new(path, key) < 0)
            return err_no_memory(scanner->err);
        if (json_array_size(path) > JSON_DEPTH_MAX)
            return scanner_fail(scanner, "values are nested too deeply");
        scanner_take_any(scanner, " \t");
    } while (scanner_take(scanner, "."));
    return 0;
}

/* --- Tables ---------------------------------------------------------------------------------- */

static enum origin origin_of(const struct parser *parser, const json_t *value)
{
    uintptr_t address = (uintptr_t)value;
    return (enum origin)json_integer_value(
        json_object_getn(parser->origins, (const char *)&address, sizeof(address)));
}

static int set_origin(struct parser *parser, const json_t *value, enum origin origin)
{
    uintptr_t address = (uintptr_t)value;
    if (json_object_setn_new_nocheck(parser->origins, (const char *)&address, sizeof(address),
                                     json_integer(origin)) < 0)
        return err_no_memory(parser->scanner.err);
    return 0;
}

static json_t *member_of(const json_t *table, const json_t *key)
{
    return json_object_getn(table, json_string_value(key), json_string_length(key));
}

/* Takes the reference to `value`. */
static int add_member(struct parser *parser, json_t *table, const json_t *key, json_t *value)
{
    if (json_object_setn_new(table, json_string_value(key), json_string_length(key), value) < 0)
        return err_no_memory(parser->scanner.err);
    return 0;
}

/* Moves `*table` to its member `key`, which is made if it is missing. */
static int enter(struct parser *parser, json_t **table, const json_t *key, enum origin origin,
                 bool is_array)
{
    json_t *inner = member_of(*table, key);
    if (!inner) {
        inner = is_array ? json_array() : json_object();
        if (add_member(parser, *table, key, inner) < 0)
            return -1;
        *table = inner;
        return set_origin(parser, inner, origin);
    }

    enum origin had = origin_of(parser, inner);
    bool is_allowed = origin == FROM_DOTS            ? had == FROM_DOTS || had == FROM_LONGER_HEADER
                      : origin == FROM_LONGER_HEADER ? had != FROM_VALUE
                      : is_array                     ? had == FROM_HEADER && json_is_array(inner)
                                                     : had == FROM_LONGER_HEADER;
    if (!is_allowed)
        return scanner_fail(&parser->scanner, "a key or a table is defined twice");
    *table = inner;
    return origin == FROM_LONGER_HEADER ? 0 : set_origin(parser, inner, origin);
}

static int read_header(struct parser *parser, struct scope *scope)
{
    struct scanner *scanner = &parser->scanner;
    struct toml_item item = {.kind = TOML_HEADER, .start = scanner->at++};
    bool is_array = scanner_take(scanner, "[");
    OWNED_JSON *keys = json_array();
    OWNED_JSON *path = json_array();
    if (read_keys(scanner, keys) < 0)
        return -1;
    if (!scanner_take(scanner, is_array ? "]]" : "]"))
        return scanner_fail(scanner, "expected ] after a table's name");

    json_t *table = parser->toml->root;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        json_t *key = json_array_get(keys, i);
        bool is_last = i + 1 == json_array_size(keys);
        if (enter(parser, &table, key, is_last ? FROM_HEADER : FROM_LONGER_HEADER,
                  is_last && is_array) < 0)
            return -1;
        if (json_array_append(path, key) < 0 ||
            (is_last && is_array && json_array_append_new(table, json_object()) < 0) ||
            (json_is_array(table) && json_array_append(path, json_null()) < 0))
            return err_no_memory(scanner->err);
        if (json_is_array(table))
            table = json_array_get(table, json_array_size(table) - 1);
    }
    if (finish_line(scanner) < 0)
        return -1;
    item.path = path;
    item.end = scanner->at;
    *scope = (struct scope){table, path}; /* the item keeps the path alive */
    return add_item(parser, item);
}

/* --- Values and pairs ------------------------------------------------------------------------ */

static int read_pair(struct parser *parser, const struct scope *scope, struct toml_item *item);
static int read_value(struct parser *parser, json_t *path, json_t **out_value);

static int read_inline_table(struct parser *parser, const struct scope *scope)
{
    struct scanner *scanner = &parser->scanner;
    size_t comma = 0;
    for (skip_blanks(scanner); !scanner_take(scanner, "}"); skip_blanks(scanner)) {
        struct toml_item item = {.kind = TOML_INNER_PAIR, .comma_before = comma};
        if (read_pair(parser, scope, &item) < 0)
            return -1;
        comma = item.comma_after;
    }
    return 0;
}

static int read_array(struct parser *parser, json_t *path, json_t *array)
{
    struct scanner *scanner = &parser->scanner;
    OWNED_JSON *inner_path = json_copy(path);
    if (json_array_append(inner_path, json_null()) < 0)
        return err_no_memory(scanner->err);
    for (skip_blanks(scanner); !scanner_take(scanner, "]"); skip_blanks(scanner)) {
        json_t *element = NULL;
        if (read_value(parser, inner_path, &element) < 0)
            return -1;
        if (json_array_append_new(array, element) < 0)
            return err_no_memory(scanner->err);
        skip_blanks(scanner);
        if (!scanner_take(scanner, ",") && !scanner_sees(scanner, "]"))
            return scanner_fail(scanner, "expected , or ]");
    }
    return 0;
}

static int read_word(struct scanner *scanner, json_t **out_value)
{
    if (scanner_read_word(scanner, WORD_BYTES, WORD_PATTERN, out_value) < 0)
        return -1;
    size_t end = lines_back_over(scanner->text, scanner->at, " ");
    json_string_setn(*out_value, json_string_value(*out_value),
                     json_string_length(*out_value) - (scanner->at - end));
    scanner->at = end;
    return 0;
}

static int read_value(struct parser *parser, json_t *path, json_t **out_value)
{
    struct scanner *scanner = &parser->scanner;
    int first = scanner_peek(scanner);
    if (first == '"' || first == '\'')
        return read_string(scanner, true, out_value);
    if (first != '{' && first != '[')
        return read_word(scanner, out_value);
    if (json_array_size(path) >= JSON_DEPTH_MAX)
        return scanner_fail(scanner, "values are nested too deeply");

    scanner->at++;
    OWNED_JSON *value = first == '{' ? json_object() : json_array();
    if ((first == '{' ? read_inline_table(parser, &(struct scope){value, path})
                      : read_array(parser, path, value)) < 0)
        return -1;
    *out_value = TAKE(value);
    return 0;
}

/* `item` comes with its kind. */
static int read_pair(struct parser *parser, const struct scope *scope, struct toml_item *item)
{
    struct scanner *scanner = &parser->scanner;
    OWNED_JSON *path = json_copy(scope->path);
    item->start = scanner->at;
    item->base_count = json_array_size(scope->path);
    if (read_keys(scanner, path) < 0)
        return -1;
    if (!scanner_take(scanner, "="))
        return scanner_fail(scanner, "expected = after a key");

    json_t *table = scope->table;
    size_t last = json_array_size(path) - 1;
    for (size_t i = item->base_count; i < last; i++)
        if (enter(parser, &table, json_array_get(path, i), FROM_DOTS, false) < 0)
            return -1;
    if (member_of(table, json_array_get(path, last)))
        return scanner_fail(scanner, "a key or a table is defined twice");

    json_t *value = NULL;
    scanner_take_any(scanner, " \t");
    item->value_start = scanner->at;
    if (read_value(parser, path, &value) < 0 ||
        add_member(parser, table, json_array_get(path, last), value) < 0)
        return -1;
    item->value_end = scanner->at;

    if (item->kind == TOML_INNER_PAIR) {
        skip_blanks(scanner);
        item->comma_after = scanner_sees(scanner, ",") ? scanner->at++ : 0;
        if (!item->comma_after && !scanner_sees(scanner, "}"))
            return scanner_fail(scanner, "expected , or }");
    } else if (finish_line(scanner) < 0) {
        return -1;
    }
    item->path = path;
    item->end = scanner->at;
    return add_item(parser, *item);
}

int toml_parse(struct toml *toml, struct span text, struct err *err)
{
    OWNED_JSON *origins = json_object();
    OWNED_JSON *top = json_array();
    toml->root = json_object();
    if (!origins || !top || !toml->root)
        return err_no_memory(err);

    struct parser parser = {scanner_of(text, err), toml, 0, origins};
    struct scanner *scanner = &parser.scanner;
    struct scope scope = {toml->root, top};
    for (skip_blanks(scanner); scanner_peek(scanner) != SCANNER_END; skip_blanks(scanner))
        if ((scanner_sees(scanner, "[")
                 ? read_header(&parser, &scope)
                 : read_pair(&parser, &scope, &(struct toml_item){.kind = TOML_PAIR})) < 0)
            return -1;
    return 0;
}
