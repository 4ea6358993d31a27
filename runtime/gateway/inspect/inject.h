/* Puts secrets in place of their placeholders, in one request. Nothing here waits. */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/gateway/inspect/http.h"
#include "runtime/gateway/inspect/inspect.h"

struct injection {
    const struct inspection *inspection;
    const struct http_head *head;
    struct span target; /* the path and the query */
    struct mask *mask;  /* learns what must not come back */
    bool has_secret;    /* set once one was put in */
};

/* Teaches the mask every value that the sandbox is granted and doesn't have. */
void inject_prepare_mask(const struct injection *injection);

/*
 * Appends the field, with the secrets for this host put in. Other placeholders stay as they are.
 * It fails if one of this host's may not go with this method or path.
 */
int inject_field(struct injection *injection, struct http_field field, struct buf *out,
                 struct err *err);
