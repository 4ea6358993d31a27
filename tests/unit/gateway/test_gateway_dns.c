#include "runtime/gateway/dns_message.h"
#include "tests/unit/unit.h"

#define BYTES(literal) span_of(literal, sizeof(literal) - 1)
#define HEADER "\x12\x34\1\0\0\1\0\0\0\0\0\0"
#define TYPE_A "\0\1\0\1"

static enum dns_code code_of(struct span message)
{
    struct dns_query query;
    assert_int_equal(dns_query_parse(message, &query), 0);
    return query.code;
}

static void test_answer_repeats_the_question_in_its_own_case(void **state UNUSED)
{
    struct dns_query query;
    assert_int_equal(dns_query_parse(BYTES(HEADER "\3WwW\4test\0" TYPE_A "options"), &query), 0);
    assert_int_equal(query.code, DNS_OK);
    assert_string_equal(query.name.text, "www.test");

    struct dns_answer answer;
    dns_answer_write(&query, DNS_OK, BYTES("\306\22\1\2"), &answer);
    assert_true(span_equal(span_of(answer.data, answer.length),
                           BYTES("\x12\x34\x85\x80\0\1\0\1\0\0\0\0\3WwW\4test\0" TYPE_A
                                 "\300\14" TYPE_A "\0\0\0\74\0\4\306\22\1\2")));
}

static void test_name_that_could_be_read_two_ways_does_not_exist(void **state UNUSED)
{
    const struct span queries[] = {
        BYTES(HEADER "\6x.test\0" TYPE_A),     BYTES(HEADER "\3x\0y\4test\0" TYPE_A),
        BYTES(HEADER "\3x@y\4test\0" TYPE_A),  BYTES(HEADER "\1x\5test.\0" TYPE_A),
        BYTES(HEADER "\003127\0011\0" TYPE_A), BYTES(HEADER "\0" TYPE_A),
    };
    for (size_t i = 0; i < ARRAY_LENGTH(queries); i++)
        assert_int_equal(code_of(queries[i]), DNS_NO_SUCH_NAME);
}

static void test_malformed_queries(void **state UNUSED)
{
    struct dns_query query;
    struct span whole = BYTES(HEADER "\1x\4test\0" TYPE_A);
    for (size_t length = 0; length < whole.length; length++) {
        if (length < sizeof(HEADER) - 1)
            assert_int_equal(dns_query_parse(span_slice(whole, 0, length), &query), -1);
        else
            assert_int_equal(code_of(span_slice(whole, 0, length)), DNS_FORMAT_ERROR);
    }
    assert_int_equal(code_of(BYTES(HEADER "\300\14" TYPE_A)), DNS_FORMAT_ERROR);
    assert_int_equal(code_of(BYTES(HEADER "\1x\0\0\1\0\3")), DNS_NOT_IMPLEMENTED);
    assert_int_equal(dns_query_parse(BYTES("\0\0\200\0\0\1\0\0\0\0\0\0\1x\0" TYPE_A), &query), -1);
}

static void test_longest_name(void **state UNUSED)
{
    for (size_t last = 61; last <= 62; last++) {
        OWNED_BUF message = {0};
        buf_append_span(&message, BYTES(HEADER));
        for (int label = 0; label < 4; label++) {
            size_t length = label < 3 ? 63 : last;
            buf_append_byte(&message, (uint8_t)length);
            while (length-- > 0)
                buf_append_byte(&message, 'x');
        }
        buf_append_span(&message, BYTES("\0" TYPE_A));
        assert_int_equal(code_of(buf_span(&message)), last == 61 ? DNS_OK : DNS_FORMAT_ERROR);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_answer_repeats_the_question_in_its_own_case),
        cmocka_unit_test(test_name_that_could_be_read_two_ways_does_not_exist),
        cmocka_unit_test(test_malformed_queries),
        cmocka_unit_test(test_longest_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
