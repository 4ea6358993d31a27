/*
 * What the network's clients prove themselves with: owners' tokens, and links. Only the SHA-256 of
 * each is kept, which is enough for a secret that is random.
 *
 *     every record   {"id", "hash", "owner", "created_ms", "expires_ms"?}
 *     a token        {"standing"}, or {"sandbox"} if it is limited to that one
 *     a sign-in      {"standing", "console": "code" or "session", "parent"?}: see local/console.c
 *     a link         {"sandbox", "details": see links.h, "parent"?: the token that made it}
 *
 * One is in force until it expires or is revoked, or its sandbox or its parent is gone.
 *
 * A token with "filed" is from the config's `tokens_file`. It has no "created_ms", and is not in
 * the store. What it made has "parent_terms", and also ends if its owner or its standing changes.
 *
 * A record with "lent" is not kept here: someone else vouches for it, for as long as a connection
 * lasts. It can be nobody's parent.
 */
#pragma once

#include "runtime/json/json.h"
#include "runtime/loop/fiber.h"

/* The id is the start of the hash, so one look-up finds a record by either. */
#define CREDENTIAL_ID_DIGITS 12

#define CREDENTIAL_OWNER_PREFIX "token:" /* in front of the name of a token's owner */

struct credentials;
struct runtime;
struct sandbox;

struct credential_secret {
    char text[64];
};

/* Once the sandboxes are known. `ended` is called after any have ended, and can't wait. */
int credentials_new(struct runtime *runtime, void (*ended)(void), struct credentials **out_all,
                    struct err *err);

/* On a fiber, after the config has changed. */
int credentials_follow_config(struct credentials *all, struct err *err);

/* On a fiber. Adds "id", "hash" and "created_ms" to `record`, and keeps it. */
int credentials_add(struct credentials *all, json_t *record, struct credential_secret *out_secret,
                    struct err *err);

/* On a fiber. Keeps a whole record that another runner made. It is safe to repeat. */
int credentials_adopt(struct credentials *all, json_t *record, struct err *err);

/* These give a borrowed record that is in force, or NULL. */
json_t *credentials_find(const struct credentials *all, struct span secret);
json_t *credentials_find_hash(const struct credentials *all, struct span hex_sha256);
json_t *credentials_get(const struct credentials *all, const char *id);

/*
 * On a fiber. A new reference to the record of what a client has shown, or else ERR_DENIED. That of
 * an OIDC issuer's token is lent. For the issuer's keys it may wait, or fail with ERR_UNAVAILABLE.
 */
int credentials_prove(struct credentials *all, struct span secret, json_t **out_record,
                      struct err *err);
/* For a record that was in force. If it is lent, this also has `ended` called once it expires. */
bool credentials_still_hold(struct credentials *all, const json_t *record);

/* The one that it is limited to, borrowed, or NULL. */
struct sandbox *credentials_sandbox(const struct credentials *all, const json_t *record);

/* A new array of the records in force for which `test` holds. */
typedef bool credential_test(const json_t *record, const void *context);
json_t *credentials_select(const struct credentials *all, credential_test *test,
                           const void *context);

/*
 * Whether the owner has `most` links, or sign-ins, with those that are being added. For a cap to
 * hold, nothing may wait between this and credentials_add().
 */
bool credentials_reach(struct credentials *all, const char *owner, bool (*is_kind)(const json_t *),
                       json_int_t most);

/* On a fiber. Ends each record of the array, and the links that it made. */
int credentials_revoke(struct credentials *all, const json_t *records, struct err *err);

static inline bool credential_is_link(const json_t *record)
{
    return json_has(record, "details");
}

/* What a record that is to end with this one has as its "parent". NULL if it can have none. */
static inline const char *credential_as_parent(const json_t *record)
{
    return json_has(record, "lent") ? NULL : json_get_string(record, "id");
}

#define CREDENTIAL_CODE "code"
#define CREDENTIAL_SESSION "session"

static inline bool credential_is_console(const json_t *record)
{
    return json_has(record, "console");
}

static inline bool credential_is_code(const json_t *record)
{
    return json_member_is(record, "console", CREDENTIAL_CODE);
}
