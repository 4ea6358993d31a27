#include "mcp-server/access/credentials.h"

#include <openssl/sha.h>
#include <stdio.h>

#include "mcp-server/access/caller.h"
#include "mcp-server/access/oidc.h"
#include "mcp-server/server.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"
#include "runtime/config/token.h"
#include "runtime/oidc/jwt.h"
#include "runtime/sandbox/sandbox.h"

#define SECRET_BYTES 24
/* For a wall clock that jumps, and for what has ended with its sandbox. */
#define SWEEP_INTERVAL_MS 60000

struct credentials {
    struct runtime *runtime;
    json_t *by_id;    /* but for the filed ones, in the store too, under the same keys */
    json_t *arriving; /* an array of those that are being written to the store */
    json_t *bounds;   /* for some owners, a number that their records of all kinds don't exceed */
    void (*ended)(void);
    int64_t lent_ends_ms; /* when the first of those in use does */
    struct fiber_queue changed;
};

struct digest {
    char hash[2 * SHA256_DIGEST_LENGTH + 1];
    char id[CREDENTIAL_ID_DIGITS + 1];
};

/* Its texts are empty if there was no memory. */
static struct digest digest_of(struct span secret)
{
    struct digest digest = {"", ""};
    uint8_t hash[SHA256_DIGEST_LENGTH];
    if (SHA256(secret.data, secret.length, hash)) {
        text_encode_hex(digest.hash, span_of(hash, sizeof(hash)));
        memcpy(digest.id, digest.hash, CREDENTIAL_ID_DIGITS);
    }
    return digest;
}

struct sandbox *credentials_sandbox(const struct credentials *all, const json_t *record)
{
    struct sandbox_id id;
    return sandbox_id_parse(json_get_string(record, "sandbox") ?: "", &id) == 0
               ? registry_find_id(all->runtime, &id)
               : NULL;
}

static bool lasts(const struct credentials *all, const json_t *record)
{
    return record &&
           (!json_has(record, "expires_ms") ||
            json_get_integer(record, "expires_ms") > clock_wall_ms()) &&
           (!json_has(record, "sandbox") || credentials_sandbox(all, record));
}

static json_t *parent_of(const struct credentials *all, const json_t *record)
{
    json_t *parent = json_object_get(all->by_id, json_get_string(record, "parent"));
    const char *key;
    json_t *term;
    json_object_foreach(json_object_get(record, "parent_terms"), key, term) {
        if (!json_equal(term, json_object_get(parent, key)))
            return NULL;
    }
    return parent;
}

static bool is_in_force(const struct credentials *all, const json_t *record)
{
    while (lasts(all, record) && json_has(record, "parent"))
        record = parent_of(all, record);
    return lasts(all, record);
}

json_t *credentials_get(const struct credentials *all, const char *id)
{
    json_t *record = json_object_get(all->by_id, id);
    return is_in_force(all, record) ? record : NULL;
}

json_t *credentials_find_hash(const struct credentials *all, struct span hex_sha256)
{
    struct span id = span_slice(hex_sha256, 0, CREDENTIAL_ID_DIGITS);
    json_t *record = json_object_getn(all->by_id, (const char *)id.data, id.length);
    return span_equal(json_get_span(record, "hash"), hex_sha256) && is_in_force(all, record)
               ? record
               : NULL;
}

json_t *credentials_find(const struct credentials *all, struct span secret)
{
    struct digest digest = digest_of(secret);
    json_t *record = credentials_find_hash(all, span_of_string(digest.hash));
    /* If the file has only its hash, this is the first that we see of the token. */
    return json_has(record, "filed") && token_is_guessable(secret) ? NULL : record;
}

int credentials_prove(struct credentials *all, struct span secret, json_t **out_record,
                      struct err *err)
{
    struct oidc *oidc = server_of(all->runtime)->oidc;
    if (oidc && jwt_has_form(secret)) {
        struct digest digest = digest_of(secret);
        return digest.hash[0] ? oidc_prove(oidc, secret, digest.hash, out_record, err)
                              : err_no_memory(err);
    }
    *out_record = json_incref(credentials_find(all, secret));
    return *out_record
               ? 0
               : err_set(err, ERR_DENIED, "The token is wrong, has expired or was revoked.");
}

bool credentials_still_hold(struct credentials *all, const json_t *record)
{
    if (json_has(record, "lent")) {
        int64_t ends_ms = json_get_integer(record, "expires_ms") ?: INT64_MAX;
        if (!lasts(all, record))
            return false;
        if (ends_ms < all->lent_ends_ms) {
            all->lent_ends_ms = ends_ms;
            fiber_wake_all(&all->changed);
        }
        return true;
    }
    const json_t *present = credentials_get(all, json_get_string(record, "id"));
    return json_has(present, "filed") ? json_equal(present, record) : present != NULL;
}

