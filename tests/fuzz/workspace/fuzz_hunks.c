/* Two texts, with a NUL between them. The hunks, applied to the first, give the second. */
#include "integrations/cli/workspace/apply_hunks.h"
#include "tests/fuzz/fuzz.h"

static struct span take_line(struct span *rest)
{
    const uint8_t *end = memchr(rest->data, '\n', rest->length);
    struct span line = span_slice(*rest, 0, end ? (size_t)(end - rest->data) + 1 : SIZE_MAX);
    *rest = span_slice(*rest, line.length, SIZE_MAX);
    return line;
}

static void apply(struct span hunks, struct span old, struct buf *out)
{
    for (size_t taken = 0; hunks.length > 0;) {
        struct span line = take_line(&hunks);
        if (span_starts_with(line, "@@ -")) {
            size_t first = strtoul((const char *)line.data + strlen("@@ -"), NULL, 10);
            for (; taken + 1 < first; taken++)
                buf_append_span(out, take_line(&old));
            continue;
        }
        bool lacks_newline = span_starts_with(hunks, "\\");
        struct span text = span_slice(line, 1, line.length - 1 - lacks_newline);
        if (lacks_newline)
            take_line(&hunks);
        if (line.data[0] != '+') {
            FUZZ_REQUIRE(span_equal(text, take_line(&old)));
            taken++;
        }
        if (line.data[0] != '-')
            buf_append_span(out, text);
    }
    buf_append_span(out, old);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    struct span old = span_slice(input, 0, size > 0 ? strnlen((const char *)data, size) : 0);
    struct span new = span_slice(input, old.length + 1, SIZE_MAX);
    OWNED_BUF hunks = {0};
    OWNED_BUF applied = {0};
    hunks_append(&hunks, old, new);
    apply(buf_span(&hunks), old, &applied);
    FUZZ_REQUIRE(span_equal(buf_span(&applied), new));
    return 0;
}
