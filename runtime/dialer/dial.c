#include "runtime/dialer/dial.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"

/* An attempt that is this slow goes on, but the next starts beside it (RFC 8305, 5). */
#define HEAD_START_MS 250

struct race {
    const struct address_list *addresses;
    uint16_t port;
    struct socket *attempts[RESOLVE_ADDRESSES_MAX]; /* NULL for one that has failed */
    size_t started_count;
    size_t pending_count;
    int64_t next_start_ms;
    int errnum; /* of the failure that tells most */
    struct fiber_queue waiting;
};

static void race_end(struct race *race)
{
    for (size_t i = 0; i < race->started_count; i++)
        socket_close(&race->attempts[i]);
}

static void on_changed(void *context, uint32_t events UNUSED)
{
    struct race *race = context;
    fiber_wake_all(&race->waiting);
}

static void give_up(struct race *race, size_t index, int errnum)
{
    /* A host without IPv6 fails for that on every name, whatever else is wrong. */
    if (race->errnum == 0 || address_is_v4(&race->addresses->items[index]))
        race->errnum = errnum;
    socket_close(&race->attempts[index]);
    race->pending_count--;
    race->next_start_ms = 0;
}

/* Returns whether it is connected. Each further connect() tells how the first is doing. */
static bool advance(struct race *race, size_t index)
{
    struct sockaddr_storage target;
    socklen_t length = address_to_socket(&race->addresses->items[index], race->port, &target);
    if (connect(socket_fd(race->attempts[index]), (struct sockaddr *)&target, length) == 0)
        return true;
    if (errno != EINPROGRESS && errno != EALREADY)
        give_up(race, index, errno);
    return false;
}

/* Returns whether it is connected, as a server on this host is without any wait. */
static bool start_next(struct race *race)
{
    size_t index = race->started_count++;
    struct socket **attempt = &race->attempts[index];
    race->pending_count++;
    race->next_start_ms = clock_monotonic_ms() + HEAD_START_MS;

    struct err err;
    int family = address_is_v4(&race->addresses->items[index]) ? AF_INET : AF_INET6;
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || socket_new(fd, attempt, &err) < 0) {
        give_up(race, index, errno);
        return false;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));

    for (int call = 0; call < 2 && *attempt; call++)
        if (advance(race, index))
            return true;
    if (*attempt && socket_watch(*attempt, on_changed, race) < 0)
        give_up(race, index, errno);
    return false;
}

/* Returns the winner's index, or -1 with `errnum` set. */
static ssize_t run(struct race *race, int64_t deadline_ms)
{
    for (;;) {
        int64_t now_ms = clock_monotonic_ms();
        bool has_more = race->started_count < race->addresses->count;
        if (now_ms >= deadline_ms || fiber_is_cancelled()) {
            race->errnum = ETIMEDOUT;
            return -1;
        }
        if (has_more && now_ms >= race->next_start_ms) {
            if (start_next(race))
                return (ssize_t)race->started_count - 1;
            continue;
        }
        if (race->pending_count == 0)
            return -1;

        fiber_wait_cancellable(&race->waiting,
                               has_more ? MIN(race->next_start_ms, deadline_ms) : deadline_ms);
        for (size_t i = 0; i < race->started_count; i++)
            if (race->attempts[i] && advance(race, i))
                return (ssize_t)i;
    }
}

int dial(const struct address_list *addresses, uint16_t port, int64_t deadline_ms,
         struct socket **out_socket, struct address *out_address, struct err *err)
{
    CLEANUP(race_end) struct race race = {.addresses = addresses, .port = port};
    fiber_queue_init(&race.waiting);
    ssize_t winner = run(&race, deadline_ms);
    if (winner < 0 && race.errnum == EMFILE) {
        errno = EMFILE;
        return err_from_errno(err, "The host can't connect");
    }
    if (winner < 0)
        return err_set(err, ERR_UNAVAILABLE, "The host can't connect to port %u of %s%s: %s.", port,
                       address_format(&addresses->items[0]).text,
                       addresses->count > 1 ? " or the other addresses" : "",
                       strerror(race.errnum));

    socket_watch(race.attempts[winner], NULL, NULL);
    *out_socket = TAKE(race.attempts[winner]);
    *out_address = addresses->items[winner];
    return 0;
}
