#include "runtime/gateway/opening.h"
#include "runtime/gateway/tls_hello.h"
#include "tests/unit/unit.h"

#define BYTES(literal) span_of(literal, sizeof(literal) - 1)
#define SERVER_NAME "\0\0\0\13\0\11\0\0\6X.test"
#define PADDING "\0\25\0\2\0\0"

static void test_protocols_are_told_apart(void **state UNUSED)
{
    static const struct {
        const char *bytes;
        enum opening expected;
    } cases[] = {
        {"GET / HTTP/1.1\r\n", OPENING_HTTP},
        {"\r\n\r\nPROPFIND /a HTTP/1.1\r\n", OPENING_HTTP},
        {" get\t/\thttp/1.0\n", OPENING_HTTP},
        {"SSH-2.0-X / HTTP/1.1\r\n", OPENING_HTTP},
        {"\x16\x03\x01", OPENING_TLS},
        {"SSH-2.0-OpenSSH_9.2\r\n", OPENING_SSH},
        {"PRI * HTTP/2.0\r\n", OPENING_OTHER},
        {"GET key\r\n", OPENING_OTHER},
        {"*1\r\n$4\r\nPING\r\n", OPENING_OTHER},
        {"\x01\x02", OPENING_OTHER},
        {"\x16", OPENING_LIKELY_WEB},
        {"GE", OPENING_LIKELY_WEB},
        {"\r\n", OPENING_LIKELY_WEB},
        {"MKCOL /a", OPENING_LIKELY_WEB},
        {"ping", OPENING_UNCLEAR},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        if (opening_classify(span_of_string(cases[i].bytes)) != cases[i].expected)
            fail_msg("case %zu: \"%s\"", i, cases[i].bytes);

    OWNED_BUF long_method = {0};
    buf_printf(&long_method, "%0100d / HTTP/1.1\r\n", 0);
    assert_int_equal(opening_classify(buf_span(&long_method)), OPENING_HTTP);
}

static void put_hello(struct buf *out, struct span extensions, size_t record_bytes)
{
    const uint8_t random[32] = {0};
    OWNED_BUF message = {0};
    buf_append(&message, (uint8_t[]){1, 0, 0, (uint8_t)(43 + extensions.length), 3, 3}, 6);
    buf_append(&message, random, sizeof(random));
    buf_append(&message, (uint8_t[]){0, 0, 2, 0x13, 1, 1, 0, 0, (uint8_t)extensions.length}, 9);
    buf_append_span(&message, extensions);

    for (size_t at = 0; at < message.length; at += record_bytes) {
        struct span piece = span_slice(buf_span(&message), at, record_bytes);
        buf_append(out, (uint8_t[]){22, 3, 1, 0, (uint8_t)piece.length}, 5);
        buf_append_span(out, piece);
    }
}

static enum tls_hello parse_with(struct span extensions)
{
    OWNED_BUF hello = {0};
    struct host_name name;
    put_hello(&hello, extensions, UINT8_MAX);
    return tls_hello_parse(buf_span(&hello), &name);
}

static void test_hello_in_any_records_and_segments(void **state UNUSED)
{
    for (size_t record_bytes = 1; record_bytes < 80; record_bytes++) {
        OWNED_BUF hello = {0};
        struct host_name name;
        put_hello(&hello, BYTES(PADDING SERVER_NAME), record_bytes);
        for (size_t length = 0; length < hello.length; length++)
            assert_int_equal(tls_hello_parse(span_of(hello.data, length), &name),
                             TLS_HELLO_INCOMPLETE);
        assert_int_equal(tls_hello_parse(buf_span(&hello), &name), TLS_HELLO_NAMED);
        assert_string_equal(name.text, "x.test");
    }
}

static void test_hello_without_exactly_one_name(void **state UNUSED)
{
    assert_int_equal(parse_with(BYTES(PADDING)), TLS_HELLO_NAMELESS);
    assert_int_equal(parse_with(BYTES(SERVER_NAME SERVER_NAME)), TLS_HELLO_MALFORMED);
    assert_int_equal(parse_with(BYTES("\0\0\0\12\0\10\0\0\1x\0\0\1y")), TLS_HELLO_MALFORMED);
    assert_int_equal(parse_with(BYTES("\0\0\0\10\0\6\0\0\3x\0y")), TLS_HELLO_MALFORMED);
    assert_int_equal(parse_with(BYTES(SERVER_NAME "\0")), TLS_HELLO_MALFORMED);
}

static void test_what_is_no_hello_is_refused_early(void **state UNUSED)
{
    struct host_name name;
    assert_int_equal(tls_hello_parse(BYTES("\26\3\1\0\0"), &name), TLS_HELLO_MALFORMED);
    assert_int_equal(tls_hello_parse(BYTES("\26\3\1\1\0\2\0\0\4"), &name), TLS_HELLO_MALFORMED);
    assert_int_equal(tls_hello_parse(BYTES("\26\3\1\1\0\1\1\0\0"), &name), TLS_HELLO_MALFORMED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_protocols_are_told_apart),
        cmocka_unit_test(test_hello_in_any_records_and_segments),
        cmocka_unit_test(test_hello_without_exactly_one_name),
        cmocka_unit_test(test_what_is_no_hello_is_refused_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