json_t *credentials_select(const struct credentials *all, credential_test *test,
                           const void *context)
{
    OWNED_JSON *selected = json_array();
    const char *id;
    json_t *record;
    json_object_foreach(all->by_id, id, record) {
        if (test(record, context) && is_in_force(all, record) &&
            json_array_append(selected, record) < 0)
            return NULL;
    }
    return TAKE(selected);
}

bool credentials_reach(struct credentials *all, const char *owner, bool (*is_kind)(const json_t *),
                       json_int_t most)
{
    const json_t *bound = json_object_get(all->bounds, owner);
    if (bound && json_integer_value(bound) < most)
        return false;

    json_int_t of_owner = 0;
    json_int_t of_kind = 0;
    const char *id;
    size_t i;
    json_t *record;
    json_object_foreach(all->by_id, id, record) {
        bool counts = json_member_is(record, "owner", owner) && is_in_force(all, record);
        of_owner += counts;
        of_kind += counts && is_kind(record);
    }
    json_array_foreach(all->arriving, i, record) {
        bool counts = json_member_is(record, "owner", owner);
        of_owner += counts;
        of_kind += counts && is_kind(record);
    }
    json_object_set_new(all->bounds, owner, json_integer(of_owner));
    return of_kind >= most;
}

/* It counts for its owner during the wait, or calls side by side would pass a cap together. */
static int write_record(struct credentials *all, json_t *record, struct err *err)
{
    OWNED_BUF text = {0};
    json_append(&text, record);
    if (text.failed || json_array_append(all->arriving, record) < 0)
        return err_no_memory(err);
    json_t *bound = json_object_get(all->bounds, json_get_string(record, "owner"));
    json_integer_set(bound, json_integer_value(bound) + 1);

    int result = store_put(all->runtime->store, STORE_CREDENTIALS, json_get_span(record, "id"),
                           buf_span(&text), err);
    size_t place = 0;
    while (json_array_get(all->arriving, place) != record)
        place++;
    json_array_remove(all->arriving, place);
    return result;
}

int credentials_adopt(struct credentials *all, json_t *record, struct err *err)
{
    const char *id = json_get_string(record, "id");
    const json_t *present = json_object_get(all->by_id, id);
    if (!id || !json_get_string(record, "owner") || !json_get_string(record, "hash") ||
        (present && !span_equal(json_get_span(present, "hash"), json_get_span(record, "hash"))))
        return err_set(err, ERR_CONFLICT, "A token's record is damaged, or its id is taken.");

    if (write_record(all, record, err) < 0)
        return -1;
    if (json_object_set(all->by_id, id, record) < 0)
        return err_no_memory(err);
    /* A sweep looks at every record, and links come in thousands. Most can wait for the next. */
    if (!credential_is_link(record) ||
        json_get_integer(record, "expires_ms") - clock_wall_ms() <= SWEEP_INTERVAL_MS)
        fiber_wake_all(&all->changed);
    return 0;
}

int credentials_add(struct credentials *all, json_t *record, struct credential_secret *out_secret,
                    struct err *err)
{
    struct credential_secret secret;
    struct digest digest;
    do {
        uint8_t bytes[SECRET_BYTES];
        id_random_bytes(bytes, sizeof(bytes));
        int length = snprintf(secret.text, sizeof(secret.text), "%s%s",
                              credential_is_link(record) ? TOKEN_LINK_PREFIX : TOKEN_PREFIX,
                              all->runtime->config.cluster.is_joined ? TOKEN_ONE_RUNNER_MARK : "");
        text_encode_hex(secret.text + length, span_of(bytes, sizeof(bytes)));
        digest = digest_of(span_of_string(secret.text));
    } while (json_has(all->by_id, digest.id));

    const json_t *parent = parent_of(all, record);
    if (json_has(parent, "filed") &&
        json_object_set_new(record, "parent_terms",
                            json_pack("{s:O, s:O}", "owner", json_object_get(parent, "owner"),
                                      "standing", json_object_get(parent, "standing"))) < 0)
        return err_no_memory(err);

    if (digest.id[0] == '\0' ||
        json_object_update_new(record,
                               json_pack("{s:s, s:s, s:I}", "id", digest.id, "hash", digest.hash,
                                         "created_ms", (json_int_t)clock_wall_ms())) < 0)
        return err_no_memory(err);
    if (credentials_adopt(all, record, err) < 0)
        return -1;
    *out_secret = secret;
    return 0;
}

/* Only what is gone from the store is forgotten, so that a revocation that failed can be repeated.
 */
int credentials_revoke(struct credentials *all, const json_t *records, struct err *err)
{
    int result = records ? 0 : err_no_memory(err);
    for (size_t i = 0; result == 0 && i < json_array_size(records); i++) {
        const char *id = json_get_string(json_array_get(records, i), "id");
        result = store_delete(all->runtime->store, STORE_CREDENTIALS, span_of_string(id), err);
        if (result == 0)
            json_object_del(all->by_id, id);
    }
    all->ended();
    return result;
}

