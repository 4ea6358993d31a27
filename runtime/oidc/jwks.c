#include "runtime/oidc/jwks.h"

#include "runtime/base/text.h"

#define RSA_MIN_BYTES (2048 / 8)
#define RSA_MAX_BYTES (8192 / 8)
#define EXPONENT_MAX_BYTES 8
#define NAME_MAX_BYTES 256

static const struct algorithm {
    const char *name;
    const char *curve; /* NULL for RSA */
    size_t coordinate_bytes;
} algorithms[] = {
    {"RS256", NULL, 0},     {"RS384", NULL, 0},     {"RS512", NULL, 0},
    {"PS256", NULL, 0},     {"PS384", NULL, 0},     {"PS512", NULL, 0},
    {"ES256", "P-256", 32}, {"ES384", "P-384", 48}, {"ES512", "P-521", 66},
};

static bool serves(const json_t *key, const struct algorithm *algorithm)
{
    return (!json_has(key, "alg") || json_member_is(key, "alg", algorithm->name)) &&
           json_member_is(key, "kty", algorithm->curve ? "EC" : "RSA") &&
           (!algorithm->curve || json_member_is(key, "crv", algorithm->curve));
}

static const struct algorithm *find_algorithm(const json_t *header)
{
    for (size_t i = 0; i < ARRAY_LENGTH(algorithms); i++)
        if (json_member_is(header, "alg", algorithms[i].name))
            return &algorithms[i];
    return NULL;
}

bool jwks_knows_algorithm(const json_t *header)
{
    return find_algorithm(header) != NULL;
}

bool jwks_key_fits(const json_t *key, const json_t *header)
{
    const struct algorithm *algorithm = find_algorithm(header);
    return algorithm && serves(key, algorithm) &&
           (!json_has(header, "kid") || !json_has(key, "kid") ||
            json_equal(json_object_get(header, "kid"), json_object_get(key, "kid")));
}

/* Returns the first that the key can verify with, or NULL. */
static const struct algorithm *find_use(const json_t *key)
{
    OWNED_JSON *verify = json_string("verify");
    if ((json_has(key, "use") && !json_member_is(key, "use", "sig")) ||
        (json_has(key, "key_ops") &&
         json_find_element(json_object_get(key, "key_ops"), verify) < 0) ||
        (json_has(key, "kid") && !json_get_string(key, "kid")) ||
        json_get_span(key, "kid").length > NAME_MAX_BYTES)
        return NULL;

    for (size_t i = 0; i < ARRAY_LENGTH(algorithms); i++)
        if (serves(key, &algorithms[i]))
            return &algorithms[i];
    return NULL;
}

struct number_form {
    const char *name;
    size_t min_bytes;
    size_t max_bytes;
    bool is_padded; /* with zeros in front, to `max_bytes` */
};

/*
 * cjose takes only base64url, and a coordinate only at its curve's length. Some issuers use the
 * other alphabet, drop zeros in front, or add one as a sign. Returns whether it is usable, or -1.
 */
static int copy_number(const json_t *key, struct number_form form, json_t *part)
{
    OWNED_BUF given = {0};
    if (text_decode_base64(&given, json_get_span(key, form.name)) < 0)
        return false;
    struct span number = buf_span(&given);
    while (number.length > 1 && number.data[0] == 0)
        number = span_slice(number, 1, SIZE_MAX);
    if (number.length < form.min_bytes || number.length > form.max_bytes)
        return given.failed ? -1 : false;

    OWNED_BUF bytes = {0};
    OWNED_BUF text = {0};
    for (size_t length = number.length; form.is_padded && length < form.max_bytes; length++)
        buf_append_byte(&bytes, 0);
    buf_append_span(&bytes, number);
    text_encode_base64(&text, buf_span(&bytes));
    if (given.failed || bytes.failed || text.failed)
        return -1;
    for (size_t i = 0; i < text.length; i++)
        text.data[i] = text.data[i] == '+' ? '-' : text.data[i] == '/' ? '_' : text.data[i];
    json_t *value = json_stringn(buf_string(&text), strcspn(buf_string(&text), "="));
    return json_object_set_new(part, form.name, value) < 0 ? -1 : true;
}

/* Appends its public part, if it is usable. */
static int add_key(const json_t *key, json_t *keys)
{
    const struct algorithm *use = find_use(key);
    if (!use)
        return 0;
    const struct number_form of_rsa[] = {{"n", RSA_MIN_BYTES, RSA_MAX_BYTES, false},
                                         {"e", 1, EXPONENT_MAX_BYTES, false}};
    const struct number_form of_curve[] = {{"x", 1, use->coordinate_bytes, true},
                                           {"y", 1, use->coordinate_bytes, true}};
    // clang-format off
    OWNED_JSON *part = json_pack("{s:O, s:O*, s:O*, s:s*}",
        "kty", json_object_get(key, "kty"),
        "kid", json_object_get(key, "kid"),
        "alg", json_object_get(key, "alg"),
        "crv", use->curve);
    // clang-format on
    for (size_t i = 0; i < ARRAY_LENGTH(of_rsa); i++) {
        int is_usable = copy_number(key, (use->curve ? of_curve : of_rsa)[i], part);
        if (is_usable <= 0)
            return is_usable;
    }
    return json_array_append(keys, part);
}

int jwks_parse(struct span text, json_t **out_set, struct err *err)
{
    OWNED_JSON *given = NULL;
    if (json_parse(text, &given, err) < 0 || !json_is_array(json_object_get(given, "keys")))
        return err_set(err, ERR_INVALID_ARGUMENT, "It is no key set: JSON with a list \"keys\".");

    OWNED_JSON *keys = json_array();
    size_t index;
    const json_t *key;
    json_array_foreach(json_object_get(given, "keys"), index, key) {
        if (add_key(key, keys) < 0)
            return err_no_memory(err);
    }
    if (json_array_size(keys) > JWKS_KEYS_MAX)
        return err_set(err, ERR_LIMIT, "It has more than %d keys.", JWKS_KEYS_MAX);
    *out_set = json_pack("{s:O}", "keys", keys);
    return *out_set ? 0 : err_no_memory(err);
}
