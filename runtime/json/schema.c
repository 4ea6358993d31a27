#include "runtime/json/schema.h"

#include <regex.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "runtime/base/text.h"
#include "runtime/json/scan.h"

#define SHOWN_VALUE_MAX 60
#define EXACT_INTEGER_MAX 9007199254740992.0

struct check {
    unsigned flags;
    struct schema_place *place;
    struct err *err;
};

static int check_value(struct check *check, const json_t *schema, json_t **value);

json_t *schema_find(const char *name)
{
    static json_t *parsed;
    if (!parsed)
        parsed = json_object();

    if (!json_has(parsed, name)) {
        struct span text = embedded_find(schema_files, name);
        if (text.data)
            json_object_set_new(parsed, name,
                                json_loadb((const char *)text.data, text.length, 0, NULL));
    }
    return json_object_get(parsed, name);
}

static void append_place(struct buf *out, const struct schema_place *place)
{
    for (size_t i = 0; i < place->count; i++)
        buf_printf(out, "%s%.100s", i > 0 ? "." : "", place->keys[i]);
}

/* Fails with `"limits.cpus" <problem>, not <value>.` `value` may be NULL. */
PRINTF_LIKE(3, 4)
static int refuse(struct check *check, const json_t *value, const char *format, ...)
{
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);

    OWNED_BUF text = {0};
    buf_append_string(&text, check->place->count > 0 ? "\"" : "It");
    append_place(&text, check->place);
    buf_printf(&text, "%s %s", check->place->count > 0 ? "\"" : "", problem);
    if (value) {
        OWNED_BUF shown = {0};
        json_append(&shown, value);
        buf_printf(&text, ", not %.*s%s", SHOWN_VALUE_MAX, buf_string(&shown),
                   shown.length > SHOWN_VALUE_MAX ? "..." : "");
    }
    return err_set(check->err, ERR_INVALID_ARGUMENT, "%s.", buf_string(&text));
}

static bool has_type(const json_t *value, const char *type)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return strcmp(type, "object") == 0;
    case JSON_ARRAY:
        return strcmp(type, "array") == 0;
    case JSON_STRING:
        return strcmp(type, "string") == 0;
    case JSON_INTEGER:
        return strcmp(type, "integer") == 0 || strcmp(type, "number") == 0;
    case JSON_REAL:
        return strcmp(type, "number") == 0;
    case JSON_TRUE:
    case JSON_FALSE:
        return strcmp(type, "boolean") == 0;
    default:
        return false;
    }
}

/* A new reference to what `value` stands for as a `type`, or NULL. */
static json_t *convert(json_t *value, const char *type, bool lenient)
{
    if (has_type(value, type))
        return json_incref(value);

    if (json_is_real(value) && strcmp(type, "integer") == 0) {
        double number = json_real_value(value);
        bool whole = number >= -EXACT_INTEGER_MAX && number <= EXACT_INTEGER_MAX &&
                     number == (double)(json_int_t)number;
        return whole ? json_integer((json_int_t)number) : NULL;
    }
    if (!lenient)
        return NULL;

    if (strcmp(type, "string") == 0 && (json_is_number(value) || json_is_boolean(value))) {
        OWNED_BUF text = {0};
        json_append(&text, value);
        return json_from_bytes(buf_span(&text));
    }
    if (!json_is_string(value))
        return NULL;

    const char *text = json_string_value(value);
    bool is_true = strcasecmp(text, "true") == 0;
    if (strcmp(type, "boolean") == 0)
        return is_true || strcasecmp(text, "false") == 0 ? json_boolean(is_true) : NULL;

    OWNED_JSON *inner = NULL;
    struct err ignored;
    if (json_parse(span_of(text, json_string_length(value)), &inner, &ignored) < 0)
        return NULL;
    return convert(inner, type, false);
}

