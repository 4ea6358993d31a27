#include "runtime/trace/redact.h"

#include <ctype.h>

#include "runtime/base/text.h"
#include "runtime/base/wire.h"
#include "runtime/config/token.h"

/* Fewer digits after a prefix are someone's variable, and no use to a guesser. */
#define TOKEN_DIGITS_MIN 16
#define JWT_CLAIMS_START ".eyJ" /* {" and a letter */
#define JWT_SIGNATURE_MIN 86    /* that of ES256 */
#define BASE64URL_OTHERS "-_"
#define FRAGMENT_MIN 4
/* What stands for the middle of a command's output. */
#define GAP_START "\n[... "
#define GAP_END " bytes left out ...]\n"
/* Short members still get in after a long one has taken the room. */
#define SHORT_BYTES 256
#define OVERDRAFT_BYTES 2048
/* More than the punctuation takes, which bounds the number of values too. */
#define VALUE_BYTES 32
/* Beyond a cut, a secret that starts before it has ended by here, in any form. */
#define LOOKAHEAD_BYTES (32 * KIB)
#define CUTS_MAX 16
#define PATH_BYTES_MAX 200

struct walk {
    const struct mask *mask;
    int64_t room;
    struct buf path;
    json_t *cuts;
    bool has_masked;
    bool is_excerpt;
};

/* How many bytes at the start are letters, digits or among `others`. */
static size_t word_length(struct span text, const char *others)
{
    size_t length = 0;
    while (length < text.length &&
           (isalnum(text.data[length]) || (text.data[length] && strchr(others, text.data[length]))))
        length++;
    return length;
}

/* How many bytes at the start are as those after the prefix of a token that Paddock made. */
static size_t digits_length(struct span text)
{
    size_t start =
        span_starts_with(text, TOKEN_ONE_RUNNER_MARK) ? strlen(TOKEN_ONE_RUNNER_MARK) : 0;
    size_t end = start;
    while (end < text.length && isxdigit(text.data[end]))
        end++;
    return end - start >= TOKEN_DIGITS_MIN ? end : 0;
}

static bool hide_after(const char *prefix, uint8_t *data, size_t length)
{
    bool has_found = false;
    const uint8_t *end = data + length;
    for (uint8_t *at = data; (at = memmem(at, (size_t)(end - at), prefix, strlen(prefix)));) {
        at += strlen(prefix);
        struct span rest = span_of(at, (size_t)(end - at));
        /* One of a `tokens_file` may have any letters. */
        size_t word = word_length(span_slice(rest, 0, TOKEN_BYTES_MAX), "_");
        size_t hidden = MAX(digits_length(rest), word >= TOKEN_RANDOM_MIN ? word : 0);
        memset(at, MASK_BYTE, hidden);
        has_found |= hidden > 0;
    }
    return has_found;
}

/* Hides a part of a JWT, and the next one if there is one. */
static void hide_parts(uint8_t *data, size_t length)
{
    size_t first = word_length(span_of(data, length), BASE64URL_OTHERS);
    memset(data, MASK_BYTE, first);
    if (first < length && data[first++] == '.')
        memset(data + first, MASK_BYTE,
               word_length(span_of(data + first, length - first), BASE64URL_OTHERS));
}

/* For a text that may have been cut inside a JWT's claims. */
static bool hide_end_of_jwt(uint8_t *data, size_t length)
{
    struct span text = span_of(data, length);
    struct span rest = span_slice(text, word_length(text, BASE64URL_OTHERS), SIZE_MAX);
    if (!span_starts_with(rest, ".") ||
        word_length(span_slice(rest, 1, SIZE_MAX), BASE64URL_OTHERS) < JWT_SIGNATURE_MIN)
        return false;
    hide_parts(data, length);
    return true;
}

