#include "tests/fuzz/support/peer.h"

#include <sys/socket.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

#define PEERS_MAX 64

struct run {
    fiber_main *function;
    void *context;
};

static int peer_fds[PEERS_MAX];
static size_t peer_count;

int peer_saying(struct span said)
{
    int fds[2];
    FUZZ_REQUIRE(peer_count < PEERS_MAX);
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) == 0);
    FUZZ_REQUIRE(send(fds[1], said.data, said.length, MSG_DONTWAIT) >= 0);
    shutdown(fds[1], SHUT_WR);
    peer_fds[peer_count++] = fds[1];
    return fds[0];
}

static void run_main(void *context)
{
    const struct run *run = context;
    run->function(run->context);
    fiber_stop_loop();
}

void peer_run(fiber_main *function, void *context)
{
    struct err err;
    struct run run = {function, context};
    FUZZ_REQUIRE(fiber_start(run_main, &run, NULL, &err) == 0);
    fiber_run_loop();
    while (peer_count > 0)
        close(peer_fds[--peer_count]);
    for (int i = 0; i < 2; i++)
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}
