#include "tests/fuzz/support/shapes.h"

#include "tests/fuzz/fuzz.h"

#define EDITS_MAX 16
#define ITEMS_MAX 4
/* One choice in so many ignores the schema. */
#define STRAY_SHARE 64

static const json_int_t integers[] = {
    0, 1, 2, -1, 255, 65536, INT32_MAX, UINT32_MAX, (json_int_t)1 << 53, INT64_MAX, INT64_MIN,
};

/* What the patterns of schemas/ want, and the checks behind them. */
static const char *const strings[] = {
    "web",
    "",
    "/usr/bin",
    "../a",
    "A_NAME",
    "standard",
    "example.invalid",
    "*.example.invalid:443",
    "127.0.0.1:80",
    "[::1]:0",
    "10.0.0.0/8",
    "https://example.invalid/a.git",
    "http://localhost:8",
    "s3://bucket/folder",
    "debian:12",
    "user:root",
    "2030-01-31T12:00:00.5+01:00",
    "pdk_7hq3m9xk2c5v8b1n4z6w0rtyadfgjlps",
    "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef",
};

static size_t choose(struct wire *input, size_t count)
{
    size_t choice = wire_get_u8(input);
    if (count > UINT8_MAX)
        choice = choice << 8 | wire_get_u8(input);
    return choice % count;
}

struct span shape_bytes(struct wire *input)
{
    size_t length = wire_get_u8(input);
    return wire_take(input, MIN(length, input->rest.length));
}

/* A part of `text` gives way to bytes of the input, which may come many times. */
static json_t *splice_string(struct span text, struct wire *input)
{
    OWNED_BUF spliced = {0};
    size_t at = choose(input, text.length + 1);
    size_t cut = choose(input, text.length - at + 1);
    size_t repeats = choose(input, 8) == 7 ? 300 : 1;
    struct span piece = shape_bytes(input);
    buf_append_span(&spliced, span_slice(text, 0, at));
    while (repeats-- > 0)
        buf_append_span(&spliced, piece);
    buf_append_span(&spliced, span_slice(text, at + cut, SIZE_MAX));
    /* As JSON from outside may, it keeps its NULs. */
    return json_stringn(buf_string(&spliced), spliced.length)
               ?: json_from_bytes(buf_span(&spliced));
}

static json_t *any_string(struct wire *input)
{
    size_t choice = choose(input, 2 * ARRAY_LENGTH(strings));
    const char *known = strings[choice % ARRAY_LENGTH(strings)];
    return choice < ARRAY_LENGTH(strings) ? json_string(known)
                                          : splice_string(span_of_string(known), input);
}

static json_t *any_value(struct wire *input)
{
    static const char *const literals[] = {"null", "true", "false",  "[]",   "{}",
                                           "[{}]", "0.5",  "-1e300", "1e300"};
    struct err ignored;
    json_t *value = NULL;
    switch (choose(input, 4)) {
    case 0:
        return json_integer(integers[choose(input, ARRAY_LENGTH(integers))]);
    case 1:
        return any_string(input);
    case 2:
        json_parse(span_of_string(literals[choose(input, ARRAY_LENGTH(literals))]), &value,
                   &ignored);
        return value;
    default:
        return json_parse(shape_bytes(input), &value, &ignored) == 0 ? value : json_null();
    }
}

/* A member of an object, or without a key an item of an array. */
struct place {
    json_t *parent;
    const char *key;
    size_t index;
    json_t *value;
};

static void list_places(json_t *parent, struct buf *out)
{
    struct place place = {.parent = parent};
    json_array_foreach(parent, place.index, place.value) {
        buf_append(out, &place, sizeof(place));
        list_places(place.value, out);
    }
    json_object_foreach(parent, place.key, place.value) {
        buf_append(out, &place, sizeof(place));
        list_places(place.value, out);
    }
}

