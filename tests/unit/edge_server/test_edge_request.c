#include "mcp-server/edge/guard.h"
#include "mcp-server/edge/page.h"
#include "tests/unit/edge_server/exchange.h"
#include "tests/unit/unit.h"

#define GET "GET / HTTP/1.1\r\n"
#define HOST "Host: " EXCHANGE_HOST "\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n"

/* The handlers send what they found, since cmocka can't jump out of a fiber. */
static void check(request_handler *handler, const char *head, const char *expected)
{
    OWNED_BUF input = {0};
    OWNED_BUF sent = {0};
    buf_printf(&input, "%s\r\n", head);
    exchange_run(buf_span(&input), handler, &sent);
    if (strcmp(buf_string(&sent), expected) != 0)
        fail_msg("%sgave \"%s\", not \"%s\"", head, buf_string(&sent), expected);
}

static void tell_verdict(struct request *request)
{
    static const char *const names[] = {
        [GUARD_API] = "api", [GUARD_API_CROSS_ORIGIN] = "cors", [GUARD_PREVIEW] = "preview"};
    struct err err;
    enum guard_verdict verdict;
    OWNED_BUF text = {0};
    if (guard_check(request, &verdict, &err) < 0) {
        buf_append_string(&text, err_code_name(err.code));
    } else {
        buf_printf(&text, "%s ", names[verdict]);
        site_origin_put(&text, &request->origin);
        buf_printf(&text, " %.*s %.*s", (int)request->path.length, request->path.data,
                   (int)request->query.length, request->query.data);
    }
    channel_write_buf(request->channel, &text);
}

static void targets_are_split(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {"/a/../b%2f?c=d?e", "api https://paddock.test /a/../b%2f c=d?e"},
        {"//evil.test/", "api https://paddock.test //evil.test/ "},
        {"HTTPS://Paddock.Test:443/a?b", "api https://paddock.test /a b"},
        {"https://paddock.test?b", "api https://paddock.test / b"},
        {"https://paddock.test:444/", "invalid_argument"},
        {"https://localhost/", "invalid_argument"},
        {"https://a@paddock.test/", "invalid_argument"},
        {"*", "invalid_argument"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        OWNED_BUF head = {0};
        buf_printf(&head, "GET %s HTTP/1.1\r\n" HOST, cases[i][0]);
        check(tell_verdict, buf_string(&head), cases[i][1]);
    }
}

