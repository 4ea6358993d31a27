#include "mcp-server/access/oidc.h"

#include <fnmatch.h>

#include "mcp-server/access/credentials.h"
#include "mcp-server/access/oidc_claims.h"
#include "mcp-server/access/oidc_keys.h"
#include "runtime/base/clock.h"
#include "runtime/config/site_oidc.h"
#include "runtime/oidc/jwks.h"
#include "runtime/sandbox/sandbox.h"

#define PROVEN_MAX 4096

struct oidc {
    const struct site *site;
    struct oidc_keys keys;
    json_t *settings;           /* the config's `oidc`, or NULL if that has been taken out */
    json_t *proven;             /* records by their tokens' hashes, the oldest first */
    unsigned proven_generation; /* of the keys */
};

static json_t *present_settings(const struct runtime *runtime)
{
    return json_incref(json_object_get(runtime->config.document, "oidc"));
}

int oidc_new(struct runtime *runtime, const struct site *site, struct oidc **out_oidc,
             struct err *err)
{
    struct oidc *oidc = malloc(sizeof(*oidc));
    if (!oidc)
        return err_no_memory(err);
    *oidc =
        (struct oidc){.site = site, .settings = present_settings(runtime), .proven = json_object()};
    *out_oidc = oidc;
    return oidc_keys_start(&oidc->keys, runtime, err);
}

void oidc_follow_config(struct oidc *oidc)
{
    OWNED_JSON *before = oidc->settings;
    oidc->settings = present_settings(oidc->keys.runtime);
    json_object_clear(oidc->proven);
    if (!json_equal(before, oidc->settings) || json_has(oidc->settings, "jwks_file"))
        oidc_keys_follow_config(&oidc->keys);
}

/* An issuer signs other things with the same keys, such as a "logout+jwt". */
static bool is_of_another_type(const json_t *header)
{
    const char *type = json_get_string(header, "typ") ?: "";
    return fnmatch("*+jwt", type, FNM_CASEFOLD) == 0 && strcasecmp(type, "at+jwt") != 0 &&
           strcasecmp(type, "application/at+jwt") != 0;
}

/* What needs no key, so that a token that is meant for someone else causes no fetch. */
static int check_envelope(const struct site *site, const struct jwt *jwt, struct err *err)
{
    if (!jwks_knows_algorithm(jwt->header))
        return err_set(
            err, ERR_DENIED,
            "This token must be signed with RS256, PS256 or ES256, or their larger kin.");
    if (json_has(jwt->header, "crit"))
        return err_set(err, ERR_DENIED, "This token needs an extension that Paddock lacks.");
    if (is_of_another_type(jwt->header))
        return err_set(err, ERR_DENIED, "This token's \"typ\" says that it is no access token.");
    if (!site_oidc_is_issuer(site, jwt->claims))
        return err_set(err, ERR_DENIED, "This token's \"iss\" must be %s.",
                       json_get_string(site->oidc, "issuer"));
    if (site_oidc_is_audience(site, jwt->claims))
        return 0;
    OWNED_BUF audience = {0};
    site_oidc_put_audience(&audience, site);
    return err_set(err, ERR_DENIED, "This token's \"aud\" must have %s.", buf_string(&audience));
}

static int prove_anew(struct oidc *oidc, struct span text, const char *hash, json_t **out_record,
                      struct err *err)
{
    OWNED_JWT jwt = {0};
    OWNED_JSON *record = NULL;
    if (jwt_parse(text, &jwt) < 0)
        return err_set(err, ERR_DENIED, "This token is no signed JWT.");
    if (check_envelope(oidc->site, &jwt, err) < 0 ||
        oidc_keys_verify(&oidc->keys, text, jwt.header, err) < 0 ||
        oidc_claims_judge(oidc->settings, jwt.claims, clock_wall_ms(), &record, err) < 0)
        return -1;
    if (json_object_update_new(record,
                               json_pack("{s:s#, s:s, s:b}", "id", hash, CREDENTIAL_ID_DIGITS,
                                         "hash", hash, "lent", true)) < 0)
        return err_no_memory(err);
    *out_record = TAKE(record);
    return 0;
}

static json_t *proven_by_present_keys(struct oidc *oidc)
{
    if (oidc->proven_generation != oidc->keys.generation)
        json_object_clear(oidc->proven);
    oidc->proven_generation = oidc->keys.generation;
    return oidc->proven;
}

int oidc_prove(struct oidc *oidc, struct span text, const char *hash, json_t **out_record,
               struct err *err)
{
    if (!oidc->settings)
        return err_set(err, ERR_DENIED, "Signing in has been switched off.");
    json_t *known = json_object_get(proven_by_present_keys(oidc), hash);
    if (json_get_integer(known, "expires_ms") > clock_wall_ms()) {
        *out_record = json_incref(known);
        return 0;
    }

    if (prove_anew(oidc, text, hash, out_record, err) < 0)
        return -1;
    json_t *proven = proven_by_present_keys(oidc);
    if (json_object_size(proven) >= PROVEN_MAX)
        json_object_del(proven, json_object_iter_key(json_object_iter(proven)));
    json_object_set(proven, hash, *out_record);
    return 0;
}

static const char *find_missing_policy(const struct oidc *oidc)
{
    const json_t *policies = oidc->keys.runtime->config.policies;
    const json_t *rules = json_object_get(oidc->settings, "policies");
    const char *name = json_get_string(oidc->settings, "default_policy");
    for (size_t i = 0; i < json_array_size(rules) && (!name || json_has(policies, name)); i++)
        name = json_get_string(json_array_get(rules, i), "policy");
    return json_has(policies, name) ? NULL : name;
}

/* Returns the fix, or NULL if all is well. */
static const char *put_state(struct buf *out, const struct oidc *oidc, bool is_operator)
{
    const struct oidc_keys *keys = &oidc->keys;
    const char *missing = find_missing_policy(oidc);
    size_t count = json_array_size(json_object_get(keys->set, "keys"));
    if (keys->trouble.length > 0) {
        buf_printf(out, "Its keys can't be fetched, so %s.%s%s",
                   count > 0 ? "those that are known go on" : "nobody can sign in",
                   is_operator ? " " : "", is_operator ? buf_string(&keys->trouble) : "");
        return "Let this host reach the issuer, or set \"jwks_url\" or \"jwks_file\" in \"oidc\".";
    }
    if (keys->set && count == 0) {
        buf_append_string(out, "It has no key that can be used.");
        return "Have it sign with RSA of at least 2,048 bits, or with ECDSA.";
    }
    if (missing) {
        buf_printf(out, "Those who are given the policy \"%s\" are refused.", missing);
        return "Add that policy, or correct its name in \"oidc\".";
    }
    if (keys->set)
        buf_printf(out, "It has %zu key%s.", count, count == 1 ? "" : "s");
    else
        buf_append_string(out, "Its keys are being fetched.");
    return NULL;
}

json_t *oidc_check(const struct oidc *oidc, bool is_operator)
{
    if (!oidc->settings)
        return NULL;
    OWNED_BUF detail = {0};
    buf_printf(&detail, "Takes tokens of %s for ", json_get_string(oidc->site->oidc, "issuer"));
    site_oidc_put_audience(&detail, oidc->site);
    buf_append_string(&detail, ". ");
    const char *fix = put_state(&detail, oidc, is_operator);
    return json_pack("{s:s, s:s, s:o, s:s*}", "name", "oidc", "status", fix ? "warning" : "ok",
                     "detail", json_from_bytes(buf_span(&detail)), "fix", fix);
}
