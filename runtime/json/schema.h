/*
 * Checks values against the files in schemas/, which keep to this part of JSON Schema: type, enum,
 * default, minimum, maximum, minLength, maxLength (both in bytes), pattern, items, minItems,
 * maxItems, properties, required, additionalProperties, propertyNames and maxProperties.
 *
 * An object takes unknown keys only if it has additionalProperties. These keywords are ours:
 *
 *     x-binary         the string may hold NULs
 *     x-expected       words for what the type or the pattern wants
 *     x-mistaken-for   other names that people and models give this property
 *     x-elsewhere      unknown keys of this object, and where they belong
 */
#pragma once

#include "runtime/base/embedded.h"
#include "runtime/json/json.h"

/* All of schemas/, by names such as "config.json" and "tools/exec.json". */
extern const struct embedded schema_files[];

/* The parsed file, which lives as long as the program. NULL if there is none. */
json_t *schema_find(const char *name);

enum schema_flag {
    /* Takes values as models send them: "7" or 7.0 for 7, 7 for "7", "true" for true, "" for
     * absent, and objects or arrays inside strings. A null member counts as absent with or without
     * it. */
    SCHEMA_LENIENT = 1 << 0,
    SCHEMA_DEFAULTS = 1 << 1, /* fills in absent members that have a default */
};

/* Where a check failed: the keys that lead there. They point into the schema or the value.
 * With SCHEMA_LENIENT they may outlive what they point to, so ask for the place only without it. */
struct schema_place {
    const char *keys[JSON_DEPTH_MAX];
    size_t count;
};

/* May replace `*value` or its members by their proper types. `out_place` may be NULL. */
int schema_check(const json_t *schema, json_t **value, unsigned flags,
                 struct schema_place *out_place, struct err *err);

/* Parses and checks a file that a person wrote. An error names the file, the line and the key. */
int schema_load_file(const json_t *schema, struct span text, const char *file_name,
                     json_t **out_value, struct err *err);
