/*
 * Each lease has a fiber, its keeper, which alone opens and closes its connection to the daemon.
 * It also does all that goes by the clock, so that a request starts no timer.
 */
#include "mcp-server/edge/preview/lease.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <sys/socket.h>

#include "mcp-server/edge/seats.h"
#include "runtime/base/clock.h"
#include "runtime/config/token.h"

#define VISITS_PER_SANDBOX_MAX 256
/* Beyond that, an unused lease makes way for each new one. */
#define LEASES_KEPT 128
#define UNUSED_MS 60000

#define REPORT_EVERY_MS 250
#define SWEEP_EVERY_MS 1000
#define ANSWER_MS (5 * 60 * 1000)
#define SILENCE_MS (60 * 60 * 1000)
/* A client that has only stopped sending looks as if it had left, and may still want its answer. */
#define FORSAKEN_MS 2000

enum lease_state {
    LEASE_CHECKING,
    LEASE_HELD,
    LEASE_ENDED,
};

struct lease {
    struct list link;
    uint8_t token[TOKEN_BYTES_MAX];
    struct lease_terms terms;
    enum lease_state state;
    struct err why_ended;
    size_t users; /* the keeper is one */
    struct fiber_queue checked;

    struct door door;
    struct fiber_queue keeper;
    bool is_touched; /* since the last report */
    bool is_resting; /* the next touch is reported at once */

    struct upstream_pool pool;
    struct list visits;
    size_t visit_count;
};

/* Those that have not ended, the last used first. */
static struct list leases = {&leases, &leases};
static size_t lease_count;
static size_t visits_in_all;

const struct lease_terms *lease_terms(const struct lease *lease)
{
    return &lease->terms;
}

struct upstream_pool *lease_pool(struct lease *lease)
{
    return &lease->pool;
}

void lease_release(struct lease **lease)
{
    struct lease *released = TAKE(*lease);
    if (released && --released->users == 0)
        free(released);
}

static int refuse(struct err *err)
{
    return err_set(err, ERR_DENIED, "This is not the token of a preview link that is in force.");
}

static void end(struct lease *lease)
{
    if (lease->state == LEASE_ENDED)
        return;
    lease->state = LEASE_ENDED;
    list_remove(&lease->link);
    lease_count--;
    upstream_pool_flush(&lease->pool);
    list_for_each(struct visit, visit, &lease->visits, link) {
        socket_abort(visit->request->channel->socket);
        if (visit->upstream)
            socket_abort(visit->upstream->channel.socket);
    }
    fiber_wake_all(&lease->checked);
    fiber_wake_all(&lease->keeper);
}

/* Takes in what the daemon has said, without waiting. */
static void hear(struct lease *lease)
{
    while (lease->state == LEASE_HELD) {
        uint8_t news[64];
        ssize_t length = recv(socket_fd(lease->door.socket), news, sizeof(news), MSG_DONTWAIT);
        if (length < 0 && errno == EAGAIN)
            return;
        /* The sandbox is asleep, or may fall asleep while nobody would tell us. */
        upstream_pool_flush(&lease->pool);
        if (length <= 0) {
            lease->state = LEASE_CHECKING;
            fiber_wake_all(&lease->keeper);
        }
    }
}

static void on_news(void *context, uint32_t events UNUSED)
{
    hear(context);
}

static int open_door(struct door *door, const struct lease *lease, const char *service,
                     struct err *err)
{
    OWNED_JSON *hello = json_pack("{ss}", "open", service);
    if (!hello)
        return err_no_memory(err);
    return door_open(door, DOOR_LINK, lease->terms.token, hello, err);
}

static int check(struct lease *lease, struct err *err)
{
    int result = open_door(&lease->door, lease, "preview", err);
    const json_t *link = lease->door.greeting;
    if (link && !json_member_is(link, "kind", "preview"))
        return refuse(err);
    if (result < 0)
        return -1;

    const char *sandbox = json_get_string(link, "sandbox");
    if (!sandbox || sandbox_id_parse(sandbox, &lease->terms.sandbox) < 0)
        return err_set(err, ERR_INTERNAL, "The daemon named no sandbox for this link.");
    lease->terms.account = door_account(&lease->door);
    if (!lease->terms.account)
        return err_no_memory(err);
    lease->terms.port = (uint16_t)json_get_integer(link, "port");
    lease->terms.expires_wall_ms = json_get_integer(link, "expires_ms");
    if (socket_watch(lease->door.socket, on_news, lease) < 0)
        return err_from_errno(err, "watch the daemon");
    return 0;
}

/* Returns whether any visit awaits its answer. */
static bool sweep(struct lease *lease, int64_t now_ms)
{
    bool is_awaited = false;
    upstream_pool_expire(&lease->pool);
    list_for_each(struct visit, visit, &lease->visits, link) {
        int64_t silent_ms = now_ms - visit->moved_ms;
        is_awaited |= visit->stage == VISIT_AWAITING;
        if (!visit->upstream || silent_ms < FORSAKEN_MS)
            continue;
        visit->has_stalled |= silent_ms > (visit->stage == VISIT_AWAITING ? ANSWER_MS : SILENCE_MS);
        if (visit->has_stalled || request_has_hung_up(visit->request))
            socket_abort(visit->upstream->channel.socket);
    }
    return is_awaited;
}