/* Whoever issued it, since one that was cut can't be asked. */
static bool hide_jwts(uint8_t *data, size_t length)
{
    bool has_found = false;
    const uint8_t *end = data + length;
    for (uint8_t *at = data;
         (at = memmem(at, (size_t)(end - at), JWT_CLAIMS_START, strlen(JWT_CLAIMS_START)));) {
        size_t left = (size_t)(end - ++at);
        if (word_length(span_of(at, left), BASE64URL_OTHERS) >= TOKEN_DIGITS_MIN) {
            hide_parts(at, left);
            has_found = true;
        }
    }
    return hide_end_of_jwt(data, length) || has_found;
}

bool redact_tokens(uint8_t *data, size_t length)
{
    if (length == 0)
        return false;
    bool has_token = hide_jwts(data, length);
    has_token |= hide_after(TOKEN_PREFIX, data, length);
    return hide_after(TOKEN_LINK_PREFIX, data, length) || has_token;
}

void redact_learn(struct mask *mask, struct span value)
{
    mask_add(mask, value);
    mask_add_base64(mask, value);
}

/* How much at the start of `text` may be the end of a secret or of a token. */
static size_t fragment_at_start(const struct mask *mask, struct span text)
{
    size_t start = 0;
    while (start < MIN(text.length, strlen(TOKEN_PREFIX)) && text.data[start] != '_')
        start++;
    start = span_starts_with(span_slice(text, start, 1), "_") ? start + 1 : 0;
    size_t end = start + digits_length(span_slice(text, start, SIZE_MAX));
    size_t longest = end > start && end < REDACT_TOKEN_BYTES ? end : 0;

    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span value; (value = wire_get_bytes(&values)).length > 0;)
        for (size_t n = MIN(value.length, text.length); n > longest && n >= FRAGMENT_MIN; n--)
            if (memcmp(text.data, value.data + value.length - n, n) == 0)
                longest = n;
    return longest;
}

static size_t fragment_at_end(const struct mask *mask, struct span text)
{
    size_t longest = 0;
    struct wire values = wire_of(buf_span(&mask->values));
    for (struct span value; (value = wire_get_bytes(&values)).length > 0;)
        for (size_t n = MIN(value.length, text.length); n > longest && n >= FRAGMENT_MIN; n--)
            if (memcmp(text.data + text.length - n, value.data, n) == 0)
                longest = n;
    return longest;
}

static bool hide_edges(const struct mask *mask, uint8_t *data, size_t length)
{
    size_t first = fragment_at_start(mask, span_of(data, length));
    size_t last = fragment_at_end(mask, span_of(data, length));
    bool has_jwt = hide_jwts(data, length);
    memset(data, MASK_BYTE, first);
    memset(data + length - last, MASK_BYTE, last);
    return has_jwt || first + last > 0;
}

static bool hide_fragments(const struct mask *mask, uint8_t *data, size_t length)
{
    const uint8_t *end = data + length;
    const uint8_t *gap = memmem(data, length, GAP_START, strlen(GAP_START));
    uint8_t *tail = gap ? memmem(gap, (size_t)(end - gap), GAP_END, strlen(GAP_END)) : NULL;
    if (!tail)
        return hide_edges(mask, data, length);
    tail += strlen(GAP_END);
    bool has_found = hide_edges(mask, data, (size_t)(gap - data));
    return hide_edges(mask, tail, (size_t)(end - tail)) || has_found;
}

static void note_cut(struct walk *walk, size_t length)
{
    walk->cuts = walk->cuts ?: json_object();
    OWNED_JSON *path = json_from_bytes(span_slice(buf_span(&walk->path), 0, PATH_BYTES_MAX));
    const char *key = json_string_value(path);
    if (!walk->cuts || !key)
        walk->path.failed = true;
    else if (!json_has(walk->cuts, key) && json_object_size(walk->cuts) < CUTS_MAX)
        json_object_set_new(walk->cuts, key, json_integer((json_int_t)length));
}

static size_t encoded_size(uint8_t byte)
{
    if (byte == '"' || byte == '\\' || byte == '\n' || byte == '\t' || byte == '\r')
        return 2;
    return byte < ' ' ? strlen("\\u0000") : 1;
}

