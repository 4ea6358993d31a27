/* A path, a NUL, and any bytes as a .gitignore, at the top and in a folder. */
#include "runtime/sync/ignore.h"
#include "runtime/sync/version.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF input = {0};
    OWNED_BUF path = {0};
    OWNED_BUF rebased = {0};
    OWNED_IGNORE top = {0};
    OWNED_IGNORE inner = {0};
    struct err err;
    buf_append(&input, data, size);
    const char *name = buf_string(&input);
    struct span rules = span_slice(buf_span(&input), strlen(name) + 1, SIZE_MAX);
    if (!sync_path_is_plain(name) || ignore_push(&top, "", rules, &err) < 0 ||
        ignore_push(&inner, "a", rules, &err) < 0)
        return 0;

    /* Rules say the same below their folder, wherever that is. */
    buf_printf(&path, "a/%s", name);
    FUZZ_REQUIRE(ignore_matches(&top, name, size % 2) ==
                 ignore_matches(&inner, buf_string(&path), size % 2));
    ignore_reaches_below(&top, name);
    ignore_rebase(rules, name, &rebased);
    return 0;
}
