#include "runtime/gateway/inspect/inject.h"

#include <ctype.h>

#include "runtime/base/text.h"
#include "runtime/gateway/protocol.h"
#include "runtime/gateway/secrets/secret.h"

#define BASIC "Basic "
/* The mask learns each Basic header in many forms, and every response is searched for them all. */
#define BASIC_PER_REQUEST_MAX 2
#define BASIC_BYTES_MAX KIB /* with placeholders, since a value alone may be longer */
#define BASIC_SECRETS_MAX 2 /* the user and the password */

/* How one family of encoders writes the bytes that aren't letters or digits. */
struct escaping {
    const char *plain;       /* left as they are */
    const char *backslashed; /* get a backslash in front */
    const char *prefix;      /* for the rest, before two hex digits */
    bool upper_case;
    bool plus_for_space;
};

#define JSON_PLAIN " !#$%()*,-.:;?@[]^_`{|}~"

static const struct escaping escapings[] = {
    {JSON_PLAIN "/<>&'+=", "\"\\", "\\u00", false, false}, /* JSON */
    {JSON_PLAIN "<>&'+=", "\"\\/", "\\u00", false, false}, /* PHP's */
    {JSON_PLAIN "/'+=", "\"\\", "\\u00", false, false},    /* Go's */
    {JSON_PLAIN "/+", "\"\\", "\\u00", false, false},      /* Gson's */
    {JSON_PLAIN "/=", "\\", "\\u00", true, false},         /* .NET's */
    {"-._~", "", "%", true, false},                        /* URLs */
    {"-._~", "", "%", false, false},
    {"-._~/", "", "%", true, false},     /* Python's quote() */
    {"-._~!*'()", "", "%", true, false}, /* JavaScript's */
    {"-._~", "", "%", true, true},       /* forms */
};

static void learn(struct mask *mask, const struct buf *form, struct span part)
{
    mask->values.failed |= form->failed;
    mask_add(mask, part);
}

static void learn_escaped(struct mask *mask, struct span value, const struct escaping *escaping)
{
    OWNED_BUF form = {0};
    for (size_t i = 0; i < value.length; i++) {
        uint8_t byte = value.data[i];
        if (isalnum(byte) || strchr(escaping->plain, byte))
            buf_append_byte(&form, byte);
        else if (byte == ' ' && escaping->plus_for_space)
            buf_append_byte(&form, '+');
        else if (strchr(escaping->backslashed, byte))
            buf_printf(&form, "\\%c", byte);
        else
            buf_printf(&form, escaping->upper_case ? "%s%02X" : "%s%02x", escaping->prefix, byte);
    }
    learn(mask, &form, buf_span(&form));
}

void inject_learn_forms(struct mask *mask, struct span value)
{
    mask_add(mask, value);
    for (size_t i = 0; i < ARRAY_LENGTH(escapings); i++)
        learn_escaped(mask, value, &escapings[i]);
}

void inject_prepare_mask(const struct injection *injection)
{
    const struct inspection *inspection = injection->inspection;
    const struct secret_grants *grants = inspection->grants;
    for (size_t i = 0; i < json_array_size(grants->names); i++) {
        const struct secret *secret = secrets_granted(grants, i);
        if (secret && secret_goes_to(secret, inspection->name, inspection->port)) {
            inject_learn_forms(injection->mask, buf_span(&secret->value));
            /* For a Basic header that was sent on another connection. */
            mask_add_base64(injection->mask, buf_span(&secret->value));
        }
    }
}

void inject_learn_all(struct mask *mask, const struct inspection *inspection)
{
    const struct secret_grants *grants = inspection->grants;
    for (size_t i = 0; i < json_array_size(grants->names); i++) {
        const struct secret *secret = secrets_granted(grants, i);
        if (secret)
            inject_learn_forms(mask, buf_span(&secret->value));
    }
    if (!inspection->exposed)
        return;

    mask->values.failed |= inspection->exposed->values.failed;
    struct wire values = wire_of(buf_span(&inspection->exposed->values));
    for (struct span value; (value = wire_get_bytes(&values)).length > 0;) {
        inject_learn_forms(mask, value);
        mask_add_lines(mask, value);
    }
}

/* The secret for this host whose placeholder starts `text`, or NULL. */
static const struct secret *find_secret(const struct inspection *inspection, struct span text)
{
    if (!span_starts_with(text, SECRET_PLACEHOLDER_PREFIX))
        return NULL;
    for (size_t i = 0; i < json_array_size(inspection->grants->names); i++) {
        const struct secret *secret = secrets_granted(inspection->grants, i);
        if (secret && span_starts_with(text, secret->placeholder) &&
            secret_goes_to(secret, inspection->name, inspection->port))
            return secret;
    }
    return NULL;
}

/* Some frameworks let these fields stand in for the request line. */
static const struct {
    const char *field;
    const char *limit;
} overrides[] = {
    {"X-HTTP-Method-Override", "methods"},
    {"X-HTTP-Method", "methods"},
    {"X-Method-Override", "methods"},
    {"X-Original-URL", "paths"},
    {"X-Rewrite-URL", "paths"},
};

static bool has_alias(const struct http_head *head, const char *name)
{
    struct wire fields = wire_of(buf_span(&head->fields));
    for (struct http_field field; http_next_field(&fields, &field);)
        if (http_may_mean(field.name, name))
            return true;
    return false;
}

