/* What an issuer's user is called as an owner of sandboxes. */
#pragma once

#include "runtime/base/buf.h"

#define OIDC_OWNER_PREFIX "oidc:"
#define OIDC_OWNER_MAX 61

/* Appends the prefix and `name`, or if that is long or odd a part of `hash`, its SHA-256 in hex. */
void oidc_owner_put(struct buf *out, struct span name, const char *hash);

/* For what the operator wrote after the prefix: whether it has the form of such a hash already. */
bool oidc_owner_is_hashed(const char *name);
