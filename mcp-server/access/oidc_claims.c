#include "mcp-server/access/oidc_claims.h"

#include <openssl/sha.h>

#include "mcp-server/edge/protocol.h"
#include "runtime/base/text.h"
#include "runtime/oidc/owner.h"
#include "runtime/sandbox/sandbox.h"

/* For the difference between the issuer's clock and ours. */
#define LEEWAY_SECONDS 30
#define SECONDS_MAX 1e11

_Static_assert(OIDC_OWNER_MAX <= SANDBOX_OWNER_MAX, "it fits");

/* A claim's own name may have dots, as a URL does. Failing that, they lead into objects. */
static const json_t *find_claim(const json_t *claims, const char *name)
{
    const char *dot = strchr(name, '.');
    if (json_has(claims, name) || !dot)
        return json_object_get(claims, name);
    return find_claim(json_object_getn(claims, name, (size_t)(dot - name)), dot + 1);
}

static int read_lifetime(const json_t *claims, int64_t now_ms, json_int_t *out_expires_ms,
                         struct err *err)
{
    const json_t *start = json_object_get(claims, "nbf");
    double now_seconds = (double)now_ms / 1000;
    double end_seconds = json_get_number(claims, "exp") + LEEWAY_SECONDS;
    if (!json_is_number(json_object_get(claims, "exp")) || (start && !json_is_number(start)))
        return err_set(err, ERR_DENIED, "This token needs \"exp\", and any \"nbf\", as a number.");
    if (end_seconds <= now_seconds)
        return err_set(err, ERR_DENIED, "This token has expired.");
    if (json_number_value(start) - LEEWAY_SECONDS > now_seconds)
        return err_set(err, ERR_DENIED, "This token is not valid yet. Check the clocks.");
    *out_expires_ms = (json_int_t)(MIN(end_seconds, SECONDS_MAX) * 1000);
    return 0;
}

int oidc_claims_put_owner(struct buf *out, struct span name, struct err *err)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];
    char digits[2 * SHA256_DIGEST_LENGTH + 1];
    if (!SHA256(name.data, name.length, hash))
        return err_no_memory(err);
    text_encode_hex(digits, span_of(hash, sizeof(hash)));
    oidc_owner_put(out, name, digits);
    return out->failed ? err_no_memory(err) : 0;
}

static int put_owner(struct buf *out, const json_t *settings, const json_t *claims, struct err *err)
{
    const char *key = json_get_string(settings, "owner_claim") ?: "sub";
    struct span name = json_span(find_claim(claims, key));
    if (name.length == 0)
        return err_set(err, ERR_DENIED, EDGE_NO_ACCESS "it has no \"%s\" to name its owner.", key);
    /* Some issuers write it as a string. */
    if (strcmp(key, "email") == 0 && !json_get_bool(claims, "email_verified") &&
        !json_member_is(claims, "email_verified", "true"))
        return err_set(err, ERR_DENIED, EDGE_NO_ACCESS "the issuer has not verified its email.");
    return oidc_claims_put_owner(out, name, err);
}

static bool has_word(struct span words, struct span wanted)
{
    while (words.length > 0)
        if (span_equal(span_split(&words, ' '), wanted))
            return true;
    return false;
}

/* Only scopes are split at spaces: a group's name may have them. */
static bool holds(const json_t *claims, const char *key, const json_t *value)
{
    const json_t *claim = find_claim(claims, key);
    bool is_scope = strcmp(key, "scope") == 0 || strcmp(key, "scp") == 0;
    return json_equal(claim, value) || json_find_element(claim, value) >= 0 ||
           (is_scope && has_word(json_span(claim), json_span(value)));
}

static int check_scope(const json_t *settings, const json_t *claims, struct err *err)
{
    const json_t *wanted = json_object_get(settings, "required_scope");
    if (wanted && !holds(claims, "scope", wanted) && !holds(claims, "scp", wanted))
        return err_set(err, ERR_DENIED, EDGE_NO_SCOPE "%s.", json_string_value(wanted));
    return 0;
}

static int find_standing(const json_t *settings, const json_t *claims, json_t **out_standing,
                         struct err *err)
{
    const char *key = json_get_string(settings, "policy_claim") ?: "groups";
    const json_t *rules = json_object_get(settings, "policies");
    const json_t *rule = NULL;
    for (size_t i = 0; !rule && i < json_array_size(rules); i++)
        if (holds(claims, key, json_object_get(json_array_get(rules, i), "value")))
            rule = json_array_get(rules, i);

    const char *policy =
        rule ? json_get_string(rule, "policy") : json_get_string(settings, "default_policy");
    if (!policy)
        return err_set(
            err, ERR_DENIED,
            EDGE_NO_ACCESS "its \"%s\" has nothing that the operator has given a policy.", key);
    *out_standing =
        json_pack("{s:s, s:b}", "bound", policy, "operator", json_get_bool(rule, "admin"));
    return 0;
}

int oidc_claims_judge(const json_t *settings, const json_t *claims, int64_t now_ms,
                      json_t **out_record, struct err *err)
{
    json_int_t expires_ms;
    OWNED_BUF owner = {0};
    OWNED_JSON *standing = NULL;
    if (json_has(claims, "cnf"))
        return err_set(err, ERR_DENIED,
                       "This token is bound to a key of its holder. Only bearer tokens are taken.");
    /* A notice of a logout, or of another event (RFC 8417), needn't say so in its "typ". */
    if (json_is_object(json_object_get(claims, "events")))
        return err_set(err, ERR_DENIED, "This token has \"events\", so it is no access token.");
    if (read_lifetime(claims, now_ms, &expires_ms, err) < 0 ||
        check_scope(settings, claims, err) < 0 || put_owner(&owner, settings, claims, err) < 0 ||
        find_standing(settings, claims, &standing, err) < 0)
        return -1;
    *out_record = json_pack("{s:s, s:O, s:I}", "owner", buf_string(&owner), "standing", standing,
                            "expires_ms", expires_ms);
    return *out_record ? 0 : err_no_memory(err);
}