/* Gathers what has ended by itself. Returns how long it is until the next may. */
static int64_t find_ended(const struct credentials *all, json_t *ended)
{
    int64_t wait_ms = SWEEP_INTERVAL_MS;
    int64_t now_ms = clock_wall_ms();
    const char *id;
    json_t *record;
    json_object_foreach(all->by_id, id, record) {
        if (!is_in_force(all, record))
            json_array_append(ended, record);
        else if (json_has(record, "expires_ms"))
            wait_ms = MIN(wait_ms, json_get_integer(record, "expires_ms") - now_ms);
    }
    return wait_ms;
}

/* Returns how long it is until another may end. */
static int64_t sweep(struct credentials *all)
{
    if (all->lent_ends_ms <= clock_wall_ms()) {
        all->lent_ends_ms = INT64_MAX;
        all->ended(); /* which asks about each that is still in use */
    }

    json_object_clear(all->bounds);
    OWNED_JSON *ended = json_array();
    struct err err;
    int64_t wait_ms = find_ended(all, ended);
    if (json_array_size(ended) > 0) {
        all->ended(); /* whatever the disk does */
        if (credentials_revoke(all, ended, &err) == 0)
            return 0;
        log_line("forget a token that has ended: %s", err.message);
    }
    return MIN(wait_ms, all->lent_ends_ms - clock_wall_ms());
}

static void sweep_main(void *context)
{
    struct credentials *all = context;
    for (;;) {
        int64_t wait_ms = sweep(all);
        fiber_wait(&all->changed, clock_monotonic_ms() + wait_ms + 1);
    }
}

static json_t *record_of_entry(const char *hash, const json_t *entry)
{
    // clang-format off
    return json_pack("{s:s%, s:s, s:s+, s:{s:O, s:O}, s:O*, s:b}",
        "id", hash, strnlen(hash, CREDENTIAL_ID_DIGITS),
        "hash", hash,
        "owner", CREDENTIAL_OWNER_PREFIX, json_get_string(entry, "owner"),
        "standing", "bound", json_object_get(entry, "policy"),
                    "operator", json_object_get(entry, "admin"),
        "expires_ms", json_object_get(entry, "expires_ms"),
        "filed", true);
    // clang-format on
}

/* Makes the filed records those of the config. Adds the ids of stored ones that they replace. */
static int replace_filed(struct credentials *all, json_t *replaced, struct err *err)
{
    json_t *entries = json_object_get(all->runtime->config.files, "tokens");
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(all->by_id, next, key, value) {
        if (json_has(value, "filed"))
            json_object_del(all->by_id, key);
    }
    json_object_foreach(entries, key, value) {
        OWNED_JSON *record = record_of_entry(key, value);
        json_t *id = json_object_get(record, "id");
        if (!record ||
            (json_has(all->by_id, json_string_value(id)) && json_array_append(replaced, id) < 0) ||
            json_object_set(all->by_id, json_string_value(id), record) < 0)
            return err_no_memory(err);
    }
    return 0;
}

int credentials_follow_config(struct credentials *all, struct err *err)
{
    OWNED_JSON *replaced = json_array();
    int result = replace_filed(all, replaced, err);
    all->ended();
    fiber_wake_all(&all->changed);
    /* Or one that was moved into the file would be back once it is taken out of there. */
    for (size_t i = 0; result == 0 && i < json_array_size(replaced); i++)
        result = store_delete(all->runtime->store, STORE_CREDENTIALS,
                              json_span(json_array_get(replaced, i)), err);
    return result;
}

static int load_record(struct span key, struct span value, void *context, struct err *err)
{
    struct credentials *all = context;
    OWNED_JSON *record = NULL;
    if (json_parse(value, &record, err) < 0 || !span_equal(json_get_span(record, "id"), key) ||
        !json_get_string(record, "owner") || !json_get_string(record, "hash")) {
        log_line("a token's record in the store is damaged, and is left out");
        return 0;
    }
    return json_object_set(all->by_id, json_get_string(record, "id"), record) < 0
               ? err_no_memory(err)
               : 0;
}

int credentials_new(struct runtime *runtime, void (*ended)(void), struct credentials **out_all,
                    struct err *err)
{
    struct credentials *all = malloc(sizeof(*all));
    if (!all)
        return err_no_memory(err);
    *all = (struct credentials){.runtime = runtime,
                                .by_id = json_object(),
                                .arriving = json_array(),
                                .bounds = json_object(),
                                .ended = ended,
                                .lent_ends_ms = INT64_MAX};
    fiber_queue_init(&all->changed);
    *out_all = all;
    if (store_each(runtime->store, STORE_CREDENTIALS, load_record, all, err) < 0 ||
        credentials_follow_config(all, err) < 0)
        return -1;
    return fiber_start(sweep_main, all, NULL, err);
}
