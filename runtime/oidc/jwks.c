#include "runtime/oidc/jwks.h"

#include "runtime/base/text.h"

#define RSA_MIN_BYTES (2048 / 8)
#define RSA_MAX_BYTES (8192 / 8 + 1)
#define EXPONENT_MAX_BYTES 8
#define COORDINATE_MAX_BYTES 66
#define NAME_MAX_BYTES 256

static const struct algorithm {
    const char *name;
    const char *curve; /* NULL for RSA */
} algorithms[] = {
    {"RS256", NULL}, {"RS384", NULL},    {"RS512", NULL},    {"PS256", NULL},    {"PS384", NULL},
    {"PS512", NULL}, {"ES256", "P-256"}, {"ES384", "P-384"}, {"ES512", "P-521"},
};

static bool says(const json_t *object, const char *key, const char *text)
{
    return span_equal(json_get_span(object, key), span_of_string(text));
}

static bool serves(const json_t *key, const struct algorithm *algorithm)
{
    return (!json_has(key, "alg") || says(key, "alg", algorithm->name)) &&
           says(key, "kty", algorithm->curve ? "EC" : "RSA") &&
           (!algorithm->curve || says(key, "crv", algorithm->curve));
}

static const struct algorithm *find_algorithm(const json_t *header)
{
    for (size_t i = 0; i < ARRAY_LENGTH(algorithms); i++)
        if (says(header, "alg", algorithms[i].name))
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

static bool has_number(const json_t *key, const char *name, size_t min_bytes, size_t max_bytes)
{
    OWNED_BUF bytes = {0};
    return text_decode_base64(&bytes, json_get_span(key, name)) == 0 &&
           buf_span(&bytes).length >= min_bytes && bytes.length <= max_bytes;
}

static bool is_usable(const json_t *key)
{
    OWNED_JSON *verify = json_string("verify");
    if ((json_has(key, "use") && !says(key, "use", "sig")) ||
        (json_has(key, "key_ops") &&
         json_find_element(json_object_get(key, "key_ops"), verify) < 0) ||
        (json_has(key, "kid") && !json_get_string(key, "kid")) ||
        json_get_span(key, "kid").length > NAME_MAX_BYTES)
        return false;

    for (size_t i = 0; i < ARRAY_LENGTH(algorithms); i++) {
        if (!serves(key, &algorithms[i]))
            continue;
        if (algorithms[i].curve)
            return has_number(key, "x", 1, COORDINATE_MAX_BYTES) &&
                   has_number(key, "y", 1, COORDINATE_MAX_BYTES);
        return has_number(key, "n", RSA_MIN_BYTES, RSA_MAX_BYTES) &&
               has_number(key, "e", 1, EXPONENT_MAX_BYTES);
    }
    return false;
}

static json_t *public_part(const json_t *key)
{
    static const char *const of_rsa[] = {"kty", "kid", "alg", "n", "e", NULL};
    static const char *const of_curves[] = {"kty", "kid", "alg", "crv", "x", "y", NULL};
    OWNED_JSON *part = json_object();
    for (const char *const *name = says(key, "kty", "RSA") ? of_rsa : of_curves; *name; name++)
        if (json_has(key, *name) && json_object_set(part, *name, json_object_get(key, *name)) < 0)
            return NULL;
    return TAKE(part);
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
        if (is_usable(key) && json_array_append_new(keys, public_part(key)) < 0)
            return err_no_memory(err);
    }
    if (json_array_size(keys) > JWKS_KEYS_MAX)
        return err_set(err, ERR_LIMIT, "It has more than %d keys.", JWKS_KEYS_MAX);
    *out_set = json_pack("{s:O}", "keys", keys);
    return *out_set ? 0 : err_no_memory(err);
}
