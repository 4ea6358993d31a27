/*
 * Docker's config.json, and the answers of its credential helpers. No error quotes either.
 *
 * Credentials are {"username", "password"}, {"identity_token"} to trade for a token, or
 * {"registry_token"} to send as it is.
 */
#pragma once

#include "runtime/json/json.h"
#include "runtime/network/oci_reference.h"

#define CREDENTIALS_FILE_MAX_BYTES MIB

/* What the file says of one registry. Start with a zeroed one. */
struct login {
    json_t *credentials; /* or NULL */
    char helper[64];     /* docker-credential-HELPER has the say, unless this is empty */
};

int login_find(struct span file, const struct oci_registry *registry, struct login *out_login,
               struct err *err);
void login_free(struct login *login);

/* The name by which a helper knows the registry. */
const char *login_server_name(const struct oci_registry *registry);
/* What a helper's `get` printed. NULL if it holds none. */
json_t *login_parse_helper_answer(struct span answer);
