/* An issuer's JSON Web Key Set. */
#pragma once

#include "runtime/json/json.h"

#define JWKS_MAX_BYTES MIB
#define JWKS_KEYS_MAX 64

/*
 * Gives a key set with only the keys that can check signatures, and of each only "kty", "kid"?,
 * "alg"?, and "n" and "e" or "crv", "x" and "y". So it has nothing private. It may have no key.
 */
int jwks_parse(struct span text, json_t **out_set, struct err *err);

/* Whether such a key may check a token with that header. No symmetric algorithm ever fits. */
bool jwks_key_fits(const json_t *key, const json_t *header);
/* Whether any key could. */
bool jwks_knows_algorithm(const json_t *header);
