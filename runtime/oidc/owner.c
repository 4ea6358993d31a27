#include "runtime/oidc/owner.h"

#include <ctype.h>

/* No plain name has a colon, so none can pass for the hash of another. */
#define HASH_PREFIX "sha256:"
#define HASH_DIGITS 40

static bool is_plain(struct span name)
{
    for (size_t i = 0; i < name.length; i++) {
        uint8_t byte = name.data[i];
        if (!isalnum(byte) && (i == 0 || byte == '\0' || !strchr("._@-", byte)))
            return false;
    }
    return name.length > 0 && strlen(OIDC_OWNER_PREFIX) + name.length <= OIDC_OWNER_MAX;
}

void oidc_owner_put(struct buf *out, struct span name, const char *hash)
{
    buf_append_string(out, OIDC_OWNER_PREFIX);
    if (is_plain(name))
        buf_append_span(out, name);
    else
        buf_printf(out, HASH_PREFIX "%.*s", HASH_DIGITS, hash);
}

bool oidc_owner_is_hashed(const char *name)
{
    return span_starts_with(span_of_string(name), HASH_PREFIX) &&
           strlen(name) == strlen(HASH_PREFIX) + HASH_DIGITS &&
           strspn(name + strlen(HASH_PREFIX), "0123456789abcdef") == HASH_DIGITS;
}
