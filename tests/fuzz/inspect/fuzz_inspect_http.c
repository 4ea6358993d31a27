/*
 * The input is what a client sends, a byte 0xFF, and what its server sends. The relay must end, and
 * the client must never see a secret.
 */
#include <sys/socket.h>

#include "runtime/gateway/inspect/relay.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/inspect/fixture.h"

#define SEPARATOR 0xFF
#define INPUT_MAX KIB /* so that a peer can send all before it reads */

/* The bytes from here on stand for these, so that even a short run gets past the heads. */
#define FIRST_WORD 0xE0
static const char *const words[] = {
    ("GET /v1 HTTP/1.1\r\nHost: api.test\r\nKey: " TOKEN_PLACEHOLDER "\r\n\r\n"),
    "POST / HTTP/1.1\r\nHost: api.test\r\n",
    "HTTP/1.1 200 OK\r\n",
    "HTTP/1.1 101 OK\r\n\r\n",
    "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
    "Transfer-Encoding: chunked\r\n\r\n",
    "Content-Encoding: gzip\r\n",
    "Content-Length: ",
    "Authorization: Basic ",
    "\r\n",
    NARROW_PLACEHOLDER,
    TOKEN_VALUE,
};

struct peer {
    struct socket *socket;
    struct buf sends;
    struct buf got;
    bool listens_first;
};

static unsigned running;

static void leave(void)
{
    if (--running == 0)
        fiber_stop_loop();
}

static bool receive(struct peer *peer)
{
    uint8_t piece[4096];
    ssize_t length = socket_read(peer->socket, piece, sizeof(piece), FIBER_FOREVER);
    buf_append(&peer->got, piece, (size_t)MAX(length, 0));
    return length > 0;
}

static void run_peer(void *context)
{
    struct peer *peer = context;
    if (peer->listens_first)
        receive(peer);
    socket_write_all(peer->socket, buf_span(&peer->sends), FIBER_FOREVER);
    shutdown(socket_fd(peer->socket), SHUT_WR);
    while (receive(peer))
        continue;
    socket_close(&peer->socket);
    leave();
}

static void check_denial(const struct inspection *inspection UNUSED, const char *reason UNUSED,
                         const char *detail)
{
    FUZZ_REQUIRE(detail[0] && !strpbrk(detail, "\r\n"));
}

static void run_relay(void *context)
{
    struct inspection *inspection = context;
    struct channel client = {.socket = inspection->client};
    struct channel upstream = {.socket = inspection->upstream};
    relay_run(inspection, &client, &upstream, true);
    socket_close(&inspection->client);
    socket_close(&inspection->upstream);
    leave();
}

static bool holds(const struct buf *text, const char *part)
{
    return memmem(buf_string(text), text->length, part, strlen(part));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!fixture_grants.names)
        fixture_open();

    struct peer client = {0};
    struct peer server = {.listens_first = true};
    struct peer *speaker = &client;
    for (size_t i = 0; i < MIN(size, INPUT_MAX); i++) {
        size_t word = (uint8_t)(data[i] - FIRST_WORD);
        if (data[i] == SEPARATOR && speaker == &client)
            speaker = &server;
        else if (word < ARRAY_LENGTH(words))
            buf_append_string(&speaker->sends, words[word]);
        else
            buf_append_byte(&speaker->sends, data[i]);
    }

    struct inspection inspection = {
        .name = &fixture_host, .port = 443, .grants = &fixture_grants, .deny = check_denial};
    fixture_socket_pair(&client.socket, &inspection.client);
    fixture_socket_pair(&server.socket, &inspection.upstream);
    running = 3;
    fixture_start(run_peer, &client);
    fixture_start(run_peer, &server);
    fixture_run(run_relay, &inspection);

    /* A refusal may quote the client, and the length of a websocket frame may be any letter. */
    if (!holds(&client.sends, TOKEN_VALUE) && !holds(&client.got, " 101 "))
        FUZZ_REQUIRE(!holds(&client.got, TOKEN_VALUE));

    buf_free(&client.sends);
    buf_free(&client.got);
    buf_free(&server.sends);
    buf_free(&server.got);
    return 0;
}
