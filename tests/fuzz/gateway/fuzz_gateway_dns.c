#include "runtime/gateway/dns_message.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dns_query query;
    if (dns_query_parse(span_of(data, size), &query) < 0)
        return 0;

    struct address address = {0};
    struct dns_answer answer;
    size_t address_bytes = query.code == DNS_OK ? sizeof(address) : 0;
    dns_answer_write(&query, query.code, span_of(&address, address_bytes), &answer);
    FUZZ_REQUIRE(answer.length <= DNS_ANSWER_MAX_BYTES && memcmp(answer.data, data, 2) == 0);
    /* No answer is ever answered. */
    struct dns_query again;
    FUZZ_REQUIRE(dns_query_parse(span_of(answer.data, answer.length), &again) < 0);
    if (query.code != DNS_OK)
        return 0;

    /* The name is all of the question's: with a length, an end, a type and a class. */
    FUZZ_REQUIRE(strlen(query.name.text) + 6 == query.question.length);
    return 0;
}
