/* Any bytes as a request, as each operation's reply, and as rows. */
#include "runtime/init/files/protocol.h"
#include "tests/fuzz/fuzz.h"

static void check_request(struct span input)
{
    struct err err;
    struct files_request request;
    if (files_request_get(input, &request, &err) < 0)
        return;

    OWNED_BUF first = {0};
    OWNED_BUF second = {0};
    files_request_put(&first, &request);
    struct span fields = span_slice(buf_span(&first), sizeof(uint32_t), SIZE_MAX);
    FUZZ_REQUIRE(fields.length <= input.length && files_request_get(fields, &request, &err) == 0);
    files_request_put(&second, &request);
    FUZZ_REQUIRE(span_equal(buf_span(&first), buf_span(&second)));
}

static void check_reply(struct span input, uint8_t operation)
{
    struct err err;
    struct files_reply reply;
    if (files_reply_get(input, operation, &reply, &err) < 0) {
        FUZZ_REQUIRE(err.code < ERR_CODE_COUNT && text_is_utf8(span_of_string(err.message)));
        return;
    }

    OWNED_BUF again = {0};
    files_reply_put(&again, operation, &reply);
    FUZZ_REQUIRE(again.length <= input.length);
    if (operation == FILES_READ)
        FUZZ_REQUIRE(charset_name(reply.read.charset) != NULL);
}

static void check_rows(struct span input)
{
    OWNED_BUF again = {0};
    struct wire rows = wire_of(input);
    for (struct files_entry entry; files_entry_next(&rows, &entry);)
        files_entry_put(&again, &entry);
    FUZZ_REQUIRE(again.length <= input.length);

    buf_truncate(&again, 0);
    rows = wire_of(input);
    for (struct files_line line; files_line_next(&rows, &line);)
        files_line_put(&again, &line);
    FUZZ_REQUIRE(again.length <= input.length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_request(span_of(data, size));
    for (int operation = FILES_READ; operation <= FILES_UNAPPLIED; operation++)
        check_reply(span_of(data, size), operation);
    check_rows(span_of(data, size));
    return 0;
}
