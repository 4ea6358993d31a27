/*
 * The first byte picks the side and the size of its reads, and the rest is what its peer sends. The
 * codec must return, make nothing up, and leave no descriptor behind.
 */
#include <unistd.h>

#include "runtime/websocket/codec.h"
#include "tests/fuzz/fuzz.h"

#define KEY_FIELD "Sec-WebSocket-Key: "
#define KEY_LENGTH 24

static int lowest_free_fd(void)
{
    int fd = dup(STDERR_FILENO);
    close(fd);
    return fd;
}

static void introduce(struct codec *client, struct codec *server)
{
    struct err err;
    FUZZ_REQUIRE(codec_start_client(client, "example.org", "/", "paddock", &err) == 0);
    const char *key = strstr(buf_string(&client->output), KEY_FIELD) + strlen(KEY_FIELD);
    FUZZ_REQUIRE(codec_start_server(server, span_of(key, KEY_LENGTH), "paddock", &err) == 0);
    codec_feed(client, buf_span(&server->output));
    FUZZ_REQUIRE(client->is_open && server->is_open);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static bool is_open;
    struct err err;
    FUZZ_REQUIRE(is_open || codec_open(&err) == 0);
    is_open = true;
    if (size == 0)
        return 0;

    int free_fd = lowest_free_fd();
    struct codec sides[2] = {0};
    introduce(&sides[0], &sides[1]);
    struct codec *codec = &sides[data[0] & 1];
    size_t step = data[0] | 1;
    for (size_t at = 1; at < size; at += step) {
        codec_feed(codec, span_slice(span_of(data, size), at, step));
        codec_awaited_bytes(codec);
        codec_put_frame(codec, CODEC_BINARY, span_of_string("reply"), true);
    }

    size_t received = 0;
    struct span pieces = buf_span(&codec->pieces);
    for (struct codec_piece piece; codec_next_piece(&pieces, &piece);)
        received += piece.bytes.length;
    FUZZ_REQUIRE(pieces.length == 0 && received < size);

    codec_put_close(codec, 1000, "");
    FUZZ_REQUIRE(codec->is_closing);
    codec_free(&sides[0]);
    codec_free(&sides[1]);
    FUZZ_REQUIRE(lowest_free_fd() == free_fd);
    return 0;
}
