/* Checks what the operator says about a secret, and brings it into its plain form. */
#include "runtime/gateway/secrets/secret.h"

#include <ctype.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "runtime/base/text.h"

#define NAME_BYTES_MAX 128
#define OWNER_BYTES_MAX 128
#define METHOD_BYTES_MAX 32
#define PATH_BYTES_MAX 1024
#define HTTPS_PORT 443

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static bool is_made_of(const char *text, const char *alphabet, size_t max_bytes)
{
    size_t length = strspn(text, alphabet);
    return length > 0 && length <= max_bytes && text[length] == '\0';
}

static int read_identity(struct secret *secret, const json_t *request, struct err *err)
{
    const char *name = json_get_string(request, "name");
    if (!name || !is_made_of(name, LETTERS "0123456789_", NAME_BYTES_MAX) || isdigit(name[0]))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A secret is named like an environment variable, such as GITHUB_TOKEN: up "
                       "to %d letters, digits and underscores, with no digit first.",
                       NAME_BYTES_MAX);

    const char *owner = json_get_string(request, "owner");
    if (json_has(request, "owner") &&
        !(owner && is_made_of(owner, LETTERS "0123456789_-.:@+", OWNER_BYTES_MAX)))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "An owner is up to %d letters, digits and _-.:@+, such as uid:1000.",
                       OWNER_BYTES_MAX);

    secret->exposed = json_get_bool(request, "expose");
    secret->record =
        json_pack("{ss ss* sb}", "name", name, "owner", owner, "expose", secret->exposed);
    if (!secret->record)
        return err_no_memory(err);
    secret->name = json_get_string(secret->record, "name");
    secret->owner = json_get_string(secret->record, "owner");

    uint8_t digest[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)name, strlen(name), digest))
        return err_no_memory(err);
    size_t at = (size_t)sprintf(secret->placeholder, SECRET_PLACEHOLDER_PREFIX);
    text_encode_hex(secret->placeholder + at,
                    span_of(digest, (SECRET_PLACEHOLDER_LENGTH - at) / 2));
    return 0;
}

static int read_value(struct secret *secret, const json_t *request, struct err *err)
{
    struct buf *value = &secret->value;
    if (text_decode_base64(value, json_get_span(request, "value")) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The value is not in base64.");
    if (value->failed)
        return err_no_memory(err);
    if (value->length == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "The value is empty.");
    if (value->length > SECRET_VALUE_MAX)
        return err_set(err, ERR_LIMIT, "The value is longer than %d bytes.", (int)SECRET_VALUE_MAX);

    const char *text = buf_string(value);
    if (!secret->exposed && strcspn(text, "\r\n") < value->length)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The value holds a line break or a NUL, so it can't go in an HTTP header. "
                       "With --expose, text of several lines can be handed in as a variable.");
    if (secret->exposed && (strlen(text) < value->length || !text_is_utf8(buf_span(value))))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "An exposed value becomes an environment variable, so it must be UTF-8 "
                       "text without a NUL. Encode it first, with base64 for example.");
    return 0;
}

/* Each of these checks one item of a list, and appends its plain form. */
typedef int item_reader(struct secret *secret, const char *text, struct buf *out, struct err *err);

static int read_host(struct secret *secret, const char *text, struct buf *out, struct err *err)
{
    struct rule rule;
    if (rule_parse(text, &rule, err) < 0)
        return -1;
    if (rule.kind == RULE_SUBNET)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is an address, and a secret goes only to a name that a certificate "
                       "vouches for. A policy's `hosts` can give an address a name.",
                       text);
    rule_format(out, &rule);
    if (rule.first_port == 0)
        rule.first_port = rule.last_port = HTTPS_PORT;

    struct rule *hosts = reallocarray(secret->hosts, secret->host_count + 1, sizeof(rule));
    if (!hosts)
        return err_no_memory(err);
    secret->hosts = hosts;
    hosts[secret->host_count++] = rule;
    return 0;
}

