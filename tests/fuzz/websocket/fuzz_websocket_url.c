/* What is taken can't break out of a request's first line, and means the same when written out. */
#include "integrations/remote/url.h"
#include "tests/fuzz/fuzz.h"

static void check(struct span text)
{
    struct url url;
    struct err err;
    if (url_parse(text, &url, &err) < 0)
        return;
    FUZZ_REQUIRE(url.prefix[0] == '\0' || url.prefix[0] == '/');
    FUZZ_REQUIRE(!strpbrk(url.prefix, " \t\r\n?#"));

    struct url again;
    OWNED_BUF written = {0};
    site_origin_put(&written, &url.origin);
    buf_printf(&written, "%s/mcp", url.prefix);
    FUZZ_REQUIRE(url_parse(buf_span(&written), &again, &err) == 0);
    FUZZ_REQUIRE(site_origin_equal(&url.origin, &again.origin));
    FUZZ_REQUIRE(strcmp(url.prefix, again.prefix) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF with_scheme = {0};
    buf_append_string(&with_scheme, "wss://");
    buf_append(&with_scheme, data, size);
    check(span_of(data, size));
    check(buf_span(&with_scheme));
    return 0;
}
