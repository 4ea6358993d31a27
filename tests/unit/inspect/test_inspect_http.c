/* HTTP through the gateway, apart from secrets. */
#include "runtime/gateway/protocol.h"
#include "tests/unit/inspect/dialogue.h"

#define HOST " HTTP/1.1\r\nHost: api.test\r\n"
#define GET "GET /" HOST "\r\n"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define UPGRADE "Upgrade: tcp\r\nConnection: Upgrade\r\n\r\n"

static void requests_are_written_anew_with_the_path_unchanged(void **state UNUSED)
{
    CHECK(STEPS(SENDS(CLIENT, "GET /@a%2fb/../c?d=%2F HTTP/1.1\r\nA:  b \r\nEmpty:\r\n"
                              "host: API.test.:80\r\nConnection: keep-alive, A\r\n\r\n"),
                GETS(SERVER, "GET /@a%2fb/../c?d=%2F HTTP/1.1\r\nHost: API.test.:80\r\nA: b\r\n"
                             "Empty: \r\n\r\n"),
                DOWN(OK), SENDS(CLIENT, "GET http://api.test?q" HOST "\r\n"),
                GETS(SERVER, "GET /?q" HOST "\r\n"), DOWN(OK)));
}

static void check_refused(struct span request, const char *denial, const char *status)
{
    CHECK(.denial = denial,
          STEPS({CLIENT, ACT_SENDS, request}, {CLIENT, ACT_GETS_END, span_of_string(status)},
                FINISHES(CLIENT), GETS_END(SERVER, "")));
}

static void another_site_is_refused(void **state UNUSED)
{
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: api.test:81\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: api.test:80@other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost:\r\n\r\n",
        "GET http://other.test/" HOST "\r\n",
        "GET http://api.test@other.test/" HOST "\r\n",
        "GET ftp://other.test/" HOST "\r\n",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++)
        check_refused(span_of_string(requests[i]), DENIAL_MISMATCH, "HTTP/1.1 421 ");
    check_refused(span_of_string("CONNECT other.test:443" HOST "\r\n"), DENIAL_PROTOCOL,
                  "HTTP/1.1 403 ");
}

