/* Links: tokens that open one thing in one sandbox, for whoever holds them. */
#pragma once

#include "mcp-server/access/credentials.h"
#include "mcp-server/tools/call.h"

struct site;

/* Fails, and says why, if no edge runs that could serve a link. */
int links_site(const struct runtime *runtime, const struct site **out_site, struct err *err);

/*
 * Makes a link to the call's sandbox. `details` has "kind", and whatever else its service and the
 * edge need: a connection finds it as `caller.credential`'s "details", and the edge in its
 * greeting. The link ends after `minutes`, or with its sandbox, or with the token that made it.
 *
 * Adds "expires_at" to the call's result.
 */
int links_create(struct call *call, json_t *details, double minutes,
                 struct credential_secret *out_secret, struct err *err);

/* Ends the sandbox's links whose details have all the members of `like`. */
int links_revoke(struct call *call, json_t *like, size_t *out_count, struct err *err);
