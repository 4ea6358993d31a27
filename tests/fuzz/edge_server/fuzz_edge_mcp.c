/* A POST of Streamable HTTP. If it counts as stateless, its fields say what its body does. */
#include "mcp-server/edge/files/link.h"
#include "mcp-server/edge/mcp/envelope.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/shapes.h"
#include "tests/unit/edge_server/exchange.h"

#define CALL                                                                         \
    "{'jsonrpc': '2.0', 'id': 1, 'method': 'tools/call', 'params': {'name': 'exec'," \
    " '_meta': {'io.modelcontextprotocol/protocolVersion': '2026-07-28',"            \
    " 'io.modelcontextprotocol/clientCapabilities': {}}}}"

static const char good[] =
    "{'fields': [['MCP-Protocol-Version', '2026-07-28'], ['Mcp-Method', 'tools/call'],"
    " ['Mcp-Name', '=?base64?ZXhlYw==?=']], 'bodies': [" CALL ", [" CALL "],"
    " {'id': 'a', 'method': 'initialize'}], 'reply': {'error': {'code': -32601}}}";

static struct buf body;
static struct buf reply;

static void serve(struct request *request)
{
    CLEANUP(envelope_free) struct envelope envelope = {0};
    bool is_taken = envelope_read(&envelope, request, buf_span(&body)) == 0;
    FUZZ_REQUIRE(is_taken == (request->status == 0));
    if (!is_taken)
        return;
    const json_t *message = json_array_get(envelope.messages, 0);
    FUZZ_REQUIRE(!envelope.is_stateless || span_equal(request_field(request, "Mcp-Method"),
                                                      json_get_span(message, "method")));
    FUZZ_REQUIRE(envelope_status(&envelope, buf_span(&reply)) < 500);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct wire input = wire_of(span_of(data, size));
    size_t which = wire_get_u8(&input) % 4;
    OWNED_JSON *post = shape_like(good, &input);
    OWNED_BUF head = {0};
    OWNED_BUF sent = {0};
    buf_append_string(&head, "POST /mcp HTTP/1.1\r\nHost: " EXCHANGE_HOST "\r\n");
    size_t index;
    const json_t *field;
    json_array_foreach(json_object_get(post, "fields"), index, field) {
        buf_printf(&head, "%.50s: %.300s\r\n", json_string_value(json_array_get(field, 0)) ?: "a",
                   json_string_value(json_array_get(field, 1)) ?: "");
    }
    buf_append_string(&head, "\r\n");

    const json_t *chosen = json_array_get(json_object_get(post, "bodies"), which);
    if (chosen)
        json_append(&body, chosen);
    else
        buf_append_span(&body, input.rest);
    json_append(&reply, json_object_get(post, "reply"));
    exchange_run(buf_span(&head), serve, &sent);

    struct err err;
    OWNED_JSON *end = NULL;
    file_link_parse_end(buf_span(&reply), &end, &err);
    buf_free(&body);
    buf_free(&reply);
    return 0;
}
