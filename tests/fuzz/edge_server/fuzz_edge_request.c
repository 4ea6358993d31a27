/*
 * The input is what a client sends. What passes the guard must have a Host and an Origin that we
 * know, and no refusal may let the client write into the answer's head or markup.
 */
#include "mcp-server/edge/guard.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/edge_server/exchange.h"

#define INPUT_MAX (2 * KIB)
#define BODY_MAX_BYTES 100

/* The bytes from here on stand for these, so that even a short run gets past the head. */
#define FIRST_WORD 0xE0
static const char *const words[] = {
    "POST /?key=",
    "GET https://",
    " HTTP/1.1\r\nHost: ",
    ("POST / HTTP/1.1\r\nHost: " EXCHANGE_HOST),
    EXCHANGE_HOST,
    "80-sb-0123456789.",
    "[::1]",
    "\r\nOrigin: https://",
    "app.test",
    "\r\nAuthorization: Basic ",
    "\r\nAuthorization: Bearer ",
    "\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Protocol: ",
    "pdk_",
    "\r\nAccept: text/html",
    "\r\nExpect: 100-continue",
    "\r\nContent-Length: ",
    "\r\nTransfer-Encoding: chunked\r\n\r\n",
    "\r\n",
    "\r\n\r\n",
    "<script",
};

static void check_accepted(const struct request *request, enum guard_verdict verdict)
{
    const struct site_authority *host = &request->origin.authority;
    FUZZ_REQUIRE(span_starts_with(request->path, "/"));
    FUZZ_REQUIRE(!memchr(request->path.data, '?', request->path.length));
    FUZZ_REQUIRE(host->is_address || strstr(host->host, EXCHANGE_HOST) ||
                 strstr(host->host, "localhost"));

    struct span text;
    struct site_origin origin;
    if (http_find_field(request->head, "origin", &text) == 0 ||
        (verdict == GUARD_PREVIEW && http_is(text, "null")))
        return;
    FUZZ_REQUIRE(site_origin_parse(text, &origin) == 0);
    FUZZ_REQUIRE(verdict != GUARD_PREVIEW || site_origin_equal(&origin, &request->origin));
}

static void serve(struct request *request)
{
    struct err err;
    enum guard_verdict verdict;
    if (guard_check(request, &verdict, &err) < 0) {
        request_fail(request, &err);
        return;
    }
    check_accepted(request, verdict);

    OWNED_BUF token = {0};
    OWNED_BUF value = {0};
    OWNED_BUF body = {0};
    FUZZ_REQUIRE(request_token(request, &token) == (token.length > 0));
    request_parameter(request, "key", &value);
    FUZZ_REQUIRE(value.length <= request->query.length);
    bool is_read = request_read_body(request, BODY_MAX_BYTES, NULL, NULL, &body) == 0;
    FUZZ_REQUIRE(is_read == (request->status == 0) && body.length <= BODY_MAX_BYTES);
    FUZZ_REQUIRE(!is_read || request->head->is_chunked || body.length == request->head->length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    OWNED_BUF input = {0};
    OWNED_BUF sent = {0};
    for (size_t i = 0; i < MIN(size, INPUT_MAX); i++) {
        size_t word = (uint8_t)(data[i] - FIRST_WORD);
        if (word < ARRAY_LENGTH(words))
            buf_append_string(&input, words[word]);
        else
            buf_append_byte(&input, data[i]);
    }
    exchange_run(buf_span(&input), serve, &sent);

    const char *markup = strstr(buf_string(&sent), "<script");
    const char *json = strstr(buf_string(&sent), "\r\n\r\n{\"error\"");
    FUZZ_REQUIRE(!markup || (json && json < markup));
    return 0;
}
