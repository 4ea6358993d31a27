#include "integrations/cli/tokens_file.h"

#include <ctype.h>
#include <time.h>

#include "integrations/cli/entries_file.h"
#include "integrations/cli/hash.h"
#include "runtime/base/text.h"
#include "runtime/config/token.h"
#include "runtime/json/schema.h"

#define RANDOM_BYTES 24

static int read_hash(const json_t *entry, struct hash *out_hash, struct err *err)
{
    if (json_has(entry, "token") == json_has(entry, "sha256"))
        return err_set(err, ERR_INVALID_ARGUMENT, "An entry needs either \"token\" or \"sha256\".");
    if (json_has(entry, "sha256")) {
        for (size_t i = 0; i < sizeof(out_hash->hex); i++)
            out_hash->hex[i] = (char)tolower(json_get_string(entry, "sha256")[i]);
        return 0;
    }
    if (token_is_guessable(json_get_span(entry, "token")))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The token could be guessed: it needs at least %d random letters and digits "
                       "after " TOKEN_PREFIX ". Make one with: paddock token create OWNER --entry",
                       TOKEN_RANDOM_MIN);
    return hash_of(json_get_span(entry, "token"), out_hash, err);
}

/* As RFC 3339 has it, which allows a space for the T. A fraction of a second is dropped. */
static int read_expiry(const char *text, json_int_t *out_ms, struct err *err)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    rest = rest && *rest && strchr("Tt ", *rest) ? strptime(rest + 1, "%H:%M:%S", &parts) : NULL;
    if (rest && *rest == '.')
        rest += 1 + strspn(rest + 1, "0123456789");
    rest = rest ? strptime(rest, "%z", &parts) : NULL;
    if (!rest || *rest)
        return err_set(
            err, ERR_INVALID_ARGUMENT,
            "\"expires_at\" must be a time with its zone, such as 2030-01-31T12:00:00Z.");
    long offset_seconds = parts.tm_gmtoff;
    *out_ms = ((json_int_t)timegm(&parts) - offset_seconds) * 1000;
    return 0;
}

/* These are shown and logged. */
static int check_names(const json_t *entry, struct err *err)
{
    if (span_starts_with(json_get_span(entry, "owner"), TOKEN_PREFIX) ||
        span_starts_with(json_get_span(entry, "policy"), TOKEN_PREFIX))
        return err_set(err, ERR_INVALID_ARGUMENT, "An owner or a policy is a name, not a token.");
    return 0;
}

static int add_entry(const struct entries_file *file, size_t index, json_t *by_hash,
                     struct err *err)
{
    const json_t *entry = json_array_get(file->entries, index);
    const char *expiry = json_get_string(entry, "expires_at");
    json_int_t expires_ms = 0;
    struct hash hash;
    if (check_names(entry, err) < 0)
        return entries_file_blame(file, index, NULL, err);
    if (read_hash(entry, &hash, err) < 0)
        return entries_file_blame(file, index, "token", err);
    if (expiry && read_expiry(expiry, &expires_ms, err) < 0)
        return entries_file_blame(file, index, "expires_at", err);
    if (json_has(by_hash, hash.hex)) {
        err_record(err, ERR_INVALID_ARGUMENT, "An earlier entry has the same token.");
        return entries_file_blame(file, index, NULL, err);
    }

    // clang-format off
    json_t *terms = json_pack("{s:O, s:s, s:b}",
        "owner", json_object_get(entry, "owner"),
        "policy", json_get_string(entry, "policy") ?: "",
        "admin", json_get_bool(entry, "admin"));
    // clang-format on
    if (json_object_set_new(by_hash, hash.hex, terms) < 0 ||
        (expiry && json_object_set_new(terms, "expires_ms", json_integer(expires_ms)) < 0))
        return err_no_memory(err);
    return 0;
}

int tokens_file_read(const char *path, json_t **out_tokens, struct err *err)
{
    OWNED_ENTRIES_FILE file = {0};
    OWNED_JSON *by_hash = json_object();
    if (entries_file_read(&file, path, "tokens", err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(file.entries); i++)
        if (add_entry(&file, i, by_hash, err) < 0)
            return -1;
    *out_tokens = TAKE(by_hash);
    return 0;
}

int tokens_file_make_entry(json_t *terms, struct buf *out_token, struct err *err)
{
    const json_t *list =
        json_object_get(json_object_get(schema_find("tokens.json"), "properties"), "tokens");
    if (check_names(terms, err) < 0 ||
        schema_check(json_object_get(list, "items"), &terms, 0, NULL, err) < 0)
        return -1;

    uint8_t bytes[RANDOM_BYTES];
    char digits[2 * RANDOM_BYTES + 1];
    id_random_bytes(bytes, sizeof(bytes));
    text_encode_hex(digits, span_of(bytes, sizeof(bytes)));
    buf_printf(out_token, TOKEN_PREFIX "%s", digits);

    struct hash hash;
    if (out_token->failed)
        return err_no_memory(err);
    if (hash_of(buf_span(out_token), &hash, err) < 0)
        return -1;
    return json_object_set_new(terms, "sha256", json_string(hash.hex)) < 0 ? err_no_memory(err) : 0;
}