static void what_could_be_read_in_two_ways_is_refused(void **state UNUSED)
{
    static const char *const requests[] = {
        "GET / HTTP/1.1\r\n\r\n",
        "GET /" HOST "Host: other.test\r\n\r\n",
        "GET /" HOST "Host : other.test\r\n\r\n",
        "GET /" HOST "A: b\rHost: other.test\r\n\r\n",
        "POST /" HOST "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "POST /" HOST "Content-Length: +1\r\n\r\n",
        "POST /" HOST "Content-Length: 1\r\n" CHUNKED,
        "POST /" HOST "Transfer-Encoding: gzip, chunked\r\n\r\n",
        "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET / HTTP/2.0\r\nHost: api.test\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        "\x16\x03\x01",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(requests); i++)
        check_refused(span_of_string(requests[i]), DENIAL_PROTOCOL, "HTTP/1.1 400 ");

    OWNED_BUF large = {0};
    buf_printf(&large, "GET /" HOST "A: %070000d\r\n\r\n", 0);
    check_refused(buf_span(&large), DENIAL_PROTOCOL, "too large");
}

static void a_refusal_waits_for_the_answers_before_it(void **state UNUSED)
{
    CHECK(.denial = DENIAL_MISMATCH,
          STEPS(SENDS(CLIENT, GET GET "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"),
                GETS(SERVER, GET GET), DOWN(OK OK), GETS_END(CLIENT, "421"), FINISHES(CLIENT),
                GETS_END(SERVER, "")));
}

static void a_long_pipeline_is_answered_in_order(void **state UNUSED)
{
#define TEN(text) text text text text text text text text text text
    CHECK(STEPS(SENDS(CLIENT, TEN(GET GET GET GET)), FINISHES(CLIENT),
                GETS(SERVER, TEN(GET GET GET)), DOWN(TEN(OK OK OK)), GETS(SERVER, TEN(GET)),
                GETS_END(SERVER, ""), DOWN(TEN(OK)), GETS_END(CLIENT, "")));
}

static void some_responses_have_no_body(void **state UNUSED)
{
    CHECK(STEPS(UP("HEAD /" HOST "\r\n"), DOWN("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n"),
                UP(GET), DOWN("HTTP/1.1 204 No Content\r\n\r\n"), UP(GET),
                DOWN("HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n"), UP(GET),
                DOWN("HTTP/1.1 103 Early Hints\r\n\r\n" OK)));
}

static void chunks_stream_both_ways_with_their_trailers(void **state UNUSED)
{
    CHECK(STEPS(
        UP("POST /" HOST "Expect: 100-continue\r\n" CHUNKED), DOWN("HTTP/1.1 100 Continue\r\n\r\n"),
        SENDS(CLIENT, "1;x=y\r\na\r\n2\r\nbc\r\n"), GETS(SERVER, "3\r\nabc\r\n"),
        SENDS(SERVER, "HTTP/1.1 200 OK\r\n" CHUNKED),
        GETS(CLIENT, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"),
        DOWN("1\r\nd\r\n"),
        SENDS(CLIENT, "0\r\nSum: 1\r\nHost: other.test\r\nContent_Length: 1\r\n\r\n" GET),
        GETS(SERVER, "0\r\nSum: 1\r\n\r\n"), DOWN("0\r\nSum: 2\r\n\r\n"), GETS_END(CLIENT, ""),
        GETS_END(SERVER, "")));
}

static void a_body_that_may_be_ignored_ends_the_connection(void **state UNUSED)
{
    CHECK(STEPS(SENDS(CLIENT, "GET /" HOST "Content-Length: 1\r\n" UPGRADE "P" GET),
                GETS(SERVER, "GET /" HOST "Content-Length: 1\r\nConnection: close\r\n\r\nP"),
                SENDS(SERVER, OK), GETS_END(CLIENT, "Connection: close"), GETS_END(SERVER, "")));
}

static void a_proxy_gets_whole_urls_and_its_credentials_stay_hidden(void **state UNUSED)
{
#define CREDENTIALS "Proxy-Authorization: Basic bWU6cEBzcw==\r\n"
#define ERROR "HTTP/1.1 503 No\r\nContent-Length: 10\r\n\r\n"
    CHECK(.proxy_fields = CREDENTIALS, .denial = DENIAL_PROTOCOL,
          STEPS(SENDS(CLIENT, "GET /a?b" HOST "Proxy-Authorization: mine\r\n" UPGRADE),
                GETS(SERVER, "GET http://api.test/a?b" HOST CREDENTIALS "\r\n"),
                SENDS(SERVER, ERROR "bWU6cEBzcw"), GETS(CLIENT, ERROR "**********"),
                SENDS(CLIENT, "TRACE /" HOST "\r\n"), GETS_END(CLIENT, "HTTP/1.1 403 ")));
}

static void an_early_response_reaches_a_client_that_still_sends(void **state UNUSED)
{
    CHECK(STEPS(UP("PUT /" HOST "Content-Length: 99\r\n\r\nab"),
                DOWN("HTTP/1.1 413 No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"),
                SENDS(CLIENT, "cd"), GETS_END(CLIENT, "")));
}

static void a_large_body_passes_in_bounded_pieces(void **state UNUSED)
{
    OWNED_BUF piece = {0};
    buf_printf(&piece, "%0100000d", 7);
    struct step steps[2 + 2 * 100 + 2 + 1] = {
        UP("PUT /" HOST "Content-Length: 10000000\r\n\r\n"), [202] = DOWN(OK)};
    for (size_t i = 2; i < 202; i += 2) {
        steps[i] = (struct step){CLIENT, ACT_SENDS, buf_span(&piece)};
        steps[i + 1] = (struct step){SERVER, ACT_GETS, buf_span(&piece)};
    }
    CHECK(.steps = steps);
}

static void ends_are_passed_on_as_they_are(void **state UNUSED)
{
    CHECK(STEPS(UP(GET), SENDS(SERVER, "HTTP/1.1 200 OK\r\n\r\nall"), FINISHES(SERVER),
                GETS(CLIENT, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nall"),
                GETS_END(CLIENT, "")));
    CHECK(STEPS(UP(GET), DOWN("HTTP/1.1 200 OK\r\n" CHUNKED "3\r\ncut\r\n"), FINISHES(SERVER),
                GETS_END(CLIENT, "")));
    CHECK(STEPS(UP(GET), DOWN(OK), FINISHES(SERVER), GETS_END(CLIENT, "")));
    CHECK(STEPS(UP("PUT /" HOST CHUNKED), SENDS(CLIENT, "zz\r\n"), GETS_END(SERVER, ""),
                GETS_END(CLIENT, "")));
    CHECK(.denial = DENIAL_UPSTREAM,
          STEPS(UP(GET), SENDS(SERVER, "SSH-2.0\r\n"), GETS_END(CLIENT, "HTTP/1.1 502 ")));
}

static void only_a_101_ends_the_checking(void **state UNUSED)
{
    CHECK(STEPS(SENDS(CLIENT, "GET /" HOST UPGRADE "early"), GETS(SERVER, "GET /" HOST UPGRADE),
                DOWN("HTTP/1.1 101 Go\r\n" UPGRADE "raw"), GETS(SERVER, "early"), FINISHES(SERVER),
                GETS_END(CLIENT, ""), UP("late"), FINISHES(CLIENT), GETS_END(SERVER, "")));
    CHECK(.denial = DENIAL_MISMATCH,
          STEPS(SENDS(CLIENT, "GET /" HOST UPGRADE "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"),
                GETS(SERVER, "GET /" HOST UPGRADE), DOWN(OK), GETS_END(CLIENT, "421")));
    CHECK(.denial = DENIAL_UPSTREAM,
          STEPS(SENDS(CLIENT, "GET /" HOST "Upgrade: h2c\r\nHTTP2-Settings: AA\r\n"
                              "Connection: Upgrade, HTTP2-Settings\r\n\r\n"),
                GETS(SERVER, GET), SENDS(SERVER, "HTTP/1.1 101 Go\r\n" UPGRADE),
                GETS_END(CLIENT, "502")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_are_written_anew_with_the_path_unchanged),
        cmocka_unit_test(another_site_is_refused),
        cmocka_unit_test(what_could_be_read_in_two_ways_is_refused),
        cmocka_unit_test(a_refusal_waits_for_the_answers_before_it),
        cmocka_unit_test(a_long_pipeline_is_answered_in_order),
        cmocka_unit_test(some_responses_have_no_body),
        cmocka_unit_test(chunks_stream_both_ways_with_their_trailers),
        cmocka_unit_test(a_body_that_may_be_ignored_ends_the_connection),
        cmocka_unit_test(a_proxy_gets_whole_urls_and_its_credentials_stay_hidden),
        cmocka_unit_test(an_early_response_reaches_a_client_that_still_sends),
        cmocka_unit_test(a_large_body_passes_in_bounded_pieces),
        cmocka_unit_test(ends_are_passed_on_as_they_are),
        cmocka_unit_test(only_a_101_ends_the_checking),
    };
    fixture_open();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
