/* The input is a glob, a NUL, and a path. */
#include "runtime/init/files/glob.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF input = {0};
    buf_append(&input, data, MIN(size, 2 * KIB));
    buf_append_byte(&input, '\0');
    char *text = (char *)input.data;
    char *path = text + strlen(text) + 1;

    struct err err;
    CLEANUP(glob_free) struct glob glob = {0};
    if (glob_parse(&glob, text, &err) < 0 || !glob_matches(&glob, path) || glob.inverted)
        return 0;

    /* A walk must enter each folder on the way to a match. */
    char *slash = strrchr(path, '/');
    if (slash && slash[1] != '\0' && strcmp(slash, "/.") != 0) {
        *slash = '\0';
        FUZZ_REQUIRE(glob_may_match_below(&glob, path));
    }
    return 0;
}