static int read_method(struct secret *secret UNUSED, const char *text, struct buf *out,
                       struct err *err)
{
    if (!is_made_of(text, LETTERS "-", METHOD_BYTES_MAX))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"%.40s\" is not an HTTP method, such as GET.",
                       text);
    for (; *text; text++)
        buf_append_byte(out, (uint8_t)toupper(*text));
    return 0;
}

static int read_path(struct secret *secret UNUSED, const char *text, struct buf *out,
                     struct err *err)
{
    if (text[0] != '/' || !is_made_of(text, LETTERS "0123456789/%-._~!$&'()+,;=:@", PATH_BYTES_MAX))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"%.80s\" is not the start of a path, such as /repos/acme. It covers all "
                       "that is below it, and takes no wildcard and no query.",
                       text);
    size_t length = strlen(text);
    while (length > 1 && text[length - 1] == '/')
        length--;
    buf_append(out, text, length);
    return 0;
}

static int read_list(struct secret *secret, const json_t *request, const char *key,
                     item_reader *read_item, struct err *err)
{
    const json_t *given = json_object_get(request, key);
    if (given && (!json_is_array(given) || json_array_size(given) > SECRET_LIST_MAX))
        return err_set(err, ERR_INVALID_ARGUMENT, "A secret takes a list of at most %d %s.",
                       SECRET_LIST_MAX, key);

    json_t *list = json_array();
    if (json_object_set_new(secret->record, key, list) < 0)
        return err_no_memory(err);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        const char *text = json_string_value(item);
        if (!text || strlen(text) != json_string_length(item))
            return err_set(err, ERR_INVALID_ARGUMENT, "A secret's %s must be text.", key);

        OWNED_BUF plain = {0};
        if (read_item(secret, text, &plain, err) < 0)
            return -1;
        if (plain.failed || json_array_append_new(list, json_string(buf_string(&plain))) < 0)
            return err_no_memory(err);
    }
    return 0;
}

int secret_new(const json_t *request, struct secret **out_secret, struct err *err)
{
    OWNED_SECRET *secret = calloc(1, sizeof(*secret));
    if (!secret)
        return err_no_memory(err);
    if (read_identity(secret, request, err) < 0 ||
        read_list(secret, request, "hosts", read_host, err) < 0 ||
        read_list(secret, request, "methods", read_method, err) < 0 ||
        read_list(secret, request, "paths", read_path, err) < 0 ||
        read_value(secret, request, err) < 0)
        return -1;

    if (!secret->exposed && secret->host_count == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Say where %s may go, with --host.",
                       secret->name);
    if (secret->exposed && (json_array_size(json_object_get(secret->record, "methods")) > 0 ||
                            json_array_size(json_object_get(secret->record, "paths")) > 0))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "An exposed secret can't be held to methods or paths: the sandbox has its "
                       "value.");
    *out_secret = TAKE(secret);
    return 0;
}

int secret_check_for_slips(const struct secret *secret, struct err *err)
{
    static const char *const reserved[] = {"PATH", "HOME", "USER", "SHELL", "LANG"};
    bool is_reserved = span_starts_with(span_of_string(secret->name), "LD_");
    for (size_t i = 0; i < ARRAY_LENGTH(reserved); i++)
        is_reserved |= strcmp(secret->name, reserved[i]) == 0;
    if (is_reserved)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "A secret named %s would replace a variable that programs need to run. "
                       "Choose another name.",
                       secret->name);
    if (secret->exposed)
        return 0;

    struct span value = buf_span(&secret->value);
    if (isblank(value.data[0]) || isblank(value.data[value.length - 1]))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The value starts or ends with a space or a tab, which an HTTP header "
                       "would lose. Remove it.");
    if (span_starts_with(value, "\xEF\xBB\xBF") || span_starts_with(value, "\xFF\xFE") ||
        span_starts_with(value, "\xFE\xFF"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "The value starts with a byte order mark. Save it as UTF-8 without one.");
    return 0;
}

void secret_free(struct secret **secret)
{
    OWNED struct secret *freeing = TAKE(*secret);
    if (!freeing)
        return;
    if (freeing->value.data)
        explicit_bzero(freeing->value.data, freeing->value.capacity);
    buf_free(&freeing->value);
    json_decref(freeing->record);
    free(freeing->hosts);
}
