/*
 * Which header fields cross a preview, and in what form. These append whole lines. The start line,
 * the framing and the fields about the connection are the caller's to write.
 */
#pragma once

#include "runtime/config/site.h"
#include "runtime/http/http.h"

struct crossing {
    const struct site_origin *origin; /* that the client asked for */
    uint16_t port;                    /* the app's */
    struct span token;                /* not empty */
    bool is_api_host;
    const struct site *site; /* by which an issuer's tokens are known */
};

/* Both return -1 if Connection names too many fields. */
int fields_put_request(struct buf *out, const struct http_head *head,
                       const struct crossing *crossing);
int fields_put_answer(struct buf *out, const struct http_head *head,
                      const struct crossing *crossing);

/* For either direction: only those that would pass unchanged in any head. */
void fields_put_trailers(struct buf *out, const struct buf *trailers,
                         const struct crossing *crossing);
