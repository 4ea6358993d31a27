/* Secrets on their way out, and on their way back. */
#include "runtime/gateway/protocol.h"
#include "tests/unit/inspect/dialogue.h"

#define HOST " HTTP/1.1\r\nHost: api.test\r\n"
#define SENT HOST "Accept-Encoding: identity\r\n"
#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define CHUNKED "Transfer-Encoding: chunked\r\n\r\n"
#define ASKS_WITH_TOKEN                                               \
    SENDS(CLIENT, "GET /" HOST "Key: " TOKEN_PLACEHOLDER "\r\n\r\n"), \
        GETS(SERVER, "GET /" SENT "Key: " TOKEN_VALUE "\r\n\r\n")

static void a_value_goes_into_headers_and_nowhere_else(void **state UNUSED)
{
    CHECK(.uses_tls = true, .denial = DENIAL_UPSTREAM,
          STEPS(SENDS(CLIENT, "POST /" TOKEN_PLACEHOLDER HOST "Accept-Encoding: br\r\n"
                              "Authorization: Bearer " TOKEN_PLACEHOLDER "\r\n"
                              "Cookie: a=" TOKEN_PLACEHOLDER "; b=" TOKEN_PLACEHOLDER "\r\n"
                              "Other: " FOREIGN_PLACEHOLDER "\r\n"
                              "Content-Length: 40\r\n\r\n" TOKEN_PLACEHOLDER),
                GETS(SERVER, "POST /" TOKEN_PLACEHOLDER SENT "Authorization: Bearer " TOKEN_VALUE
                             "\r\nCookie: a=" TOKEN_VALUE "; b=" TOKEN_VALUE "\r\n"
                             "Other: " FOREIGN_PLACEHOLDER "\r\n"
                             "Content-Length: 40\r\n\r\n" TOKEN_PLACEHOLDER),
                DOWN(OK), ASKS_WITH_TOKEN, DOWN(OK)));
}

static void basic_credentials_are_opened_and_masked_as_sent(void **state UNUSED)
{
    /* The secret as the password of "me", and then as the user. */
    CHECK(.uses_tls = true,
          STEPS(SENDS(CLIENT,
                      "GET /" HOST "Authorization: basic "
                      "bWU6cGFkZG9ja19mOTgxMDNlOTIxN2YwOTkyMDg1NjlkMjk1YzFiMjc2Zg==\r\n\r\n"),
                GETS(SERVER, "GET /" SENT "Authorization: Basic bWU6czNjcjN0L3Qwaytu\r\n\r\n"),
                SENDS(SERVER, "HTTP/1.1 204 OK\r\nEcho: bWU6czNjcjN0L3Qwaytu\r\n\r\n"),
                GETS(CLIENT, "HTTP/1.1 204 OK\r\nEcho: ********************\r\n\r\n"),
                SENDS(CLIENT, "GET /" HOST "Authorization: Basic "
                              "cGFkZG9ja19mOTgxMDNlOTIxN2YwOTkyMDg1NjlkMjk1YzFiMjc2Zjo=\r\n\r\n"),
                GETS(SERVER, "GET /" SENT "Authorization: Basic czNjcjN0L3QwaytuOg==\r\n\r\n")));
}

static void plain_http_never_gets_a_value(void **state UNUSED)
{
    CHECK(.denial = DENIAL_UPSTREAM,
          STEPS(UP("GET /" HOST "Key: " TOKEN_PLACEHOLDER "\r\n\r\n"), DOWN(OK)));
}

static void a_secret_that_is_not_granted_is_not_put_in(void **state UNUSED)
{
    json_t *granted = fixture_grants.names;
    fixture_grants.names = json_pack("[s]", "NARROW");
    CHECK(.uses_tls = true, STEPS(SENDS(CLIENT, "GET /" HOST "Key: " TOKEN_PLACEHOLDER "\r\n\r\n"),
                                  GETS(SERVER, "GET /" SENT "Key: " TOKEN_PLACEHOLDER "\r\n\r\n")));
    json_decref(fixture_grants.names);
    fixture_grants.names = granted;
}

static void an_unverified_upstream_gets_nothing(void **state UNUSED)
{
    CHECK(.uses_tls = true, .server_name = "other.test", .denial = DENIAL_UPSTREAM,
          STEPS(SENDS(CLIENT, "GET /" HOST "Key: " TOKEN_PLACEHOLDER "\r\n\r\n"),
                GETS(CLIENT, "HTTP/1.1 502 "), GETS_END(CLIENT, "hostname mismatch"),
                GETS_END(SERVER, "")));
}

