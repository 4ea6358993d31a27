#include "mcp-server/edge/seats.h"

#include <sys/resource.h>

#include "mcp-server/edge/metrics.h"

#define SEATS_MAX 4096
/* A websocket takes the most: the client, the daemon, and a pair for libwebsockets. */
#define FDS_PER_SEAT 4
/* A runner holds as many as the daemon's door does. A link takes the front and the daemon. */
#define RUNNER_SEATS_MAX (12288 + SEATS_SPARE)
#define RUNNER_FDS_PER_SEAT 2
#define FDS_KEPT 256

static struct {
    size_t count;
    size_t taken;
    size_t held;
    struct list loose; /* the oldest first */
} seats = {.count = SEATS_MAX, .loose = {&seats.loose, &seats.loose}};

static void fit_descriptors(rlim_t seats_max, rlim_t fds_per_seat)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    /* No higher than needed, since libwebsockets keeps a table of all possible descriptors. */
    rlim_t wanted = MIN(limit.rlim_max, seats_max * fds_per_seat + FDS_KEPT);
    if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){wanted, limit.rlim_max}) == 0)
        limit.rlim_cur = wanted;
    rlim_t room = limit.rlim_cur > FDS_KEPT ? (limit.rlim_cur - FDS_KEPT) / fds_per_seat : 0;
    seats.count = MIN(MAX(room, (rlim_t)2 * SEATS_SPARE), seats_max);
}

void seats_open(bool is_runner)
{
    if (is_runner)
        fit_descriptors(RUNNER_SEATS_MAX, RUNNER_FDS_PER_SEAT);
    else
        fit_descriptors(SEATS_MAX, FDS_PER_SEAT);
    budget_set_share(BUDGET_SEATS, (seats.count - SEATS_SPARE) * 3 / 4);
    /* Less, or whoever was given a link could lock its owner out. */
    budget_set_share(BUDGET_LINK_SEATS, seats.count / 4);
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

size_t seats_free(void)
{
    size_t most = seats.count - SEATS_SPARE;
    return seats.held < most ? most - seats.held : 0;
}

static void unassign(struct seat *seat)
{
    claim_set(&seat->of_owner, 0);
    claim_set(&seat->of_links, 0);
}

int seat_assign(struct seat *seat, struct account *account, bool is_link, struct err *err)
{
    unassign(seat);
    seat->of_owner = (struct claim){.account = account, .budget = BUDGET_SEATS};
    seat->of_links = (struct claim){.account = account, .budget = BUDGET_LINK_SEATS};
    bool links_fit = !is_link || claim_try(&seat->of_links, 1);
    if (links_fit && claim_try(&seat->of_owner, 1))
        return 0;

    unassign(seat);
    return err_set_retry(
        err, ERR_LIMIT, 1,
        "This owner%s %zu requests and websockets open, which is the most. Close some.",
        links_fit ? " has" : "'s links have",
        account_used(account, links_fit ? BUDGET_SEATS : BUDGET_LINK_SEATS));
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
    if (!seat)
        return;
    unassign(seat);
    if (seat->is_lost || !list_is_empty(&seat->link))
        return;
    list_append(&seats.loose, &seat->link);
    seats.held--;
}
