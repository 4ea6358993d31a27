#include "mcp-server/edge/departure.h"

#include <signal.h>
#include <sys/signalfd.h>

#include "mcp-server/edge/listener.h"
#include "mcp-server/edge/protocol.h"
#include "mcp-server/rpc/budget.h"
#include "runtime/loop/socket.h"

/* A client that has just connected gets a moment to send its request. */
#define POLL_MS 50
#define QUIET_POLLS 3

static bool has_begun;
static long request_count;

static void await_signal(void *signals)
{
    if (socket_await_readable(signals, FIBER_FOREVER) < 0)
        return;
    has_begun = true;
    listener_close_all();
    for (int quiet = 0; quiet < QUIET_POLLS; fiber_sleep(POLL_MS))
        quiet = request_count > 0 || budget_used(BUDGET_UNANSWERED) > 0 ? 0 : quiet + 1;
    fiber_stop_loop();
}

int departure_open(struct err *err)
{
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, EDGE_LEAVE_SIGNAL);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    int fd = signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return err_from_errno(err, "watch for signals");
    static struct socket *signals;
    if (socket_new(fd, &signals, err) < 0)
        return -1;
    return fiber_start(await_signal, signals, NULL, err);
}

bool departure_has_begun(void)
{
    return has_begun;
}

void departure_adjust(int change)
{
    request_count += change;
}
