/* Signing in with the tokens of an OIDC issuer: see docs/sign-in.md. */
#pragma once

#include "runtime/config/site.h"
#include "runtime/sandbox/runtime.h"

struct oidc;

/* For a site that has `oidc`. Both must last. */
int oidc_new(struct runtime *runtime, const struct site *site, struct oidc **out_oidc,
             struct err *err);
/* After the config has changed. */
void oidc_follow_config(struct oidc *oidc);

/* On a fiber. As credentials_prove(), for a JWT whose SHA-256 in hex is `hash`. */
int oidc_prove(struct oidc *oidc, struct span text, const char *hash, json_t **out_record,
               struct err *err);

/* A new check for `paddock doctor`, or NULL if the config has no `oidc` any more. */
json_t *oidc_check(const struct oidc *oidc, bool is_operator);
