/* What a guest sends on the link, with sockets behind its channels that echo, stall or are gone. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/pid1/events.h"
#include "runtime/vm/channels.h"
#include "tests/fuzz/fuzz.h"

#define PEERS_MAX 16
#define TURNS 64

static int peer_fds[PEERS_MAX];
static size_t peer_count;
static unsigned unannounced;

static int make_pair(int *out_fd, struct err *err)
{
    int pair[2];
    if (peer_count == PEERS_MAX || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0)
        return err_set(err, ERR_LIMIT, "Enough.");
    peer_fds[peer_count++] = pair[0];
    *out_fd = pair[1];
    return 0;
}

static int connect_peer(struct wire *target, int *out_fd, struct err *err)
{
    uint8_t manner = wire_get_u8(target);
    if (make_pair(out_fd, err) < 0)
        return -1;
    int *peer_fd = &peer_fds[peer_count - 1];
    if (manner & 1)
        fd_write_all(*peer_fd, target->rest);
    if (manner & 2)
        shutdown(*peer_fd, SHUT_WR);
    if (manner & 4)
        fd_close(peer_fd);
    return 0;
}

static void on_opened(UNUSED void *context, UNUSED const struct err *failure)
{
    FUZZ_REQUIRE(unannounced-- > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct link_handlers handlers = {channels_handle, channels_drop_all};
    static struct timer tick;
    struct err err;
    if (!tick.link.next) {
        signal(SIGPIPE, SIG_IGN);
        FUZZ_REQUIRE(events_open(&err) == 0);
        timer_init(&tick, NULL);
    }

    int link_fd = -1;
    int dialled_fd = -1;
    channels_init(CHANNEL_SIDE_HOST, connect_peer);
    FUZZ_REQUIRE(make_pair(&link_fd, &err) == 0 && link_open(link_fd, &handlers, &err) == 0);
    unannounced = 1;
    FUZZ_REQUIRE(make_pair(&dialled_fd, &err) == 0 &&
                 channel_open(dialled_fd, &(struct buf){0}, on_opened, NULL, &err) == 0);

    fd_write_all(peer_fds[0], span_of(data, size));
    for (int i = 0; i < TURNS && link_is_open(); i++) {
        timer_start(&tick, 0);
        events_turn();
        link_flush();
    }

    link_close();
    channels_drop_all();
    FUZZ_REQUIRE(unannounced == 0);
    while (peer_count > 0)
        fd_close(&peer_fds[--peer_count]);
    return 0;
}
