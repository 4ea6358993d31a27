/* Any bytes as a header that bears tokens, as a key set, and as an issuer's URL. */
#include "runtime/config/site_oidc.h"
#include "runtime/oidc/jwks.h"
#include "runtime/oidc/jwt.h"
#include "tests/fuzz/fuzz.h"

static void check_tokens(struct span rest)
{
    for (struct span found; jwt_next(&rest, &found);) {
        OWNED_JWT jwt = {0};
        /* The edge puts what has the form into JSON as it is. */
        FUZZ_REQUIRE(!memchr(found.data, '"', found.length) &&
                     !memchr(found.data, '\\', found.length));
        if (jwt_parse(found, &jwt) == 0)
            FUZZ_REQUIRE(json_is_object(jwt.header) && json_is_object(jwt.claims));
    }
}

static void check_keys(struct span text)
{
    struct err err;
    OWNED_BUF framed = {0};
    OWNED_JSON *set = NULL;
    buf_append_string(&framed,
                      "{\"keys\":[{\"kty\":\"EC\",\"crv\":\"P-256\",\"x\":\"AA\",\"y\":\"AA\"");
    buf_append_span(&framed, text);
    buf_append_string(&framed, "}]}");
    if (jwks_parse(buf_span(&framed), &set, &err) < 0)
        return;

    OWNED_JSON *symmetric = json_pack("{s:s}", "alg", "HS256");
    size_t index;
    const json_t *key;
    json_array_foreach(json_object_get(set, "keys"), index, key) {
        FUZZ_REQUIRE(!json_has(key, "d") && !json_has(key, "k") && !jwks_key_fits(key, symmetric));
    }
}

static void check_url(struct span text)
{
    struct err err;
    struct site_origin origin;
    OWNED_BUF url = {0};
    buf_append_string(&url, "http");
    buf_append_span(&url, text);
    if (site_oidc_url_parse(buf_string(&url), &origin, &err) == 0)
        FUZZ_REQUIRE(origin.is_https || site_oidc_is_loopback(&origin));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_tokens(span_of(data, size));
    check_keys(span_of(data, size));
    check_url(span_of(data, size));
    return 0;
}
