#include "mcp-server/edge/seats.h"

#include <sys/resource.h>

#include "mcp-server/edge/metrics.h"

#define SEATS_MAX 4096
/* A websocket takes the most: the client, the daemon, and a pair for libwebsockets. */
#define FDS_PER_SEAT 4
#define FDS_KEPT 256

static struct {
    size_t count;
    size_t taken;
    size_t held;
    struct list loose; /* the oldest first */
} seats = {.count = SEATS_MAX, .loose = {&seats.loose, &seats.loose}};

void seats_open(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    /* No higher than needed, since libwebsockets keeps a table of all possible descriptors. */
    rlim_t wanted = MIN(limit.rlim_max, SEATS_MAX * FDS_PER_SEAT + FDS_KEPT);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){wanted, limit.rlim_max}) == 0)
        limit.rlim_cur = wanted;
    rlim_t room = limit.rlim_cur > FDS_KEPT ? (limit.rlim_cur - FDS_KEPT) / FDS_PER_SEAT : 0;
    seats.count = MIN(MAX(room, (rlim_t)2 * SEATS_SPARE), SEATS_MAX);
}

size_t seats_count(void)
{
    return seats.count;
}

void seat_leave(struct seat *seat)
{
    if (seat->is_lost)
        return;
    seat_loosen(seat);
    list_remove(&seat->link);
    seat->is_lost = true;
    seats.taken--;
    metrics_adjust(METRICS_CONNECTIONS, -1);
}

void seat_take(struct seat *seat, struct socket *socket)
{
    struct seat *oldest = list_first(&seats.loose, struct seat, link);
    if (seats.taken >= seats.count && oldest) {
        seat_leave(oldest);
        socket_abort(oldest->socket);
        metrics_count_eviction();
    }
    *seat = (struct seat){.socket = socket};
    list_append(&seats.loose, &seat->link);
    seats.taken++;
    metrics_adjust(METRICS_CONNECTIONS, 1);
}

bool seats_have_room(void)
{
    return seats.held < seats.count - SEATS_SPARE;
}

void seat_hold(struct seat *seat)
{
    if (!seat || list_is_empty(&seat->link))
        return;
    list_remove(&seat->link);
    seats.held++;
}

void seat_loosen(struct seat *seat)
{
    if (!seat || seat->is_lost || !list_is_empty(&seat->link))
        return;
    list_append(&seats.loose, &seat->link);
    seats.held--;
}
