/* Any bytes as the listing of a git config. A sandbox gets no section beyond the harmless ones. */
#include "integrations/cli/workspace/repository_state.h"
#include "tests/fuzz/fuzz.h"

static bool is_harmless(struct span line)
{
    static const char *const starts[] = {"\t",      "[core]",     "[gc]",
                                         "[user]",  "[init]",     "[remote",
                                         "[branch", "[submodule", "[extensions]"};
    for (size_t i = 0; i < ARRAY_LENGTH(starts); i++)
        if (span_starts_with(line, starts[i]))
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(settings_free) struct settings settings = {0};
    OWNED_BUF listing = {0};
    struct err err;
    buf_append(&listing, data, size);
    FUZZ_REQUIRE(settings_parse(buf_span(&listing), "/project", &settings, &err) == 0);
    for (const char *line = buf_string(&settings.config); *line; line = strchr(line, '\n') + 1)
        FUZZ_REQUIRE(is_harmless(span_of_string(line)));
    return 0;
}
