/* The part of the config's `oidc` that the edge goes by too, and that is fixed at the start. */
#pragma once

#include "runtime/config/site.h"

#define SITE_OIDC_RESOURCE_PATH "/mcp"

/* Takes the URL of an issuer or of its keys: https, or http on loopback. */
int site_oidc_url_parse(const char *url, struct site_origin *out_origin, struct err *err);
bool site_oidc_is_loopback(const struct site_origin *origin);

/* Checks `oidc`, and sets `site->oidc`. */
int site_oidc_read(const json_t *document, struct site *site, struct err *err);
/* Whether it would give what `site` has. */
bool site_oidc_agrees(const struct site *site, const json_t *oidc);

/* Appends what tokens must be for, in its usual form. */
void site_oidc_put_audience(struct buf *out, const struct site *site);
/* Whether a token's claims name our issuer, and us as an audience. */
bool site_oidc_is_issuer(const struct site *site, const json_t *claims);
bool site_oidc_is_audience(const struct site *site, const json_t *claims);