/* Takes `value`. NULL empties the place. */
static void replace(const struct place *place, json_t *value)
{
    if (place->key && value)
        json_object_set_new(place->parent, place->key, value);
    else if (place->key)
        json_object_del(place->parent, place->key);
    else if (value)
        json_array_set_new(place->parent, place->index, value);
    else
        json_array_remove(place->parent, place->index);
}

static void edit(json_t *document, struct wire *input)
{
    OWNED_BUF listed = {0};
    list_places(document, &listed);
    const struct place *places = (const struct place *)listed.data;
    size_t count = listed.length / sizeof(*places);
    if (count == 0)
        return;

    const struct place *place = &places[choose(input, count)];
    size_t how = choose(input, 6);
    json_t *other = how == 1 ? places[choose(input, count)].value : NULL;
    if (how == 0)
        replace(place, NULL);
    else if (json_object_size(other) + json_array_size(other) == 0 && other)
        replace(place, json_copy(other));
    else if (how == 2 && json_is_string(place->value))
        replace(place, splice_string(span_slice(json_span(place->value), 0, KIB), input));
    else if (how == 3 && !place->key)
        json_array_append_new(place->parent, json_deep_copy(place->value));
    else
        replace(place, any_value(input));
}

json_t *shape_like(const char *good, struct wire *input)
{
    OWNED char *text = strdup(good);
    FUZZ_REQUIRE(text);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *document = json_loads(text, 0, NULL);
    FUZZ_REQUIRE(document);
    for (size_t edits = choose(input, EDITS_MAX); edits > 0 && input->rest.length > 0; edits--)
        edit(document, input);
    return document;
}

static json_t *object_for(const json_t *schema, struct wire *input)
{
    json_t *object = json_object();
    json_t *properties = json_object_get(schema, "properties");
    const json_t *others = json_object_get(schema, "additionalProperties");
    OWNED_JSON *keys = json_keys(properties);
    OWNED_JSON *chosen = json_copy(json_object_get(schema, "required")) ?: json_array();
    for (size_t count = choose(input, (size_t)2 * ITEMS_MAX); count > 0; count--) {
        size_t known = json_array_size(keys);
        size_t choice = choose(input, known + (others || known == 0));
        json_array_append_new(chosen, choice < known ? json_copy(json_array_get(keys, choice))
                                                     : any_string(input));
    }
    for (size_t i = 0; i < json_array_size(chosen); i++) {
        const char *key = json_string_value(json_array_get(chosen, i));
        json_object_set_new(object, key,
                            shape_for(json_object_get(properties, key) ?: others, input));
    }
    return object;
}

static json_t *number_for(const json_t *schema, struct wire *input)
{
    static const char *const keys[] = {"default", "minimum", "maximum"};
    size_t choice = choose(input, 2 * ARRAY_LENGTH(keys));
    json_t *bound = choice < ARRAY_LENGTH(keys) ? json_object_get(schema, keys[choice]) : NULL;
    return bound ? json_copy(bound) : json_integer(integers[choose(input, ARRAY_LENGTH(integers))]);
}

json_t *shape_for(const json_t *schema, struct wire *input)
{
    const json_t *types = json_object_get(schema, "type");
    const json_t *values = json_object_get(schema, "enum");
    if (choose(input, STRAY_SHARE) == STRAY_SHARE - 1 || (!types && !values))
        return any_value(input);
    if (values)
        return json_copy(json_array_get(values, choose(input, json_array_size(values))));

    const char *type = json_string_value(
        json_is_array(types) ? json_array_get(types, choose(input, json_array_size(types)))
                             : types);
    if (strcmp(type, "object") == 0)
        return object_for(schema, input);
    if (strcmp(type, "string") == 0)
        return any_string(input);
    if (strcmp(type, "boolean") == 0)
        return json_boolean(choose(input, 2));
    if (strcmp(type, "array") != 0)
        return number_for(schema, input);

    json_t *array = json_array();
    for (size_t count = choose(input, ITEMS_MAX); count > 0; count--)
        json_array_append_new(array, shape_for(json_object_get(schema, "items"), input));
    return array;
}
