/*
 * What the network's clients prove themselves with: owners' tokens, and links. Only the SHA-256 of
 * each is kept, which is enough for a secret that is random.
 *
 *     token   {"id", "owner", "standing", "created_ms", "expires_ms"?, "sandbox"?}
 *     link    the same, and "details" (see links.h), and "parent"?: the id of the token that made
 * it
 */
#pragma once

#include "runtime/json/json.h"
#include "runtime/loop/fiber.h"

struct credentials;
struct runtime;

struct credential_secret {
    char text[64];
};

/* `ended` is called after any have ended, and can't wait. */
int credentials_new(struct runtime *runtime, void (*ended)(void), struct credentials **out_all,
                    struct err *err);

/* On a fiber. Adds "id" and "created_ms" to `record`, and keeps it. */
int credentials_add(struct credentials *all, json_t *record, struct credential_secret *out_secret,
                    struct err *err);

/* These give a borrowed record that is in force, or NULL. */
json_t *credentials_find(const struct credentials *all, struct span secret);
json_t *credentials_get(const struct credentials *all, const char *id);

/* A new array of the records in force for which `test` holds, oldest first. */
typedef bool credential_test(const json_t *record, const void *context);
json_t *credentials_select(const struct credentials *all, credential_test *test,
                           const void *context);

/* On a fiber. Ends each record of the array, and the links that it made. */
int credentials_revoke(struct credentials *all, const json_t *records, struct err *err);

static inline bool credential_is_link(const json_t *record)
{
    return json_has(record, "details");
}
