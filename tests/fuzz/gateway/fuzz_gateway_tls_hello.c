#include "runtime/gateway/tls_hello.h"
#include "tests/fuzz/fuzz.h"

static void put_records(struct buf *out, struct span message, size_t record_bytes)
{
    for (size_t at = 0; at < message.length; at += record_bytes) {
        struct span piece = span_slice(message, at, record_bytes);
        uint8_t header[] = {22, 3, 1, (uint8_t)(piece.length >> 8), (uint8_t)piece.length};
        buf_append(out, header, sizeof(header));
        buf_append_span(out, piece);
    }
}

static void require_same(struct span first, struct span second, bool unless_incomplete)
{
    struct host_name names[2] = {0};
    enum tls_hello result = tls_hello_parse(first, &names[0]);
    if (result == TLS_HELLO_INCOMPLETE && unless_incomplete)
        return;
    FUZZ_REQUIRE(tls_hello_parse(second, &names[1]) == result);
    FUZZ_REQUIRE(strcmp(names[0].text, names[1].text) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* More bytes never change a result. */
    struct span input = span_of(data, size);
    require_same(span_slice(input, 0, size / 2), input, true);

    /* Nor does the size of the records. The input is a hello's body, so that it gets far. */
    OWNED_BUF message = {0};
    buf_append(&message, (uint8_t[]){1, 0, (uint8_t)(size >> 8), (uint8_t)size}, 4);
    buf_append_span(&message, input);
    OWNED_BUF large = {0};
    OWNED_BUF small = {0};
    put_records(&large, buf_span(&message), 16 * KIB);
    put_records(&small, buf_span(&message), 1 + size % 7);
    require_same(buf_span(&large), buf_span(&small), false);
    return 0;
}
