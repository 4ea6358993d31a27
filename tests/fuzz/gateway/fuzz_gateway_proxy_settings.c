#include "runtime/network/proxy_settings.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF text = {0};
    buf_append_span(&text, span_of(data, size));
    no_proxy_has(buf_string(&text), &(struct host_name){"a.test"}, NULL, 80);
    no_proxy_has(buf_string(&text), NULL, &(struct address){{[15] = 1}}, 80);

    struct err err;
    struct proxy_url url;
    if (proxy_url_parse(buf_string(&text), &url, &err) < 0)
        return 0;
    /* No password makes a second header. */
    OWNED_BUF line = url.authorization;
    FUZZ_REQUIRE(line.length == 0 || strcspn(buf_string(&line), "\r\n") == line.length - 2);
    FUZZ_REQUIRE(url.port != 0 && url.host[0] != '\0');
    return 0;
}
