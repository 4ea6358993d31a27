/*
 * Where Paddock is on the network: what the edge listens on, and the URLs that lead there. The
 * daemon writes links by it, and the edge reads Host by it. It is fixed when the launcher starts.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/json/json.h"
#include "runtime/network/address.h"

#define SITE_DEFAULT_PORT 7433
/* What a host name has left after "65535-", a sandbox's id and a dot. */
#define SITE_PREVIEW_DOMAIN_MAX (HOST_NAME_BYTES - 6 - SANDBOX_ID_LENGTH - 1)

/* Host, or an origin's part after "://". */
struct site_authority {
    char host[HOST_NAME_BYTES + 1]; /* a name in lower case, or an address without brackets */
    bool is_address;
    uint16_t port; /* 0 if none is given */
};

struct site_origin {
    bool is_https;
    struct site_authority authority; /* its port is never 0 */
};

struct site {
    struct address address; /* to listen on */
    uint16_t port;          /* 0 for any that is free, until site_import() */
    bool may_move;          /* nobody chose the port, so another will do if it is taken */
    bool is_runner;         /* the config has "cluster". A front takes that key out first. */
    bool has_tls;
    bool behind_proxy;
    bool has_public_url;
    struct site_origin origin; /* of links: public_url, or else the listener's own */
    /* Previews are at PORT-SANDBOX.this, with the origin's scheme and port. "" if there is none. */
    char preview_domain[HOST_NAME_BYTES + 1];
    json_t *allowed_origins; /* an array of strings that site_origin_parse() takes, or NULL */
    json_t *oidc;            /* {"issuer", "audience"?, "scopes"?}, or NULL: see site_oidc.h */
};

/* From config.json, which has passed its schema. Errors name the key and the fix. */
int site_from_config(const json_t *document, struct site *out_site, struct err *err);
/* Only the checks. An error doesn't name the key, which is in `out_key`. */
int site_check(const json_t *document, const char **out_key, struct err *err);
void site_free(struct site *site);

/* A sealed file in memory with the keys that matter here. It holds nothing secret. */
int site_export(const json_t *document, int *out_fd, struct err *err);
/* Reads that by offset, and leaves `fd` open. `port` is the one that the edge did get. */
int site_import(int fd, uint16_t port, struct site *out_site, struct err *err);

/* Both are strict, and return -1 for anything that could be read in two ways. */
int site_authority_parse(struct span text, struct site_authority *out_authority);
int site_origin_parse(struct span text, struct site_origin *out_origin);
bool site_origin_equal(const struct site_origin *a, const struct site_origin *b);
/* "https://example.org", with no slash at the end, and a port only if it is not the usual one. */
void site_origin_put(struct buf *out, const struct site_origin *origin);

/* Fails, and says what to set, if there is no `preview_domain`. */
int site_preview_origin(const struct site *site, const struct sandbox_id *sandbox, uint16_t port,
                        struct site_origin *out_origin, struct err *err);
/* Whether `host` is PORT-SANDBOX under the preview domain, or under localhost. */
bool site_is_preview(const struct site *site, const char *host, struct sandbox_id *out_sandbox,
                     uint16_t *out_port);
