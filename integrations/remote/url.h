/* The URL of a remote Paddock, as a person gives it. */
#pragma once

#include "runtime/config/site.h"

#define URL_PREFIX_MAX 512

struct url {
    struct site_origin origin;
    char prefix[URL_PREFIX_MAX + 1]; /* of a proxy in front: "", or "/paddock" */
};

/*
 * Takes ws, wss, http and https, and drops a /mcp or /v1/stream at the end. An error doesn't quote
 * the URL, which may hold a password.
 */
int url_parse(struct span text, struct url *out_url, struct err *err);
