/* Words, with NULs between them, as a command line and as the times that flags take. */
#include "integrations/cli/amount.h"
#include "integrations/cli/arguments.h"
#include "runtime/base/buf.h"
#include "tests/fuzz/fuzz.h"

#define WORDS_MAX 32
#define SECONDS_MAX 100000000

static const struct flag flags[] = {
    {"env", 'e', "NAME=VALUE", ""},
    {"name", 'n', "NAME", ""},
    {"tty", 't', NULL, ""},
    {"json", 0, NULL, ""},
    {0},
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF text = {0};
    char *words[WORDS_MAX + 1] = {0};
    size_t count = 0;
    buf_append(&text, data, size);
    for (size_t at = 0; at < text.length && count < WORDS_MAX; at += strlen(words[count++]) + 1)
        words[count] = (char *)text.data + at;

    struct err err;
    struct arguments arguments = {0};
    const struct syntax syntax = {flags, NAMES("env"), 0, WORDS_MAX, size % 2};
    if (arguments_parse(&arguments, &syntax, words, &err) == 0) {
        FUZZ_REQUIRE(arguments.operand_count <= count);
        FUZZ_REQUIRE(!arguments.operands[arguments.operand_count]);
        FUZZ_REQUIRE(
            !arguments_find_stray(&arguments, NAMES("env", "name", "tty", "json", "help")));
    }
    arguments_free(&arguments);

    uint64_t seconds;
    if (amount_parse_seconds(buf_string(&text), SECONDS_MAX, &seconds) == 0)
        FUZZ_REQUIRE(seconds > 0 && seconds <= SECONDS_MAX);
    amount_since(buf_string(&text));
    return 0;
}
