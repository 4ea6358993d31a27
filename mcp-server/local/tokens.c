/* The operator creates, lists and revokes owners' tokens. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "mcp-server/access/oidc_claims.h"
#include "mcp-server/local/local.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/config/token.h"
#include "runtime/oidc/owner.h"

#define NAME_BYTES_MAX 56
#define EXPIRES_SECONDS_MAX (100.0 * 365 * 24 * 3600)

_Static_assert(sizeof(CREDENTIAL_OWNER_PREFIX) + NAME_BYTES_MAX <= SANDBOX_OWNER_MAX + 1,
               "it fits");

struct owner {
    char text[SANDBOX_OWNER_MAX + 1];
};

static int parse_owner(const char *name, struct owner *out_owner, struct err *err)
{
    name = caller_owner_name(name);
    bool is_sound = name && isalnum((uint8_t)name[0]) && strlen(name) <= NAME_BYTES_MAX;
    for (const char *at = name; is_sound && *at; at++)
        is_sound = isalnum((uint8_t)*at) || strchr("._@-", *at);
    if (!is_sound || span_starts_with(span_of_string(name), TOKEN_PREFIX))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "An owner's name is up to %d letters, digits and \"._@-\", such as alice.",
                       NAME_BYTES_MAX);
    snprintf(out_owner->text, sizeof(out_owner->text), CREDENTIAL_OWNER_PREFIX "%s", name);
    return 0;
}

static bool is_of_issuer(const char *owner)
{
    return span_starts_with(span_of_string(owner), OIDC_OWNER_PREFIX);
}

static int parse_issuers_owner(const char *name, struct owner *out_owner, struct err *err)
{
    const char *subject = name + strlen(OIDC_OWNER_PREFIX);
    OWNED_BUF owner = {0};
    if (oidc_owner_is_hashed(subject))
        buf_append_string(&owner, name);
    else if (oidc_claims_put_owner(&owner, span_of_string(subject), err) < 0)
        return -1;
    snprintf(out_owner->text, sizeof(out_owner->text), "%s", buf_string(&owner));
    return 0;
}

/* A local user and an issuer's have no tokens here, but may have sessions of the console. */
static int parse_holder(const char *name, struct owner *out_owner, struct err *err)
{
    static const char prefix[] = "uid:";
    uint64_t uid;
    if (is_of_issuer(name))
        return parse_issuers_owner(name, out_owner, err);
    if (!span_starts_with(span_of_string(name), prefix) ||
        text_parse_u64(name + strlen(prefix), &uid) < 0)
        return parse_owner(name, out_owner, err);
    snprintf(out_owner->text, sizeof(out_owner->text), "%s%" PRIu64, prefix, uid);
    return 0;
}

static json_t *describe(const json_t *record)
{
    const json_t *standing = json_object_get(record, "standing");
    const char *policy = json_get_string(standing, "bound");
    struct clock_text creation = clock_format(json_get_integer(record, "created_ms"));
    struct clock_text expiry = clock_format(json_get_integer(record, "expires_ms"));
    // clang-format off
    return json_pack("{s:O, s:s, s:s*, s:b, s:O*, s:O*, s:O*, s:s*, s:s*}",
        "id", json_object_get(record, "id"),
        "owner", caller_owner_name(json_get_string(record, "owner")),
        "policy", policy && policy[0] ? policy : NULL,
        "admin", json_get_bool(standing, "operator") && !credential_is_console(record),
        "console", json_object_get(record, "console"),
        "sandbox", json_object_get(record, "sandbox"),
        "in_file", json_object_get(record, "filed"),
        "created_at", json_has(record, "created_ms") ? creation.text : NULL,
        "expires_at", json_has(record, "expires_ms") ? expiry.text : NULL);
    // clang-format on
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = json_get_integer(*(json_t *const *)a, "created_ms");
    int64_t second = json_get_integer(*(json_t *const *)b, "created_ms");
    return (first > second) - (first < second);
}

static int answer_with(struct local_client *client, const json_t *records, struct err *err)
{
    size_t count = json_array_size(records);
    OWNED json_t **sorted = calloc(count + 1, sizeof(void *));
    OWNED_JSON *entries = json_array();
    if (!records || !sorted)
        return err_no_memory(err);
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(records, i);
    qsort(sorted, count, sizeof(void *), compare_ages);
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(entries, describe(sorted[i])) < 0)
            return err_no_memory(err);
    local_accept(client, json_pack("{s:O}", "tokens", entries));
    return 0;
}

