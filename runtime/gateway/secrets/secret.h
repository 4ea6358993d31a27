/* One secret, and where it may go. Only the code that puts values into requests needs this. */
#pragma once

#include "runtime/gateway/secrets/secrets.h"
#include "runtime/network/rules.h"

#define SECRET_VALUE_MAX (16 * KIB)
#define SECRET_LIST_MAX 64 /* hosts, methods and paths, each */

/* The prefix and 32 hex digits. It follows from the name, so it survives a change of value. */
#define SECRET_PLACEHOLDER_PREFIX "paddock_"
#define SECRET_PLACEHOLDER_LENGTH 40

struct secret {
    json_t *record;    /* as "list" shows it: all but the value */
    const char *name;  /* in `record` */
    const char *owner; /* in `record`; NULL if it is shared */
    bool exposed;
    struct buf value;
    char placeholder[SECRET_PLACEHOLDER_LENGTH + 1];
    struct rule *hosts;
    size_t host_count;
};

/* From a "set" request, which is also the form that is stored. No error holds the value. */
int secret_new(const json_t *request, struct secret **out_secret, struct err *err);
/* Refuses what is surely a mistake. Not for stored ones, which mustn't stop the gateway. */
int secret_check_for_slips(const struct secret *secret, struct err *err);
/* Wipes the value. Accepts a NULL secret. */
void secret_free(struct secret **secret);
#define OWNED_SECRET CLEANUP(secret_free) struct secret

/* Never for an exposed one, which has no placeholder to replace. */
bool secret_goes_to(const struct secret *secret, const struct host_name *name, uint16_t port);
/* Whether its methods and paths allow a request. `target` is the path and the query. */
int secret_check_request(const struct secret *secret, const char *method, struct span target,
                         struct err *err);

/* What `grants->names[index]` stands for, or NULL. It is valid until the fiber next waits. */
const struct secret *secrets_granted(const struct secret_grants *grants, size_t index);
