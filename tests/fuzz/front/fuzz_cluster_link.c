/*
 * A front against two runners that say anything on their links: greetings, answers to hellos,
 * notes, asks, and the results that it joins. The TLS around those is OpenSSL's.
 */
#include "mcp-server/front/merges.h"
#include "mcp-server/front/sessions.h"
#include "mcp-server/link/link.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/peer.h"
#include "tests/fuzz/support/shapes.h"

#define TICKET "00000000000000000000000000000000 "

/* Each is a line, after the mark in `marks`. */
static const char session[] =
    "[{'ok': true}, {'ok': true}, {'ask': '1'}, {'made': ['sb-0123456789', 'web'],"
    " 'listed': [[1, 'web'], [2, 'api']]}, {'id': 1, 'result': {'content': [{'text': 't'}],"
    " 'structuredContent': {'sandboxes': [{'sandbox': 'a'}, {'sandbox': 'b'}], 'cursor': '2',"
    " 'deleted': ['a'], 'volumes': [{}], 'ready': 1, 'expected': 1, 'warnings': ['w']}}}]";
static const char *const marks[] = {"", "", "? ", "@ ", TICKET};

static const char report[] =
    "[{'ok': true}, {'ok': true, 'sandboxes': 1, 'spares': 1, 'tokens': [{'id': 't'}],"
    " 'checks': [{'status': 'warning', 'detail': 'd'}], 'error': {'code': 'limit',"
    " 'message': 'm', 'retry_after_seconds': 1}}]";

static struct wire input;
static const char *script;

typeof(link_dial) __wrap_link_dial;
typeof(fiber_sleep) __wrap_fiber_sleep;

int __wrap_link_dial(const struct address *address UNUSED, uint16_t port UNUSED,
                     int64_t deadline_ms UNUSED, struct channel *out_channel, struct err *err)
{
    OWNED_JSON *lines = shape_like(script, &input);
    OWNED_BUF said = {0};
    size_t noisy_line = wire_get_u8(&input) - 1U;
    for (size_t i = 0; i < json_array_size(lines); i++) {
        buf_append_span(&said, i == noisy_line ? shape_bytes(&input) : span_of_string(""));
        buf_append_string(&said, script == session ? marks[i % ARRAY_LENGTH(marks)] : "");
        json_append(&said, json_array_get(lines, i));
        buf_append_byte(&said, '\n');
    }
    return socket_new(peer_saying(buf_span(&said)), &out_channel->socket, err);
}

/* The pauses between attempts. */
void __wrap_fiber_sleep(int64_t duration_ms UNUSED)
{
}

static void call_all(struct client *client, const char *tool)
{
    OWNED_JSON *arguments = json_pack("{s:{}, s:s}", "labels", "kind", "volume");
    OWNED_JSON *reply = NULL;
    struct err err;
    struct audience audience = {.client = client, .answers_asks = true};
    struct exchange exchange = {.audience = &audience, .text = span_of_string("{}")};
    list_init(&audience.exchanges);
    exchange_open(&exchange);
    script = session;
    if (merge_run(merge_find(tool, arguments), &exchange, &err) == 0)
        FUZZ_REQUIRE(json_parse(buf_span(&exchange.reply), &reply, &err) == 0);
    exchange_close(&exchange);
}

static void ignore_data(void *context UNUSED, struct span data UNUSED)
{
}

static void ignore_end(void *context UNUSED, bool broken UNUSED)
{
}

static void ask_all(struct client *client, client_service *service)
{
    static const struct stream_events events = {.data = ignore_data, .end = ignore_end};
    struct err err;
    FUZZ_REQUIRE(
        stream_new(peer_saying(span_of_string("")), &events, NULL, &client->stream, &err) == 0);
    script = report;
    service(client, &err);
    stream_free(client->stream);
}

static void run(void *context UNUSED)
{
    static const char *const tools[] = {"sandbox_list", "sandbox_delete", "catalog",
                                        "sandbox_prewarm"};
    OWNED_JSON *empty = json_object();
    struct pass pass = {.credential = empty, .greeting = empty};
    struct client client = {.pass = &pass, .hello = empty};
    list_init(&pass.idle);

    size_t choice = wire_get_u8(&input) % (ARRAY_LENGTH(tools) + 2);
    if (choice < ARRAY_LENGTH(tools))
        call_all(&client, tools[choice]);
    else
        ask_all(&client, choice % 2 ? client_serve_status : client_serve_tokens);
    sessions_close_idle(&pass, NULL, INT64_MAX);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct runner pair[2];
    for (struct runner *runner = pair; runner < pair + 2 && runner->holders == 0; runner++) {
        *runner = (struct runner){
            .holders = 1, .member.has_address = true, .is_member = true, .is_up = true};
        list_init(&runner->lines);
        list_append(&runners, &runner->link);
    }
    input = wire_of(span_of(data, size));
    peer_run(run, NULL);
    FUZZ_REQUIRE(pair[0].holders == 1 && pair[1].holders == 1);
    return 0;
}
