/* JSON from outside, on top of jansson: bounded parsing, and strings that are always valid. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"
#include "runtime/base/id.h"

#define JSON_DEPTH_MAX 64
/* A parsed value takes up to a hundred times the room of its text, so the count has a cap too. */
#define JSON_VALUES_MAX 200000

/*
 * What jansson allocates with, in every program: it never fails, but ends by out_of_memory(). After
 * a failure, jansson's parser would go on without a byte of a string, and "o*" without a member.
 */
void *json_allocate(size_t size);

static inline void json_release(json_t **value)
{
    json_decref(*value);
}
#define OWNED_JSON CLEANUP(json_release) json_t

/*
 * Parses any JSON value within those caps. A byte order mark is skipped, strings but not keys may
 * hold NULs, half a surrogate pair becomes U+FFFD, and an integer that doesn't fit becomes the
 * nearest real. An error says "line N: ...".
 */
int json_parse(struct span text, json_t **out_value, struct err *err);

/* Parses a file that a person wrote: also UTF-16; an empty one is {}; a repeated key is an error.
 */
int json_parse_file(struct span text, struct buf *out_utf8, json_t **out_value, struct err *err);

/* jansson's flag for the fewest digits that change none of the reals in `value`. */
size_t json_exact_precision(const json_t *value);

/* Appends `value` in its compact form, which has no newline. */
void json_append(struct buf *out, const json_t *value);

/* A string from any bytes, with U+FFFD for NULs and invalid ones. */
json_t *json_from_bytes(struct span bytes);

/* The bytes of a string. Any other value gives an empty span. */
static inline struct span json_span(const json_t *value)
{
    return span_of(json_is_string(value) ? json_string_value(value) : "",
                   json_string_length(value));
}

/* The index of the first element that equals `value`, or -1. */
ssize_t json_find_element(const json_t *array, const json_t *value);

/* A new array of an object's keys. Any other value has none. */
json_t *json_keys(const json_t *object);

/* As stored records have one, in base64. The second fails, leaving `out`, for any other member. */
json_t *json_from_request_id(const struct request_id *id);
int json_get_request_id(const json_t *object, const char *key, struct request_id *out);

/* An error as clients see it. */
json_t *json_from_err(const struct err *err);
/*
 * Always fails, with an error as clients see it: {"code", "message"?, "retry_after_seconds"?}.
 * `text` stands in for a message that it lacks.
 */
int json_to_err(const json_t *error, const char *text, struct err *err);

/* Members of an object. One that is absent or of another type gives NULL, 0, false or empty. */

/* Also NULL for one that holds a NUL, which C would take for a shorter string. */
static inline const char *json_get_string(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    const char *text = json_string_value(value);
    return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static inline struct span json_get_span(const json_t *object, const char *key)
{
    return json_span(json_object_get(object, key));
}

static inline int64_t json_get_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static inline double json_get_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static inline bool json_get_bool(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* Whether it is that string. */
static inline bool json_member_is(const json_t *object, const char *key, const char *text)
{
    return span_equal(json_get_span(object, key), span_of_string(text));
}

static inline bool json_has(const json_t *object, const char *key)
{
    return json_object_get(object, key) != NULL;
}
