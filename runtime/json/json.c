#include "runtime/json/json.h"

#include <ctype.h>
#include <float.h>

#include "runtime/base/text.h"
#include "runtime/json/scan.h"

#define ESCAPE_LENGTH 6 /* \uXXXX */

void *json_allocate(size_t size)
{
    void *memory = malloc(size);
    if (!memory)
        out_of_memory();
    return memory;
}

__attribute__((constructor)) static void set_allocator(void)
{
    json_set_alloc_funcs(json_allocate, free);
}

static bool is_high_surrogate(long unit)
{
    return unit >= 0xD800 && unit <= 0xDBFF;
}

static bool is_low_surrogate(long unit)
{
    return unit >= 0xDC00 && unit <= 0xDFFF;
}

/* The value of the \uXXXX at `at`, or -1. */
static long escape_at(struct span text, size_t at)
{
    struct span escape = span_slice(text, at, ESCAPE_LENGTH);
    if (escape.length < ESCAPE_LENGTH || !span_starts_with(escape, "\\u"))
        return -1;

    char digits[5] = "";
    for (size_t i = 0; i < 4; i++) {
        if (!isxdigit(escape.data[2 + i]))
            return -1;
        digits[i] = (char)escape.data[2 + i];
    }
    return strtol(digits, NULL, 16);
}

/*
 * JavaScript makes half a pair by cutting a string, and jansson refuses the whole text for it.
 * Leaves `out` empty if there is none.
 */
static void mend_surrogates(struct span text, struct buf *out)
{
    for (size_t at = 0; at < text.length; at++) {
        if (text.data[at] != '\\')
            continue;

        long unit = escape_at(text, at);
        if (is_high_surrogate(unit) && is_low_surrogate(escape_at(text, at + ESCAPE_LENGTH))) {
            at += ESCAPE_LENGTH;
        } else if (is_high_surrogate(unit) || is_low_surrogate(unit)) {
            if (out->length == 0)
                buf_append_span(out, text);
            for (size_t i = 0; i < 4 && !out->failed; i++)
                out->data[at + 2 + i] = (uint8_t) "FFFD"[i];
        }
        at++;
    }
}

/* How many bytes at the start of `text` could be a number's. */
static size_t number_length(struct span text)
{
    size_t length = 0;
    while (length < text.length && text.data[length] &&
           strchr("0123456789+-.eE", text.data[length]))
        length++;
    return length;
}

static bool is_huge_integer(struct span number)
{
    bool is_negative = span_starts_with(number, "-");
    struct span digits = span_slice(number, is_negative, SIZE_MAX);
    for (size_t i = 0; i < digits.length; i++)
        if (!isdigit(digits.data[i]))
            return false;

    const char *most = is_negative ? "9223372036854775808" : "9223372036854775807";
    return digits.length > strlen(most) ||
           (digits.length == strlen(most) && memcmp(digits.data, most, digits.length) > 0);
}

/*
 * jansson also refuses the whole text for an integer of over 63 bits, such as a hash. With a
 * fraction, it is read as JavaScript would. Leaves `out` empty if there is none.
 */
static void mend_integers(struct span text, struct buf *out)
{
    struct json_scan scan = {0};
    size_t copied = 0;
    for (size_t at = 0, length; at < text.length; at += length) {
        struct span rest = span_slice(text, at, SIZE_MAX);
        length = scan.in_string ? 0 : number_length(rest);
        if (is_huge_integer(span_slice(rest, 0, length))) {
            buf_append_span(out, span_slice(text, copied, at + length - copied));
            buf_append_string(out, ".0");
            copied = at + length;
        }
        length = MAX(length, 1);
        json_scan_feed(&scan, span_slice(rest, 0, length));
    }
    if (copied > 0)
        buf_append_span(out, span_slice(text, copied, SIZE_MAX));
}

/* What other languages allow and JSON doesn't. `end` is just past where the parser gave up. */
static const char *guess_cause(struct span text, size_t end)
{
    if (end == 0 || end > text.length)
        return "";
    uint8_t last = text.data[--end];
    while (end > 0 && isspace(text.data[end - 1]))
        end--;

    if ((last == '}' || last == ']') && end > 0 && text.data[end - 1] == ',')
        return " (remove the comma before it)";
    if (last == '/' || last == '#')
        return " (JSON has no comments)";
    return last == '\'' ? " (JSON has only double quotes)" : "";
}

static int parse(struct span text, size_t flags, json_t **out_value, struct err *err)
{
    struct json_scan scan = {0};
    json_scan_feed(&scan, text);
    if (scan.deepest > JSON_DEPTH_MAX)
        return err_set(err, ERR_LIMIT, "it is nested more than %d deep", JSON_DEPTH_MAX);
    if (scan.values > JSON_VALUES_MAX)
        return err_set(err, ERR_LIMIT, "it holds more than %d values", JSON_VALUES_MAX);

    json_error_t error;
    flags |= JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *value = json_loadb((const char *)text.data, text.length, flags, &error);
    OWNED_BUF with_pairs = {0};
    OWNED_BUF with_reals = {0};
    if (!value) {
        mend_surrogates(text, &with_pairs);
        text = with_pairs.length > 0 ? buf_span(&with_pairs) : text;
        mend_integers(text, &with_reals);
        text = with_reals.length > 0 ? buf_span(&with_reals) : text;
        if (with_pairs.failed || with_reals.failed)
            return err_no_memory(err);
        if (with_pairs.length > 0 || with_reals.length > 0)
            value = json_loadb((const char *)text.data, text.length, flags, &error);
    }
    if (!value)
        return err_set(err, ERR_INVALID_ARGUMENT, "line %d: %s%s", MAX(error.line, 1), error.text,
                       guess_cause(text, (size_t)error.position));

    *out_value = value;
    return 0;
}