static void hold(struct lease *lease)
{
    for (int64_t used_ms = clock_monotonic_ms(); lease->state == LEASE_HELD;) {
        int64_t now_ms = clock_monotonic_ms();
        bool is_active = sweep(lease, now_ms) || lease->is_touched;
        if (is_active || lease->users > 1)
            used_ms = now_ms;
        if (now_ms - used_ms > UNUSED_MS) {
            end(lease);
            return;
        }
        /* If the socket is full, the daemon has reports enough. */
        if (is_active)
            send(socket_fd(lease->door.socket), "\n", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
        lease->is_touched = false;
        lease->is_resting = !is_active;
        fiber_wait(&lease->keeper, now_ms + (is_active ? REPORT_EVERY_MS : SWEEP_EVERY_MS));
    }
}

static void keep(void *context)
{
    OWNED_LEASE *lease = context;
    for (int64_t checked_ms = INT64_MIN; lease->state == LEASE_CHECKING;) {
        int64_t now_ms = clock_monotonic_ms();
        if (checked_ms > now_ms - REPORT_EVERY_MS) /* lest a daemon that keeps failing spin us */
            fiber_sleep(REPORT_EVERY_MS);
        /* The first hang-up is looked into at once, however soon it comes. */
        checked_ms = checked_ms == INT64_MIN ? now_ms - REPORT_EVERY_MS : now_ms;

        if (check(lease, &lease->why_ended) < 0) {
            end(lease);
        } else {
            upstream_pool_flush(&lease->pool);
            lease->state = LEASE_HELD;
            fiber_wake_all(&lease->checked);
            hold(lease);
        }
        door_close(&lease->door);
    }
}

static void make_way(void)
{
    for (struct list *link = leases.previous; link != &leases; link = link->previous) {
        struct lease *lease = CONTAINER_OF(link, struct lease, link);
        if (lease->state == LEASE_HELD && lease->users == 1) {
            end(lease);
            return;
        }
    }
}

static int lease_new(struct span token, struct lease **out_lease, struct err *err)
{
    OWNED struct lease *lease = calloc(1, sizeof(*lease));
    if (!lease)
        return err_no_memory(err);

    memcpy(lease->token, token.data, token.length);
    lease->terms.token = span_of(lease->token, token.length);
    lease->users = 1;
    list_init(&lease->link);
    list_init(&lease->visits);
    fiber_queue_init(&lease->checked);
    fiber_queue_init(&lease->keeper);
    upstream_pool_init(&lease->pool);
    if (fiber_start(keep, lease, NULL, err) < 0)
        return -1;
    lease_count++;
    *out_lease = TAKE(lease);
    return 0;
}

static struct lease *find(struct span token)
{
    list_for_each(struct lease, lease, &leases, link)
        if (lease->terms.token.length == token.length &&
            CRYPTO_memcmp(lease->token, token.data, token.length) == 0)
            return lease;
    return NULL;
}

int lease_take(struct span token, struct lease **out_lease, struct err *err)
{
    if (token.length == 0 || token.length > TOKEN_BYTES_MAX)
        return refuse(err);
    struct lease *known = find(token);
    bool is_new = !known;
    if (is_new && lease_new(token, &known, err) < 0)
        return -1;
    OWNED_LEASE *lease = known;
    lease->users++;
    list_remove(&lease->link);
    list_append(leases.next, &lease->link);

    /* A request that was sent after a revocation may be read before the loop reports that. */
    hear(lease);
    while (lease->state == LEASE_CHECKING)
        fiber_wait(&lease->checked, FIBER_FOREVER);
    if (lease->state == LEASE_ENDED) {
        *err = lease->why_ended;
        return -1;
    }
    if (clock_wall_ms() >= lease->terms.expires_wall_ms)
        return refuse(err);
    if (is_new && lease_count > LEASES_KEPT)
        make_way();
    *out_lease = TAKE(lease);
    return 0;
}

int lease_dial(struct lease *lease, struct upstream **out_upstream, json_t **out_ports,
               struct err *err)
{
    OWNED_DOOR door = {0};
    unsigned epoch = lease->pool.epoch;
    if (open_door(&door, lease, "port", err) < 0) {
        *out_ports = json_incref(json_object_get(door.answer, "ports"));
        return -1;
    }
    if (lease->state == LEASE_ENDED)
        return refuse(err);
    if (!door.passed)
        return err_set(err, ERR_LIMIT, "The edge has too many connections open. Try again.");
    *out_upstream = upstream_new(&lease->pool, TAKE(door.passed), epoch);
    return *out_upstream ? 0 : err_no_memory(err);
}

static size_t count_visits(const struct sandbox_id *sandbox)
{
    size_t count = 0;
    list_for_each(struct lease, lease, &leases, link)
        if (strcmp(lease->terms.sandbox.text, sandbox->text) == 0)
            count += lease->visit_count;
    return count;
}

static int refuse_visit(const char *whose, size_t count, struct err *err)
{
    return err_set_retry(err, ERR_LIMIT, 1,
                         "%s have %zu requests and websockets open, which is the most.", whose,
                         count);
}

int visit_begin(struct visit *visit, struct err *err)
{
    struct lease *lease = visit->lease;
    size_t max_in_all = seats_count() / 2;
    size_t max_in_sandbox = MIN(VISITS_PER_SANDBOX_MAX, max_in_all / 2);
    if (visits_in_all >= max_in_all)
        return refuse_visit("All previews together", max_in_all, err);
    if (visits_in_all >= max_in_sandbox && count_visits(&lease->terms.sandbox) >= max_in_sandbox)
        return refuse_visit("This sandbox's previews", max_in_sandbox, err);

    list_append(&lease->visits, &visit->link);
    lease->visit_count++;
    visits_in_all++;
    visit_touch(visit);
    return 0;
}

void visit_touch(struct visit *visit)
{
    struct lease *lease = visit->lease;
    visit->moved_ms = clock_monotonic_ms();
    lease->is_touched = true;
    if (lease->is_resting)
        fiber_wake_all(&lease->keeper);
}

void visit_end(struct visit *visit)
{
    list_remove(&visit->link);
    visit->lease->visit_count--;
    visits_in_all--;
}
