/*
 * What a client sends to a daemon or a front: a hello, and then MCP's lines or a stream's frames.
 * Each reply is one line of JSON, and all that was claimed is given back.
 */
#include "mcp-server/local/frames.h"
#include "mcp-server/rpc/hello.h"
#include "mcp-server/rpc/mcp_lines.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"

/* So that all replies fit into the socket, which nobody reads. */
#define INPUT_MAX (2 * KIB)
#define GOOD_HELLO "{\"version\":1}\n"

static void handle(struct rpc_request *request)
{
    FUZZ_REQUIRE(request->method && (!request->params || json_is_object(request->params)));
    FUZZ_REQUIRE(!request->id || json_is_string(request->id) || json_is_number(request->id));
    if (request->id && request->params)
        rpc_answer(request, json_incref(request->params));
    else if (request->id)
        rpc_fail(request, RPC_METHOD_NOT_FOUND, NULL, "No %s.", request->method);
}

static void finish(struct rpc_exchange *exchange, struct span reply)
{
    OWNED_JSON *parsed = json_loadb((const char *)reply.data, reply.length, JSON_ALLOW_NUL, NULL);
    FUZZ_REQUIRE(reply.length == 0 || (parsed && !memchr(reply.data, '\n', reply.length)));
    free(exchange);
}

static struct rpc_exchange *open_exchange(void *context UNUSED, const struct ticket *ticket UNUSED,
                                          struct span message UNUSED)
{
    struct rpc_exchange *exchange = malloc(sizeof(*exchange));
    FUZZ_REQUIRE(exchange);
    *exchange = (struct rpc_exchange){.handle = handle, .finish = finish};
    return exchange;
}

static bool overhear(void *context UNUSED, struct span line UNUSED)
{
    return false;
}

static void end(void *context UNUSED)
{
}

static size_t open_bytes(const void *context UNUSED)
{
    return 0;
}

static bool is_busy(const void *context UNUSED)
{
    return false;
}

static void serve_lines(struct local_client *client, struct claim claim)
{
    static const struct mcp_lines_server server = {overhear, open_exchange, end, open_bytes,
                                                   is_busy};
    struct mcp_lines lines = {.stream = client->stream,
                              .server = &server,
                              .claim = claim,
                              .has_ended = client->has_ended};
    mcp_lines_serve(&lines, &client->early);
}

static int take_input(void *context UNUSED, struct span bytes, int64_t deadline_ms UNUSED,
                      struct err *err UNUSED)
{
    FUZZ_REQUIRE(bytes.length > 0 && bytes.length <= INPUT_MAX);
    return 0;
}

static void run(void *context)
{
    const struct span *input = context;
    bool has_good_hello = input->data[0] & 1;
    bool has_frames = input->data[0] & 2;
    OWNED_BUF said = {0};
    buf_append_string(&said, has_good_hello ? GOOD_HELLO : "");
    buf_append_span(&said, span_slice(*input, 1, INPUT_MAX));

    struct err err;
    struct local_frames frames;
    struct local_client client = {0};
    struct claim claim = {account_of(span_of_string("owner")), BUDGET_MESSAGES, 0};
    struct hello_reader reader = {&client.early, &client.has_ended, .claim = claim};
    FUZZ_REQUIRE(hello_listen(&reader, peer_saying(buf_span(&said)), &err) == 0);
    client.stream = reader.stream;
    if (hello_read(&reader, &client.hello, &err) < 0) {
        FUZZ_REQUIRE(!has_good_hello);
    } else if (has_frames) {
        local_frames_open(&frames, &client);
        local_frames_receive_all(&frames, take_input, NULL, &err);
    } else {
        serve_lines(&client, claim);
    }
    hello_part(&reader);
    json_decref(client.hello);
    FUZZ_REQUIRE(budget_used(BUDGET_MESSAGES) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    if (size > 0)
        peer_run(run, &input);
    return 0;
}
