/* Puts secrets in place of their placeholders, in one request. Nothing here waits. */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/gateway/inspect/inspect.h"
#include "runtime/http/http.h"

struct injection {
    const struct inspection *inspection;
    const struct http_head *head;
    struct span target;   /* the path and the query */
    struct mask *mask;    /* learns what must not come back */
    json_t *used;         /* optional: an object that gets the names of those that were put in */
    bool has_secret;      /* set once one was put in */
    unsigned basic_count; /* Basic credentials that got a secret */
    unsigned new_basic_count; /* those that the mask didn't know */
};

/* Teaches the mask a value and its usual escapings. */
void inject_learn_forms(struct mask *mask, struct span value);

/*
 * Teaches the mask the granted values that go to this host, and no others: a host can see which
 * bytes a mask holds back, and so guess its values.
 */
void inject_prepare_mask(const struct injection *injection);

/* Teaches a mask that no host can watch all the granted values, and all that were ever exposed. */
void inject_learn_all(struct mask *mask, const struct inspection *inspection);

/*
 * Appends the field, with the secrets for this host put in. Other placeholders stay as they are.
 * It fails if one of this host's may not go with this method or path.
 */
int inject_field(struct injection *injection, struct http_field field, struct buf *out,
                 struct err *err);

/* Reports the first granted secret whose placeholder stays, lest its value be taken for bad. */
void inject_report_left_out(const struct injection *injection, bool injects);