/* The operator may lend a sandbox of its own, but not give one owner another's. */
static int limit_to_sandbox(struct local_client *client, const struct owner *owner, json_t *record,
                            struct err *err)
{
    struct runtime *runtime = &client->server->runtime;
    const char *name = json_get_string(client->hello, "sandbox") ?: "";
    if (json_has(client->hello, "bound") || json_get_bool(client->hello, "admin"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A token for one sandbox works under that sandbox's policy. Leave out "
                       "--policy and --admin.");
    const struct sandbox *sandbox = registry_find(runtime, owner->text, name)
                                        ?: registry_find(runtime, client->caller.owner, name);
    if (!sandbox)
        return err_set(err, ERR_NOT_FOUND, "Neither %s nor you have a sandbox \"%.100s\".",
                       caller_owner_name(owner->text), name);
    if (json_object_set_new(record, "sandbox", json_string(sandbox->id.text)) < 0)
        return err_no_memory(err);
    return 0;
}

static int bind_policy(struct local_client *client, json_t *record, struct err *err)
{
    const char *name = json_get_string(client->hello, "bound") ?: "";
    CLEANUP(policy_free) struct policy policy = {0};
    if (json_has(client->hello, "bound") &&
        config_policy(&client->server->runtime.config, name, &policy, err) < 0)
        return -1;
    json_t *standing =
        json_pack("{s:s, s:b}", "bound", name, "operator", json_get_bool(client->hello, "admin"));
    return json_object_set_new(record, "standing", standing) < 0 ? err_no_memory(err) : 0;
}

static int do_create(struct local_client *client, struct err *err)
{
    const json_t *hello = client->hello;
    struct owner owner;
    if (parse_owner(json_get_string(hello, "owner"), &owner, err) < 0)
        return -1;

    if (client->server->runtime.config.cluster.is_joined && !json_has(hello, "sandbox"))
        return err_set(err, ERR_UNSUPPORTED,
                       "In a cluster, tokens come from the config's tokens_file, which all runners "
                       "read. Make an entry for it with: paddock token create %s --entry",
                       caller_owner_name(owner.text));

    bool expires = json_has(hello, "expires_seconds");
    double seconds = json_get_number(hello, "expires_seconds");
    if (expires && (seconds <= 0 || seconds > EXPIRES_SECONDS_MAX))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A token can expire within 100 years, and not at once. For one that never "
                       "does, leave out --expires.");
    OWNED_JSON *record =
        json_pack("{s:s, s:o*}", "owner", owner.text, "expires_ms",
                  expires ? json_integer(clock_wall_ms() + (json_int_t)(seconds * 1000)) : NULL);
    if (!record || expires != json_has(record, "expires_ms"))
        return err_no_memory(err);

    struct credential_secret secret;
    if ((json_has(hello, "sandbox") ? limit_to_sandbox(client, &owner, record, err)
                                    : bind_policy(client, record, err)) < 0 ||
        credentials_add(client->server->credentials, record, &secret, err) < 0)
        return -1;

    OWNED_JSON *answer = describe(record);
    if (json_object_set_new(answer, "token", json_string(secret.text)) < 0)
        return err_no_memory(err);
    local_accept(client, TAKE(answer));
    return 0;
}

static bool is_token_of(const json_t *record, const void *owner)
{
    return !credential_is_link(record) &&
           (!owner || strcmp(json_get_string(record, "owner"), owner) == 0);
}

static int do_list(struct local_client *client, struct err *err)
{
    struct owner owner;
    bool of_one = json_has(client->hello, "owner");
    if (of_one && parse_holder(json_get_string(client->hello, "owner"), &owner, err) < 0)
        return -1;
    OWNED_JSON *records =
        credentials_select(client->server->credentials, is_token_of, of_one ? owner.text : NULL);
    return answer_with(client, records, err);
}

/* The links of an issuer's user have no token here to end with. */
static bool is_revoked_with(const json_t *record, const void *owner)
{
    return is_of_issuer(owner) ? strcmp(json_get_string(record, "owner"), owner) == 0
                               : is_token_of(record, owner);
}

/* Takes those out of `records`, and returns the last one's id, or NULL. */
static const char *take_out_filed(json_t *records)
{
    const char *id = NULL;
    for (size_t i = json_array_size(records); i-- > 0;) {
        if (json_has(json_array_get(records, i), "filed")) {
            id = json_get_string(json_array_get(records, i), "id");
            json_array_remove(records, i);
        }
    }
    return id;
}

/* No message quotes `which`, since it may be a token. */
static int do_revoke(struct local_client *client, struct err *err)
{
    struct credentials *all = client->server->credentials;
    const char *which = json_get_string(client->hello, "which");
    json_t *one =
        which ? credentials_get(all, which) ?: credentials_find(all, span_of_string(which)) : NULL;

    struct owner owner;
    OWNED_JSON *records = NULL;
    if (one && !credential_is_link(one))
        records = json_pack("[O]", one);
    else if (parse_holder(which ?: json_get_string(client->hello, "owner"), &owner, err) == 0)
        records = credentials_select(all, is_revoked_with, owner.text);
    if (json_array_size(records) == 0)
        return err_set(err, ERR_NOT_FOUND, "No token has that %s. See: paddock token list",
                       which ? "id, text or owner" : "owner");

    OWNED_JSON *filed_id = json_string(take_out_filed(records));
    client->is_farewell = true; /* it may be revoking its own */
    if (credentials_revoke(all, records, err) < 0)
        return -1;
    if (filed_id)
        return err_set(err, ERR_CONFLICT,
                       "The token %s is in the config's tokens_file. To end it, take its entry out "
                       "of that file: its sha256 starts with that id.%s",
                       json_string_value(filed_id),
                       json_array_size(records) > 0
                           ? " The owner's tokens that are not in the file were revoked."
                           : "");
    return answer_with(client, records, err);
}

int local_serve_tokens(struct local_client *client, struct err *err)
{
    const char *action = json_get_string(client->hello, "action") ?: "";
    if (strcmp(action, "create") == 0)
        return do_create(client, err);
    if (strcmp(action, "list") == 0)
        return do_list(client, err);
    if (strcmp(action, "revoke") == 0)
        return do_revoke(client, err);
    return err_set(err, ERR_INVALID_ARGUMENT, "\"action\" must be create, list or revoke.");
}
