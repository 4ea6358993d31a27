/* Any bytes as a name in a file link's URL, as a name to download under, and as a Range. */
#include "mcp-server/edge/files/names.h"
#include "runtime/base/text.h"
#include "tests/fuzz/fuzz.h"

static bool is_name(struct span text)
{
    return text_is_utf8(text) && !memchr(text.data, '\0', text.length);
}

static void check_escapes(struct span input)
{
    OWNED_BUF name = {0};
    if (names_unescape(&name, input) == 0)
        FUZZ_REQUIRE(is_name(buf_span(&name)));

    OWNED_BUF escaped = {0};
    OWNED_BUF again = {0};
    text_encode_percent(&escaped, input, "");
    FUZZ_REQUIRE((names_unescape(&again, buf_span(&escaped)) == 0) == is_name(input));
    FUZZ_REQUIRE(!is_name(input) || span_equal(buf_span(&again), input));
}

/* No name may end the quoted string, or the line. */
static void check_disposition(struct span input)
{
    OWNED_BUF line = {0};
    names_put_disposition(&line, input);
    size_t quotes = 0;
    for (size_t i = 0; i < line.length - strlen("\r\n"); i++) {
        FUZZ_REQUIRE(line.data[i] >= ' ' && line.data[i] <= '~' && line.data[i] != '\\');
        quotes += line.data[i] == '"';
    }
    FUZZ_REQUIRE(quotes == 2);
}

static void check_range(struct span input)
{
    OWNED_BUF value = {0};
    buf_append_string(&value, "bytes=");
    buf_append_span(&value, input);
    struct byte_range range;
    if (names_parse_range(input, &range) || names_parse_range(buf_span(&value), &range))
        FUZZ_REQUIRE(range.offset <= INT64_MAX && range.length <= INT64_MAX &&
                     (range.from_end ? range.offset == 0 : range.length > 0));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_escapes(span_of(data, size));
    check_disposition(span_of(data, size));
    check_range(span_of(data, size));
    return 0;
}
