#include "runtime/base/id.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* No i, l, o or u: ids get read aloud and retyped. */
static const char alphabet[] = "0123456789abcdefghjkmnpqrstvwxyz";

void id_random_bytes(void *out, size_t length)
{
    if (TEMP_FAILURE_RETRY(getrandom(out, length, 0)) != (ssize_t)length)
        abort();
}

struct sandbox_id sandbox_id_new(void)
{
    struct sandbox_id id = {SANDBOX_ID_PREFIX};
    uint8_t bytes[SANDBOX_ID_LENGTH];
    id_random_bytes(bytes, sizeof(bytes));
    for (size_t i = strlen(SANDBOX_ID_PREFIX); i < SANDBOX_ID_LENGTH; i++)
        id.text[i] = alphabet[bytes[i] % (sizeof(alphabet) - 1)];
    return id;
}

int sandbox_id_parse(const char *text, struct sandbox_id *out_id)
{
    size_t prefix = strlen(SANDBOX_ID_PREFIX);
    if (strlen(text) != SANDBOX_ID_LENGTH || strncmp(text, SANDBOX_ID_PREFIX, prefix) != 0 ||
        strspn(text + prefix, alphabet) != SANDBOX_ID_LENGTH - prefix)
        return -1;
    memcpy(out_id->text, text, sizeof(out_id->text));
    return 0;
}

struct request_id request_id_new(void)
{
    struct request_id id;
    id_random_bytes(id.bytes, sizeof(id.bytes));
    return id;
}

bool request_id_equal(const struct request_id *a, const struct request_id *b)
{
    return memcmp(a->bytes, b->bytes, sizeof(a->bytes)) == 0;
}