/* Hiding comes first, since a cut could leave most of a value that no longer matches. */
static json_t *copy_text(struct walk *walk, struct span text)
{
    size_t room = (size_t)MAX(walk->room, SHORT_BYTES);
    OWNED_BUF copy = {0};
    buf_append_span(&copy, span_slice(text, 0, room + LOOKAHEAD_BYTES));
    if (copy.failed)
        return NULL;
    bool has_secret =
        walk->mask->values.length > 0 && mask_apply(walk->mask, copy.data, copy.length);
    if (walk->is_excerpt && copy.length > 0)
        has_secret |= hide_fragments(walk->mask, copy.data, copy.length);
    walk->has_masked |= redact_tokens(copy.data, copy.length) || has_secret;

    size_t length = 0;
    size_t encoded = 0;
    for (; length < copy.length && encoded < room; length++)
        encoded += encoded_size(copy.data[length]);
    walk->room -= (int64_t)encoded;

    struct span kept = span_slice(buf_span(&copy), 0, length);
    if (length < text.length) {
        kept.length -= text_cut_tail(kept);
        note_cut(walk, text.length);
    }
    if (has_secret && !text_is_utf8(kept))
        return json_from_bytes(kept);
    return json_stringn_nocheck((const char *)kept.data, kept.length);
}

static json_t *copy_value(struct walk *walk, json_t *value);

static int copy_member(struct walk *walk, json_t *object, const char *key, json_t *value)
{
    bool is_excerpt = walk->is_excerpt;
    walk->is_excerpt = false;
    OWNED_JSON *shown = copy_text(walk, span_of_string(key));
    walk->is_excerpt = is_excerpt;
    if (!shown)
        return -1;
    size_t length = walk->path.length;
    buf_append_string(&walk->path, length > 0 ? "." : "");
    buf_append_string(&walk->path, json_string_value(shown));
    int result =
        json_object_set_new_nocheck(object, json_string_value(shown), copy_value(walk, value));
    buf_truncate(&walk->path, length);
    return result;
}

static bool is_spent(struct walk *walk, size_t whole_count)
{
    if (walk->room > -OVERDRAFT_BYTES)
        return false;
    note_cut(walk, whole_count);
    return true;
}

static json_t *copy_value(struct walk *walk, json_t *value)
{
    walk->room -= VALUE_BYTES;
    if (json_is_string(value))
        return copy_text(walk, json_span(value));
    if (!json_is_object(value) && !json_is_array(value))
        return json_incref(value);

    OWNED_JSON *copy = json_is_object(value) ? json_object() : json_array();
    const char *key;
    size_t index;
    json_t *member;
    json_object_foreach(value, key, member) {
        if (is_spent(walk, json_object_size(value)))
            break;
        if (copy_member(walk, copy, key, member) < 0)
            return NULL;
    }
    json_array_foreach(value, index, member) {
        if (is_spent(walk, json_array_size(value)))
            break;
        if (json_array_append_new(copy, copy_value(walk, member)) < 0)
            return NULL;
    }
    return TAKE(copy);
}

json_t *redact_members(json_t *members, const struct redaction *redaction)
{
    json_t *earlier_cuts = json_object_get(members, "cut");
    struct walk walk = {.mask = redaction->mask, .cuts = json_copy(earlier_cuts)};
    OWNED_JSON *copy = json_object();
    bool has_failed = !members || !copy || redaction->mask->values.failed;
    const char *key;
    json_t *value;
    json_object_foreach(members, key, value) {
        bool is_large = redaction->large && strcmp(key, redaction->large) == 0;
        walk.room = (int64_t)(is_large ? redaction->large_bytes : redaction->member_bytes);
        walk.is_excerpt = redaction->excerpts && strcmp(key, redaction->excerpts) == 0;
        if (value != earlier_cuts)
            has_failed |= copy_member(&walk, copy, key, value) < 0;
    }

    has_failed |= walk.path.failed;
    buf_free(&walk.path);
    if (walk.cuts)
        has_failed |= json_object_set_new(copy, "cut", walk.cuts) < 0;
    if (walk.has_masked)
        has_failed |= json_object_set_new(copy, "masked", json_true()) < 0;
    return has_failed ? NULL : TAKE(copy);
}
