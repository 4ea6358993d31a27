/* How a relay starts and ends. */
#include "runtime/gateway/inspect/relay.h"

#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/gateway/protocol.h"

/*
 * Closing a socket that has unread input resets it, and the client may then lose our last response.
 * So what it still sends is read and dropped, for this long.
 */
#define LINGER_MS 2000

static void drain(struct socket *socket, int64_t deadline_ms)
{
    uint8_t dropped[16 * KIB];
    while (clock_monotonic_ms() < deadline_ms &&
           socket_read(socket, dropped, sizeof(dropped), deadline_ms) > 0)
        continue;
}

static void run_requests(void *context)
{
    struct relay *relay = context;
    int result = request_pass_all(relay);
    relay->requests_ended = true;
    fiber_wake_all(&relay->changed);

    /* The other fiber may be reading the upstream, for a response that will never come. */
    if (result < 0 || (relay->answered == relay->sent && !relay->is_upgraded))
        socket_abort(relay->upstream->socket);

    /* The upstream hears of the end when the client says it, and no sooner: some take it as a
     * reason to drop the answer. */
    drain(relay->client->socket, FIBER_FOREVER);
    channel_finish(relay->upstream);
    relay->client_ended = true;
    fiber_wake_all(&relay->changed);
}

static void await_client_end(struct relay *relay, int64_t deadline_ms)
{
    while (!relay->client_ended && fiber_wait(&relay->changed, deadline_ms))
        continue;
}

static void run_responses(struct relay *relay)
{
    int result = response_pass_all(relay);
    relay->responses_ended = true;
    fiber_wake_all(&relay->changed);

    if (result == 0 && relay->refusal.length > 0)
        result = channel_write_buf(relay->client, &relay->refusal);
    /* Without TLS's notice of the end, a client can tell that something is missing. */
    if (result == 0 && !relay->upstream->is_cut)
        channel_finish(relay->client);
    else
        shutdown(socket_fd(relay->client->socket), SHUT_WR);

    /* After an upgrade, one direction may outlast the other. */
    if (result == 0 && relay->is_upgraded)
        while (!relay->requests_ended)
            fiber_wait(&relay->changed, FIBER_FOREVER);

    socket_abort(relay->upstream->socket);
    await_client_end(relay, clock_monotonic_ms() + LINGER_MS);
    socket_abort(relay->client->socket);
    await_client_end(relay, FIBER_FOREVER);
}

void relay_run(const struct inspection *inspection, struct channel *client,
               struct channel *upstream, bool injects)
{
    struct relay relay = {
        .inspection = inspection,
        .client = client,
        .upstream = upstream,
        .injects = injects,
        .requests = {.channel = client, .type = HTTP_REQUEST},
        .responses = {.channel = upstream, .type = HTTP_RESPONSE},
        .sieve = {.channel = client},
    };
    fiber_queue_init(&relay.changed);

    struct err err;
    if (fiber_start(run_requests, &relay, NULL, &err) == 0)
        run_responses(&relay);
    for (uint64_t lost = relay.answered; inspection->recording && lost < relay.sent; lost++)
        inspection->skip(inspection, UNRECORDED_CUT);

    http_reader_free(&relay.requests);
    http_reader_free(&relay.responses);
    key_maker_free(&relay.key_maker);
    mask_free(&relay.proxy_mask);
    sieve_free(&relay.sieve);
    buf_free(&relay.refusal);
}

void relay_refuse(struct channel *client, const char *message)
{
    /* Some clients take an answer that comes before their request for a broken connection. */
    struct http_reader requests = {.channel = client, .type = HTTP_REQUEST};
    int result = http_read_head(&requests);
    http_reader_free(&requests);

    OWNED_BUF refusal = {0};
    http_put_refusal(&refusal, HTTP_STATUS_BAD_GATEWAY, message);
    if (result > 0 && channel_write_buf(client, &refusal) == 0)
        relay_hang_up(client);
}

void relay_hang_up(struct channel *client)
{
    channel_finish(client);
    drain(client->socket, clock_monotonic_ms() + LINGER_MS);
}
