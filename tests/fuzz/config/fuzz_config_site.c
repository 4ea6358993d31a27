/* The input as Host, as Origin, and as the name of a preview. */
#include "runtime/config/site.h"
#include "tests/fuzz/fuzz.h"

/* The plain form means the same. */
static void check_origin(const struct site_origin *origin)
{
    OWNED_BUF plain = {0};
    struct site_origin again;
    site_origin_put(&plain, origin);
    FUZZ_REQUIRE(origin->authority.port != 0 && !strpbrk(origin->authority.host, "/@?#\\[] \r\n"));
    FUZZ_REQUIRE(site_origin_parse(buf_span(&plain), &again) == 0);
    FUZZ_REQUIRE(site_origin_equal(origin, &again));
    FUZZ_REQUIRE(origin->authority.is_address == again.authority.is_address);
}

/* A preview has one name under each domain. */
static void check_preview(const char *host)
{
    static const struct site site = {.preview_domain = "localhost"};
    struct err err;
    struct sandbox_id sandbox;
    uint16_t port;
    struct site_origin origin;
    if (!site_is_preview(&site, host, &sandbox, &port))
        return;
    FUZZ_REQUIRE(port != 0 && site_preview_origin(&site, &sandbox, port, &origin, &err) == 0);
    FUZZ_REQUIRE(strcmp(origin.authority.host, host) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct site_origin origin = {0};
    if (site_authority_parse(span_of(data, size), &origin.authority) == 0) {
        origin.authority.port = origin.authority.port ?: 80;
        check_origin(&origin);
    }
    if (site_origin_parse(span_of(data, size), &origin) == 0)
        check_origin(&origin);

    OWNED_BUF text = {0};
    buf_append(&text, data, size);
    check_preview(buf_string(&text));
    return 0;
}
