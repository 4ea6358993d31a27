/* What the edge knows of OIDC: where clients can get a token, and which tokens are meant for us. */
#pragma once

#include "mcp-server/edge/request.h"

#define SIGN_IN_METADATA_PATH "/.well-known/oauth-protected-resource"

/* That path, alone or before the resource's own: RFC 9728. */
request_handler sign_in_serve_metadata;

/* Adds WWW-Authenticate, for a 401. */
void sign_in_challenge(struct request *request, bool had_token);
/* The same for a 403, after which a client may sign in again with the scopes that it names. */
void sign_in_ask_for_scopes(struct request *request);

/* Whether `text` has a JWT in it that claims to be from our issuer and for us. */
bool sign_in_has_token(const struct site *site, struct span text);