static void host_and_origin_decide_who_serves(void **state UNUSED)
{
#define PREVIEW "80-sb-0123456789." EXCHANGE_HOST
    static const char *const cases[][2] = {
        {GET "Host: [::1]:8\r\n", "api https://[::1]:8 / "},
        {GET "Host: [::2]\r\n", "denied"},
        {GET "Host: 10.0.0.1\r\n", "denied"},
        {GET "Host: www." EXCHANGE_HOST "\r\n", "denied"},
        {GET HOST HOST, "invalid_argument"},
        {GET HOST "Origin: " EXCHANGE_ALLOWED_ORIGIN "\r\n", "cors https://paddock.test / "},
        {GET HOST "Origin: https://" PREVIEW "\r\n", "denied"},
        {GET HOST "X-Paddock-Token: a\r\n", "preview https://paddock.test / "},
        {GET "Host: evil.test\r\nX-Paddock-Token: a\r\n", "denied"},
        {GET "Host: " PREVIEW "\r\nOrigin: https://" PREVIEW "\r\n",
         "preview https://" PREVIEW " / "},
        {GET "Host: " PREVIEW "\r\nOrigin: https://80" PREVIEW "\r\n", "denied"},
        {GET "Host: " PREVIEW "\r\nOrigin: null\r\nSec-Fetch-Site: same-origin\r\n",
         "preview https://" PREVIEW " / "},
        {GET "Host: " PREVIEW "\r\nOrigin: null\r\nSec-Fetch-Site: same-site\r\n", "denied"},
        {GET HOST "Origin: null\r\nSec-Fetch-Site: same-origin\r\n", "denied"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        check(tell_verdict, cases[i][0], cases[i][1]);
}

static void tell_token(struct request *request)
{
    OWNED_BUF token = {0};
    if (!request_token(request, &token))
        buf_append_string(&token, "none");
    channel_write_buf(request->channel, &token);
}

static void tokens_are_found(void **state UNUSED)
{
    static const char *const cases[][2] = {
        {GET "Authorization: Bearer\r\n", "none"},
        {GET "Authorization: Bearerpdk_a\r\n", "none"},
        {GET "Authorization: BEARER  pdk_a b\r\n", "pdk_a b"},
        {GET "Authorization: Basic cGRrX2E=\r\n", "pdk_a"},
        {GET "Authorization: Basic Og==\r\n", "none"},
        {GET UPGRADE "Sec-WebSocket-Protocol: mcp, pdl_a\r\n", "none"},
        {GET UPGRADE "Sec-WebSocket-Protocol: mcp\r\nSec-WebSocket-Protocol: ,pdk_a ,b\r\n",
         "pdk_a"},
        {GET UPGRADE "Sec-WebSocket-Protocol: pdk_a\r\nAuthorization: Bearer pdk_b\r\n", "pdk_b"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        check(tell_token, cases[i][0], cases[i][1]);
}

static void tell_parameter(struct request *request)
{
    OWNED_BUF value = {0};
    request->query = span_slice(buf_span(&request->head->text), strlen("/?"), SIZE_MAX);
    if (!request_parameter(request, "key", &value))
        buf_append_string(&value, "none");
    channel_write_buf(request->channel, &value);
}

static void parameters_are_decoded(void **state UNUSED)
{
    check(tell_parameter, "GET /?keys=1&akey=2&KEY=3 HTTP/1.1\r\n", "none");
    check(tell_parameter, "GET /?a&&key HTTP/1.1\r\n", "");
    check(tell_parameter, "GET /?key=a+b=%26%zz%4a&key=2 HTTP/1.1\r\n", "a b=&%zzJ");
    check(tell_parameter, "GET /?key=%4 HTTP/1.1\r\n", "%4");
}

static void tell_whether_browser(struct request *request)
{
    channel_write(request->channel, span_of_string(page_is_wanted(request) ? "yes" : "no"));
}

static void lists_are_searched_item_by_item(void **state UNUSED)
{
    check(tell_whether_browser, GET "Accept: a\r\nAccept: b , TEXT/html ;q=1\r\n", "yes");
    check(tell_whether_browser, GET "Accept: text/htmlx, a;text/html, */*\r\n", "no");
}

static void stream_of(struct request *request, uint64_t length)
{
    request_begin(request, 200, "text/plain", length);
    request_write(request, span_of_string("abc"));
    request_write(request, span_of_string(""));
    request_write(request, span_of_string("de"));
    if (request_end(request) < 0)
        channel_write(request->channel, span_of_string("[unfinished]"));
}

static void stream_of_unknown_length(struct request *request)
{
    stream_of(request, REQUEST_LENGTH_UNKNOWN);
}

static void stream_too_much(struct request *request)
{
    stream_of(request, 4);
}

static void check_ending(request_handler *handler, const char *input, const char *ending)
{
    OWNED_BUF sent = {0};
    exchange_run(span_of_string(input), handler, &sent);
    assert_true(sent.length >= strlen(ending));
    assert_string_equal(buf_string(&sent) + sent.length - strlen(ending), ending);
}

static void streams_are_framed_as_the_client_can_read_them(void **state UNUSED)
{
    check_ending(stream_of_unknown_length, GET "\r\n",
                 "chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n0\r\n\r\n");
    check_ending(stream_of_unknown_length, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
                 "text/plain\r\nConnection: close\r\n\r\nabcde");
    check_ending(stream_of_unknown_length, "HEAD / HTTP/1.1\r\n\r\n", "chunked\r\n\r\n");
    check_ending(stream_too_much, GET "\r\n", "Content-Length: 4\r\n\r\nabc[unfinished]");
}

static void text_is_escaped_for_pages(void **state UNUSED)
{
    OWNED_BUF html = {0};
    page_put_text(&html, span_of("<a b='\"'>&\0\xff", 12));
    assert_string_equal(buf_string(&html), "&#60;a b=&#39;&#34;&#39;&#62;&#38;\uFFFD\uFFFD");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(targets_are_split),
        cmocka_unit_test(host_and_origin_decide_who_serves),
        cmocka_unit_test(tokens_are_found),
        cmocka_unit_test(parameters_are_decoded),
        cmocka_unit_test(lists_are_searched_item_by_item),
        cmocka_unit_test(streams_are_framed_as_the_client_can_read_them),
        cmocka_unit_test(text_is_escaped_for_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
