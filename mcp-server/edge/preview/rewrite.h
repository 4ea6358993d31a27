/* The values that differ on the two sides of a preview: targets, cookies, URLs and caching. */
#pragma once

#include "runtime/config/site.h"

#define PREVIEW_COOKIE "paddock_preview"
/* Browsers let no other host set a cookie with this prefix, but take it only over https. */
#define PREVIEW_SECURE_COOKIE "__Host-" PREVIEW_COOKIE

/* As http_next_item(), but empty ones are skipped. */
bool rewrite_next_item(struct span *rest, char separator, struct span *out_item);

/* The value of the query's last token parameter. */
bool rewrite_find_token(struct span query, struct span *out_token);
/* Takes cookies off a Cookie field's value, up to the next one called `name`. */
bool rewrite_next_cookie(struct span *rest, const char *name, struct span *out_value);

/* The rest append a new value. `origin` is the preview's, and `port` is the app's. */

/* "?" and the query, less its token parameters. Nothing, if nothing else is in it. */
void rewrite_query(struct buf *out, struct span query);
/* Nothing, if it bears an owner's token: a script may send that with all of its requests. */
void rewrite_authorization(struct buf *out, struct span value, const struct site *site);
/* A websocket's subprotocols, less those that are an owner's token. */
void rewrite_protocols(struct buf *out, struct span value, const struct site *site);
/* Less our cookies. */
void rewrite_cookie(struct buf *out, struct span value);
/* Less its token parameters, and with the app's own origin in place of the preview's. */
void rewrite_referer(struct buf *out, struct span value, struct span origin, uint16_t port);

/* With the preview's origin in place of any name that the app has for itself. */
void rewrite_location(struct buf *out, struct span value, struct span origin, uint16_t port);
/* Less its Domain. Nothing, if a browser could take it for our cookie. */
void rewrite_set_cookie(struct buf *out, struct span value);
/* The directives that speak to a browser's own cache, each with ", " in front. */
void rewrite_cache_control(struct buf *out, struct span value);
/* Less the kinds that include cookies, which a browser clears for all hosts of a site. */
void rewrite_clear_site_data(struct buf *out, struct span value);