int json_parse(struct span text, json_t **out_value, struct err *err)
{
    return parse(text_skip_bom(text), 0, out_value, err);
}

static uint32_t utf16_unit(struct span text, size_t at, bool big_endian)
{
    return (uint32_t)text.data[at + !big_endian] << 8 | text.data[at + big_endian];
}

static void append_from_utf16(struct buf *out, struct span text, bool big_endian)
{
    for (size_t at = 0; at + 1 < text.length; at += 2) {
        uint32_t unit = utf16_unit(text, at, big_endian);
        uint32_t next = at + 3 < text.length ? utf16_unit(text, at + 2, big_endian) : 0;
        if (is_high_surrogate(unit) && is_low_surrogate(next)) {
            unit = 0x10000 + ((unit - 0xD800) << 10) + (next - 0xDC00);
            at += 2;
        }
        text_encode_utf8(out, unit);
    }
}

int json_parse_file(struct span text, struct buf *out_utf8, json_t **out_value, struct err *err)
{
    bool big_endian = span_starts_with(text, "\xFE\xFF");
    if (big_endian || span_starts_with(text, "\xFF\xFE"))
        append_from_utf16(out_utf8, span_slice(text, 2, SIZE_MAX), big_endian);
    else
        buf_append_span(out_utf8, text_skip_bom(text));

    if (strspn(buf_string(out_utf8), " \t\r\n") == out_utf8->length)
        buf_append_string(out_utf8, "{}");
    if (out_utf8->failed)
        return err_no_memory(err);
    return parse(buf_span(out_utf8), JSON_REJECT_DUPLICATES, out_value, err);
}

static int append_piece(const char *piece, size_t length, void *out)
{
    buf_append(out, piece, length);
    return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than printing it
static bool survives(const json_t *value, int digits)
{
    if (json_is_real(value)) {
        char text[32];
        snprintf(text, sizeof(text), "%.*g", digits, json_real_value(value));
        return strtod(text, NULL) == json_real_value(value);
    }

    for (size_t i = 0; i < json_array_size(value); i++)
        if (!survives(json_array_get(value, i), digits))
            return false;
    json_t *object = (json_t *)value;
    for (void *item = json_object_iter(object); item; item = json_object_iter_next(object, item))
        if (!survives(json_object_iter_value(item), digits))
            return false;
    return true;
}

size_t json_exact_precision(const json_t *value)
{
    int digits = DBL_DIG;
    while (digits < DBL_DECIMAL_DIG && !survives(value, digits))
        digits++;
    return JSON_REAL_PRECISION(digits);
}

void json_append(struct buf *out, const json_t *value)
{
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | json_exact_precision(value);
    if (json_dump_callback(value, append_piece, out, flags) < 0)
        out->failed = true;
}

json_t *json_from_bytes(struct span bytes)
{
    OWNED_BUF text = {0};
    text_append_valid(&text, bytes);
    return json_stringn_nocheck(buf_string(&text), text.length);
}

ssize_t json_find_element(const json_t *array, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(value, json_array_get(array, i)))
            return (ssize_t)i;
    return -1;
}

json_t *json_from_request_id(const struct request_id *id)
{
    OWNED_BUF text = {0};
    text_encode_base64(&text, span_of(id, sizeof(*id)));
    return json_string(buf_string(&text));
}

int json_get_request_id(const json_t *object, const char *key, struct request_id *out)
{
    OWNED_BUF bytes = {0};
    if (text_decode_base64(&bytes, json_get_span(object, key)) < 0 ||
        buf_span(&bytes).length != sizeof(*out))
        return -1;
    memcpy(out, buf_string(&bytes), sizeof(*out));
    return 0;
}

json_t *json_keys(const json_t *object)
{
    OWNED_JSON *keys = json_array();
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        if (json_array_append_new(keys, json_string(key)) < 0)
            return NULL;
    }
    return TAKE(keys);
}

json_t *json_from_err(const struct err *err)
{
    json_t *retry = err->retry_after_seconds ? json_integer(err->retry_after_seconds) : NULL;
    return json_pack("{s:s, s:o, s:o*}", "code", err_code_name(err->code), "message",
                     json_from_bytes(span_of_string(err->message)), "retry_after_seconds", retry);
}

int json_to_err(const json_t *error, const char *text, struct err *err)
{
    int64_t seconds = json_get_integer(error, "retry_after_seconds");
    return err_set_retry(err, err_code_from_name(json_get_string(error, "code")),
                         seconds > 0 ? (unsigned)MIN(seconds, INT32_MAX) : 0, "%s",
                         json_get_string(error, "message") ?: text);
}
