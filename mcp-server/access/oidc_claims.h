/* What the claims of a token, whose signature is good, come to under the config's `oidc`. */
#pragma once

#include "runtime/json/json.h"

/* Gives {"owner", "standing", "expires_ms"}, or else ERR_DENIED. */
int oidc_claims_judge(const json_t *settings, const json_t *claims, int64_t now_ms,
                      json_t **out_record, struct err *err);

/* Appends the owner whose `owner_claim` is `name`. */
int oidc_claims_put_owner(struct buf *out, struct span name, struct err *err);
