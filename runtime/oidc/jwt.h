/* The form of a signed JSON Web Token. Nothing here says whether to believe one. */
#pragma once

#include "runtime/json/json.h"

#define JWT_MAX_BYTES (12 * KIB)
#define JWT_TOO_LONG "This token is longer than 12 KiB. Have the issuer put less in it."

struct jwt {
    json_t *header; /* both are objects */
    json_t *claims;
};

/* Three parts in base64url, with dots between, whatever their length. */
bool jwt_has_form(struct span text);

/* Returns -1 for anything else. Free `jwt` after a failure too. */
int jwt_parse(struct span text, struct jwt *jwt);
void jwt_free(struct jwt *jwt);
#define OWNED_JWT CLEANUP(jwt_free) struct jwt

/* Takes the next run of characters that has the form off `rest`. */
bool jwt_next(struct span *rest, struct span *out_text);