static const char *type_phrase(const char *type)
{
    static const char *const phrases[][2] = {
        {"object", "an object"},       {"array", "an array"},  {"string", "a string"},
        {"integer", "a whole number"}, {"number", "a number"}, {"boolean", "true or false"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(phrases); i++)
        if (strcmp(type, phrases[i][0]) == 0)
            return phrases[i][1];
    return type;
}

/* Returns whether it matches, or -1. The schemas are built in, so there are only a few patterns. */
static int match(const char *pattern, const char *text)
{
    static struct compiled {
        struct compiled *next;
        regex_t regex;
        char pattern[];
    } * all;

    const struct compiled *known = all;
    while (known && strcmp(known->pattern, pattern) != 0)
        known = known->next;
    if (!known) {
        size_t size = strlen(pattern) + 1;
        OWNED struct compiled *added = malloc(sizeof(*added) + size);
        if (!added || regcomp(&added->regex, pattern, REG_EXTENDED | REG_NOSUB) != 0)
            return -1;
        memcpy(added->pattern, pattern, size);
        added->next = all;
        known = all = TAKE(added);
    }
    return regexec(&known->regex, text, 0, NULL, 0) == 0;
}

static int check_string(struct check *check, const json_t *schema, const json_t *value)
{
    const char *text = json_string_value(value);
    int64_t length = (int64_t)json_string_length(value);
    const char *pattern = json_get_string(schema, "pattern");

    if ((int64_t)strlen(text) != length && !json_get_bool(schema, "x-binary"))
        return refuse(check, NULL, "can't hold a NUL character");
    if (length < json_get_integer(schema, "minLength"))
        return refuse(check, NULL, "%s", length == 0 ? "can't be empty" : "is too short");
    if (json_has(schema, "maxLength") && length > json_get_integer(schema, "maxLength"))
        return refuse(check, NULL, "can be at most %lld bytes long, and has %lld",
                      (long long)json_get_integer(schema, "maxLength"), (long long)length);
    int matches = pattern ? match(pattern, text) : true;
    if (matches < 0)
        return err_no_memory(check->err);
    if (!matches)
        return refuse(check, value, "must be %s", json_get_string(schema, "x-expected") ?: pattern);
    return 0;
}

static int check_number(struct check *check, const json_t *schema, const json_t *value)
{
    double number = json_number_value(value);
    if (json_has(schema, "minimum") && number < json_get_number(schema, "minimum"))
        return refuse(check, value, "must be at least %.15g", json_get_number(schema, "minimum"));
    if (json_has(schema, "maximum") && number > json_get_number(schema, "maximum"))
        return refuse(check, value, "must be at most %.15g", json_get_number(schema, "maximum"));
    return 0;
}

static int check_enum(struct check *check, const json_t *choices, const json_t *value)
{
    OWNED_BUF listed = {0};
    size_t index;
    const json_t *choice;
    json_array_foreach(choices, index, choice) {
        if (json_equal(choice, value))
            return 0;
        buf_append_string(&listed, index == 0                             ? ""
                                   : index + 1 < json_array_size(choices) ? ", "
                                                                          : " or ");
        json_append(&listed, choice);
    }
    return refuse(check, value, "must be %s", buf_string(&listed));
}

static int check_array(struct check *check, const json_t *schema, json_t *array)
{
    int64_t size = (int64_t)json_array_size(array);
    if (size < json_get_integer(schema, "minItems"))
        return refuse(check, NULL, "%s", size == 0 ? "can't be empty" : "has too few items");
    if (json_has(schema, "maxItems") && size > json_get_integer(schema, "maxItems"))
        return refuse(check, NULL, "can have at most %lld items",
                      (long long)json_get_integer(schema, "maxItems"));

    for (size_t i = 0; i < json_array_size(array); i++) {
        OWNED_JSON *item = json_incref(json_array_get(array, i));
        if (check_value(check, json_object_get(schema, "items"), &item) < 0)
            return err_reword(check->err, "Item %zu of %s", i + 1, check->err->message);
        json_array_set(array, i, item);
    }
    return 0;
}

static bool is_mistaken_for(const json_t *property, const char *key)
{
    size_t index;
    const json_t *name;
    json_array_foreach(json_object_get(property, "x-mistaken-for"), index, name) {
        if (strcasecmp(json_string_value(name), key) == 0)
            return true;
    }
    return false;
}

static int refuse_unknown_key(struct check *check, const json_t *schema, const char *key)
{
    const char *elsewhere = json_get_string(json_object_get(schema, "x-elsewhere"), key);
    if (elsewhere)
        return refuse(check, NULL, "%s", elsewhere);

    json_t *properties = json_object_get(schema, "properties");
    struct text_nearest nearest = {.wanted = key};
    OWNED_BUF known = {0};
    const char *meant = NULL;
    const char *name;
    json_t *property;
    json_object_foreach(properties, name, property) {
        text_nearest_offer(&nearest, name);
        meant = is_mistaken_for(property, key) ? name : meant;
        buf_printf(&known, "%s%s", known.length > 0 ? ", " : "", name);
    }
    meant = meant ?: nearest.best;
    if (!meant)
        return refuse(check, NULL, "is unknown. Known: %s", buf_string(&known));

    const char *description = json_get_string(json_object_get(properties, meant), "description");
    return refuse(check, NULL, "is unknown. Did you mean \"%s\"? %s%s%sKnown: %s", meant,
                  description ? "(" : "", description ?: "", description ? ".) " : "",
                  buf_string(&known));
}

static int check_member(struct check *check, const json_t *schema, json_t *object, const char *key)
{
    json_t *properties = json_object_get(schema, "properties");
    const json_t *member_schema =
        json_object_get(properties, key) ?: json_object_get(schema, "additionalProperties");
    if (!member_schema || json_is_false(member_schema))
        return refuse_unknown_key(check, schema, key);

    if (json_has(schema, "propertyNames")) {
        OWNED_JSON *name = json_string(key);
        if (!name)
            return err_no_memory(check->err);
        if (check_string(check, json_object_get(schema, "propertyNames"), name) < 0)
            return err_reword(check->err, "The key %s", check->err->message);
    }

    OWNED_JSON *member = json_incref(json_object_get(object, key));
    if (check_value(check, member_schema, &member) < 0)
        return -1;
    json_object_set(object, key, member);
    return 0;
}

/* Drops members that stand for absent, and fills in defaults. */
static int settle_absent(struct check *check, const json_t *schema, json_t *object)
{
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(object, next, key, member) {
        const json_t *property = json_object_get(json_object_get(schema, "properties"), key);
        bool is_blank = json_is_string(member) && json_string_length(member) == 0 &&
                        (json_has(property, "minLength") || json_has(property, "pattern"));
        if (json_is_null(member) || (is_blank && (check->flags & SCHEMA_LENIENT)))
            json_object_del(object, key);
    }

    json_t *properties =
        check->flags & SCHEMA_DEFAULTS ? json_object_get(schema, "properties") : NULL;
    json_object_foreach(properties, key, member) {
        const json_t *fallback = json_object_get(member, "default");
        if (fallback && !json_has(object, key) &&
            json_object_set_new(object, key, json_deep_copy(fallback)) < 0)
            return err_no_memory(check->err);
    }
    return 0;
}

/* Before the other members, which a later format is bound to differ in. */
static int check_version(struct check *check, const json_t *schema, const json_t *object)
{
    const json_t *rule = json_object_get(json_object_get(schema, "properties"), "version");
    const json_t *known = json_object_get(rule, "enum");
    json_int_t newest = json_integer_value(json_array_get(known, json_array_size(known) - 1)
                                               ?: json_object_get(rule, "maximum"));
    if (newest == 0 || json_get_integer(object, "version") <= newest)
        return 0;
    check->place->keys[check->place->count++] = "version";
    return refuse(check, NULL, "is that of a newer Paddock. This one reads version %lld", newest);
}

static int check_object(struct check *check, const json_t *schema, json_t *object)
{
    struct schema_place *place = check->place;
    if (check_version(check, schema, object) < 0 || settle_absent(check, schema, object) < 0)
        return -1;
    if (json_has(schema, "maxProperties") &&
        (int64_t)json_object_size(object) > json_get_integer(schema, "maxProperties"))
        return refuse(check, NULL, "can have at most %lld keys",
                      (long long)json_get_integer(schema, "maxProperties"));

    /* No schema is as deep as the place's room, and the check goes no deeper than the schema. */
    const char *key;
    json_t *member;
    json_object_foreach(object, key, member) {
        place->keys[place->count++] = key;
        if (check_member(check, schema, object, key) < 0)
            return -1;
        place->count--;
    }

    size_t index;
    json_array_foreach(json_object_get(schema, "required"), index, member) {
        if (!json_has(object, json_string_value(member))) {
            place->keys[place->count++] = json_string_value(member);
            return refuse(check, NULL, "is required");
        }
    }
    return 0;
}

static int check_value(struct check *check, const json_t *schema, json_t **value)
{
    const char *type = json_get_string(schema, "type");
    if (!type)
        return 0;

    json_t *converted = convert(*value, type, check->flags & SCHEMA_LENIENT);
    if (!converted)
        return refuse(check, *value, "must be %s",
                      json_get_string(schema, "x-expected") ?: type_phrase(type));
    json_decref(*value);
    *value = converted;

    if (json_has(schema, "enum"))
        return check_enum(check, json_object_get(schema, "enum"), converted);
    if (json_is_string(converted))
        return check_string(check, schema, converted);
    if (json_is_number(converted))
        return check_number(check, schema, converted);
    if (json_is_array(converted))
        return check_array(check, schema, converted);
    return json_is_object(converted) ? check_object(check, schema, converted) : 0;
}

int schema_check(const json_t *schema, json_t **value, unsigned flags,
                 struct schema_place *out_place, struct err *err)
{
    struct schema_place place;
    struct check check = {.flags = flags, .place = out_place ?: &place, .err = err};
    check.place->count = 0;
    if (!schema)
        return err_no_memory(err);
    return check_value(&check, schema, value);
}

int schema_load_file(const json_t *schema, struct span text, const char *file_name,
                     json_t **out_value, struct err *err)
{
    OWNED_BUF utf8 = {0};
    OWNED_JSON *value = NULL;
    if (json_parse_file(text, &utf8, &value, err) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "%s is not valid JSON: %s", file_name,
                       err->message);

    struct schema_place place;
    if (schema_check(schema, &value, SCHEMA_DEFAULTS, &place, err) < 0)
        return err_wrap(err, "%s, line %u", file_name,
                        json_scan_line_of(buf_span(&utf8), place.keys, place.count));
    *out_value = TAKE(value);
    return 0;
}