static void a_wrong_method_or_path_is_told_why(void **state UNUSED)
{
#define BASIC ": Basic bWU6cGFkZG9ja19mOTgxMDNlOTIxN2YwOTkyMDg1NjlkMjk1YzFiMjc2Zg==\r\n"
#define NARROW "Key: " NARROW_PLACEHOLDER "\r\n\r\n"
    static const char *const cases[][2] = {
        {"DELETE /v1" HOST NARROW, "only with GET, not with DELETE"},
        {"GET /v2" HOST NARROW, "only to paths under /v1."},
        {"GET https://api.test/v1/../v2" HOST NARROW, "no dot segments"},
        {"GET /v1" HOST "X-HTTP-Method-Override: DELETE\r\n" NARROW, "X-HTTP-Method-Override"},
        {"GET /v1" HOST "x_http.method_override: PUT\r\n" NARROW, "X-HTTP-Method-Override"},
        {"GET /" HOST "A" BASIC "B" BASIC "C" BASIC "\r\n", "at most 2 Basic"},
        {"TRACE /" HOST "Key: " TOKEN_PLACEHOLDER "\r\n\r\n", "TRACE"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        CHECK(.uses_tls = true, .denial = DENIAL_SECRET,
              STEPS({CLIENT, ACT_SENDS, span_of_string(cases[i][0])}, GETS(CLIENT, "HTTP/1.1 403 "),
                    {CLIENT, ACT_GETS_END, span_of_string(cases[i][1])}, FINISHES(CLIENT),
                    GETS_END(SERVER, "")));
    CHECK(.uses_tls = true, STEPS(SENDS(CLIENT, "GET /v1/a" HOST NARROW),
                                  GETS(SERVER, "GET /v1/a" SENT "Key: " NARROW_VALUE "\r\n\r\n")));
}

static void nothing_follows_a_body_that_a_server_may_ignore(void **state UNUSED)
{
    CHECK(.uses_tls = true,
          STEPS(SENDS(CLIENT, "GET /" HOST "Content-Length: 1\r\n\r\nP"
                              "GET /" HOST "Key: " TOKEN_PLACEHOLDER "\r\n\r\n"),
                GETS(SERVER, "GET /" SENT "Content-Length: 1\r\nConnection: close\r\n\r\nP"),
                SENDS(SERVER, OK), GETS_END(CLIENT, "Connection: close"), FINISHES(CLIENT),
                GETS_END(SERVER, "")));
}

static void an_echo_is_masked_in_every_part_and_spelling(void **state UNUSED)
{
    CHECK(.uses_tls = true,
          STEPS(ASKS_WITH_TOKEN,
                SENDS(SERVER, "HTTP/1.1 200 " TOKEN_VALUE "\r\nA: " FOREIGN_VALUE "\r\n"
                              "B: s3cr3t%2Ft0k%2Bn s3cr3t\\/t0k+n\r\n" CHUNKED "8\r\na s3cr3t\r\n"),
                GETS(CLIENT, "HTTP/1.1 200 " TOKEN_MASKED "\r\nA: " FOREIGN_VALUE "\r\n"
                             "B: **************** *************\r\n" CHUNKED),
                SENDS(SERVER, "7\r\n/t0k+n.\r\n"),
                GETS(CLIENT, "8\r\na ******\r\n7\r\n******.\r\n"), DOWN("9\r\ndata: s\n\n\r\n"),
                SENDS(SERVER, "2\r\ns3\r\n0\r\nC: " TOKEN_VALUE "\r\n\r\n"),
                GETS(CLIENT, "2\r\ns3\r\n0\r\nC: " TOKEN_MASKED "\r\n\r\n")));
}

static void a_compressed_body_is_inflated_or_refused(void **state UNUSED)
{
    /* "a VALUE b" */
#define GZIPPED                                                                                    \
    "\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x4b\x54\x28\x36\x4e\x2e\x32\x2e\xd1\x2f\x31\xc8\xd6" \
    "\xce\x53\x48\x02\x00\x7a\xaf\x48\xd9\x10\x00\x00\x00"
#define GZIP_HEAD "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 36\r\n\r\n"
    CHECK(.uses_tls = true, STEPS(ASKS_WITH_TOKEN, SENDS(SERVER, GZIP_HEAD GZIPPED),
                                  GETS(CLIENT, "HTTP/1.1 200 OK\r\n" CHUNKED "10\r\na " TOKEN_MASKED
                                               " b\r\n0\r\n\r\n"),
                                  ASKS_WITH_TOKEN, DOWN(OK)));
    CHECK(.uses_tls = true, .denial = DENIAL_UPSTREAM,
          STEPS(ASKS_WITH_TOKEN,
                SENDS(SERVER, "HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n" CHUNKED),
                GETS_END(CLIENT, "HTTP/1.1 502 ")));
}

static void websocket_messages_are_masked_across_fragments(void **state UNUSED)
{
#define UPGRADE "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n"
    CHECK(.uses_tls = true,
          STEPS(SENDS(CLIENT, "GET /" HOST "Sec-WebSocket-Extensions: permessage-deflate\r\n"
                              "Key: " TOKEN_PLACEHOLDER "\r\n" UPGRADE),
                GETS(SERVER, "GET /" SENT "Key: " TOKEN_VALUE "\r\n" UPGRADE),
                DOWN("HTTP/1.1 101 Go\r\n" UPGRADE), UP("\x81\x81\0\0\0\0x"),
                SENDS(SERVER, "\x01\x06s3cr3t\x89\x0c" TOKEN_VALUE "\x80"),
                SENDS(SERVER, "\x7e\0\x06/t0k+n"),
                GETS(CLIENT, "\x01\x06******\x89\x0c" TOKEN_MASKED "\x80\x7e\0\x06******"),
                DOWN("\x81\x02s3"), DOWN("\x81\0"), SENDS(SERVER, "\xc1\x01z"),
                GETS_END(CLIENT, "")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_goes_into_headers_and_nowhere_else),
        cmocka_unit_test(basic_credentials_are_opened_and_masked_as_sent),
        cmocka_unit_test(plain_http_never_gets_a_value),
        cmocka_unit_test(a_secret_that_is_not_granted_is_not_put_in),
        cmocka_unit_test(an_unverified_upstream_gets_nothing),
        cmocka_unit_test(a_wrong_method_or_path_is_told_why),
        cmocka_unit_test(nothing_follows_a_body_that_a_server_may_ignore),
        cmocka_unit_test(an_echo_is_masked_in_every_part_and_spelling),
        cmocka_unit_test(a_compressed_body_is_inflated_or_refused),
        cmocka_unit_test(websocket_messages_are_masked_across_fragments),
    };
    fixture_open();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