static int check_size(const struct buf *head, struct err *err)
{
    if (head->length > 2 * HTTP_HEAD_MAX)
        return err_set(err, ERR_LIMIT, "With its secrets put in, the head is too large.");
    return 0;
}

static int check_use(const struct injection *injection, const struct secret *secret,
                     struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(overrides); i++)
        if (json_array_size(json_object_get(secret->record, overrides[i].limit)) > 0 &&
            has_alias(injection->head, overrides[i].field))
            return err_set(err, ERR_DENIED,
                           "The secret %s is limited to some %s, so it can't be sent with %s.",
                           secret->name, overrides[i].limit, overrides[i].field);
    return secret_check_request(secret, injection->head->method, injection->target, err);
}

/* Appends `text` with the values put in. Returns how many, or -1. */
static int substitute(struct injection *injection, struct span text, struct buf *out,
                      struct err *err)
{
    int count = 0;
    size_t copied = 0;
    for (size_t at = 0; at + SECRET_PLACEHOLDER_LENGTH <= text.length; at++) {
        const struct secret *secret =
            find_secret(injection->inspection, span_slice(text, at, SIZE_MAX));
        if (!secret)
            continue;
        if (check_use(injection, secret, err) < 0 || check_size(out, err) < 0)
            return -1;
        buf_append_span(out, span_slice(text, copied, at - copied));
        buf_append_span(out, buf_span(&secret->value));
        copied = at + SECRET_PLACEHOLDER_LENGTH;
        at = copied - 1;
        injection->has_secret = true;
        if (injection->used && json_object_set(injection->used, secret->name, json_true()) < 0)
            return err_no_memory(err);
        count++;
    }
    buf_append_span(out, span_slice(text, copied, SIZE_MAX));
    return count;
}

static bool decode_basic(struct span value, struct buf *out)
{
    return http_starts_with(value, BASIC) &&
           text_decode_base64(out, span_slice(value, strlen(BASIC), SIZE_MAX)) >= 0;
}

/* As substitute(), inside Basic credentials. It appends nothing unless it put a value in. */
static int substitute_basic(struct injection *injection, struct span value, struct buf *out,
                            struct err *err)
{
    OWNED_BUF given = {0};
    if (!decode_basic(value, &given))
        return 0;

    OWNED_BUF real = {0};
    int count = substitute(injection, buf_span(&given), &real, err);
    if (count <= 0)
        return count;
    if (++injection->basic_count > BASIC_PER_REQUEST_MAX || given.length > BASIC_BYTES_MAX ||
        count > BASIC_SECRETS_MAX)
        return err_set(err, ERR_LIMIT,
                       "Secrets go into at most %d Basic credentials of a request, each with up "
                       "to %d bytes and %d placeholders.",
                       BASIC_PER_REQUEST_MAX, (int)BASIC_BYTES_MAX, BASIC_SECRETS_MAX);

    OWNED_BUF sent = {0};
    text_encode_base64(&sent, buf_span(&real));
    size_t known_bytes = injection->mask->values.length;
    inject_learn_forms(injection->mask, buf_span(&sent));
    injection->new_basic_count += injection->mask->values.length > known_bytes;
    buf_printf(out, BASIC "%s", buf_string(&sent));
    out->failed |= given.failed || real.failed || sent.failed;
    return count;
}

int inject_field(struct injection *injection, struct http_field field, struct buf *out,
                 struct err *err)
{
    buf_append_span(out, field.name);
    buf_append_string(out, ": ");
    int count = substitute_basic(injection, field.value, out, err);
    if (count == 0)
        count = substitute(injection, field.value, out, err);
    buf_append_string(out, "\r\n");
    return count < 0 ? -1 : check_size(out, err);
}

static const struct secret *find_left_out(const struct inspection *inspection, bool injects,
                                          struct span text)
{
    if (text.length < SECRET_PLACEHOLDER_LENGTH ||
        !memmem(text.data, text.length, SECRET_PLACEHOLDER_PREFIX,
                strlen(SECRET_PLACEHOLDER_PREFIX)))
        return NULL;
    for (size_t i = 0; i < json_array_size(inspection->grants->names); i++) {
        const struct secret *secret = secrets_granted(inspection->grants, i);
        if (secret && !secret->exposed &&
            !(injects && secret_goes_to(secret, inspection->name, inspection->port)) &&
            memmem(text.data, text.length, secret->placeholder, SECRET_PLACEHOLDER_LENGTH))
            return secret;
    }
    return NULL;
}

void inject_report_left_out(const struct injection *injection, bool injects)
{
    const struct inspection *inspection = injection->inspection;
    const struct secret *secret = NULL;
    struct wire fields = wire_of(buf_span(&injection->head->fields));
    for (struct http_field field; !secret && http_next_field(&fields, &field);) {
        OWNED_BUF basic = {0};
        secret = find_left_out(inspection, injects,
                               decode_basic(field.value, &basic) ? buf_span(&basic) : field.value);
    }
    if (!secret)
        return;

    OWNED_BUF detail = {0};
    buf_printf(&detail, "%s was not put in: it goes only to ", secret->name);
    const json_t *hosts = json_object_get(secret->record, "hosts");
    for (size_t i = 0; i < json_array_size(hosts); i++) {
        const char *host = json_string_value(json_array_get(hosts, i));
        buf_printf(&detail, "%shttps://%s%s", i > 0 ? ", " : "", host,
                   strchr(host, ':') ? "" : ":443");
    }
    buf_append_byte(&detail, '.');
    inspection->deny(inspection, DENIAL_UPSTREAM, buf_string(&detail));
}
