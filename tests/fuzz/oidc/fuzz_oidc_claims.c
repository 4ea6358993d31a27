/* Whatever an issuer has signed, what is let in has an owner of the issuer's, and has not expired.
 */
#include "mcp-server/access/oidc_claims.h"
#include "runtime/oidc/owner.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"

#define NOW_MS 1000000

static const char *const settings[] = {
    "{'default_policy': 'standard'}",
    ("{'owner_claim': 'email', 'policy_claim': 'realm.roles', 'required_scope': 'run',"
     " 'policies': [{'value': 'staff', 'policy': 'open'}]}"),
};
static const char good[] =
    "{'sub': 'user 1', 'email': 'a@example.invalid', 'email_verified': true, 'exp': 2000,"
    " 'nbf': 1, 'scope': 'read run', 'scp': ['read'], 'events': 0, 'realm': {'roles': ['staff']}}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    OWNED_JSON *chosen = shape_like(settings[wire_get_u8(&input) % 2], &(struct wire){0});
    OWNED_JSON *claims = shape_like(good, &input);
    OWNED_JSON *record = NULL;
    struct err err;
    if (oidc_claims_judge(chosen, claims, NOW_MS, &record, &err) < 0) {
        FUZZ_REQUIRE(err.code == ERR_DENIED);
        return 0;
    }
    const char *owner = json_get_string(record, "owner");
    FUZZ_REQUIRE(span_starts_with(span_of_string(owner), OIDC_OWNER_PREFIX));
    FUZZ_REQUIRE(strlen(owner) <= OIDC_OWNER_MAX && !strpbrk(owner, " \n/"));
    FUZZ_REQUIRE(json_get_integer(record, "expires_ms") >= NOW_MS);
    FUZZ_REQUIRE(!json_get_bool(json_object_get(record, "standing"), "operator"));
    return 0;
}
