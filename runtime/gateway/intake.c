#include "runtime/gateway/intake.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/unix_socket.h"
#include "runtime/gateway/connection.h"
#include "runtime/gateway/dns.h"
#include "runtime/gateway/protocol.h"

/* After so many of one sandbox's, the others have their turn. */
#define ARRIVALS_PER_TURN 16
#define RETRY_MS 100
#define COMPLAINT_INTERVAL_MS 60000
#define FETCH_WAIT_MS 10000
#define FETCH_PAUSE_MAX_MS 5000
#define FETCH_FAILURES_BEFORE_LOG 10
/* How a client that has closed its socket is noticed, while the server keeps its side open. */
#define KEEPALIVE_IDLE_SECONDS 60

typedef int serve_one(struct tenant *tenant, int fd);

static void retry_later(void);

static void complain(void)
{
    static int64_t quiet_until_ms;
    struct err err;
    err_from_errno(&err, "sandboxes' connections must wait");
    if (clock_monotonic_ms() < quiet_until_ms)
        return;
    log_line("%s", err.message);
    quiet_until_ms = clock_monotonic_ms() + COMPLAINT_INTERVAL_MS;
}

static void serve_some(struct tenant *tenant, enum plan_socket which, serve_one *serve,
                       socket_changed *again)
{
    struct socket *socket = tenant->sockets[which];
    for (int i = 0; i < ARRIVALS_PER_TURN; i++) {
        if (serve(tenant, socket_fd(socket)) >= 0 || errno == ECONNABORTED)
            continue;
        if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
            complain();
            retry_later();
        }
        return;
    }
    socket_watch(socket, again, tenant);
}

static void on_dns(void *tenant, uint32_t events UNUSED)
{
    serve_some(tenant, PLAN_SOCKET_DNS, dns_serve_datagram, on_dns);
}

static void on_tcp_v4(void *tenant, uint32_t events UNUSED)
{
    serve_some(tenant, PLAN_SOCKET_TCP_V4, connection_accept, on_tcp_v4);
}

static void on_tcp_v6(void *tenant, uint32_t events UNUSED)
{
    serve_some(tenant, PLAN_SOCKET_TCP_V6, connection_accept, on_tcp_v6);
}

static const struct {
    int domain;
    int type;
    int protocol;
    socket_changed *changed;
} kinds[PLAN_SOCKET_COUNT] = {
    [PLAN_SOCKET_DNS] = {AF_INET, SOCK_DGRAM, IPPROTO_UDP, on_dns},
    [PLAN_SOCKET_TCP_V4] = {AF_INET, SOCK_STREAM, IPPROTO_TCP, on_tcp_v4},
    [PLAN_SOCKET_TCP_V6] = {AF_INET6, SOCK_STREAM, IPPROTO_TCP, on_tcp_v6},
};

static void on_retry(uv_timer_t *timer UNUSED)
{
    list_for_each(struct tenant, tenant, &tenants, link)
        for (size_t i = 0; i < PLAN_SOCKET_COUNT; i++)
            if (tenant->sockets[i])
                socket_watch(tenant->sockets[i], kinds[i].changed, tenant);
}

/* What already waits at a socket causes no new event. This needs no memory or descriptor. */
static void retry_later(void)
{
    static uv_timer_t timer;
    if (!timer.loop)
        uv_timer_init(uv_default_loop(), &timer);
    if (!uv_is_active((uv_handle_t *)&timer))
        uv_timer_start(&timer, on_retry, RETRY_MS, 0);
}

static bool has_option(int fd, int option, int expected)
{
    int value;
    socklen_t length = sizeof(value);
    return getsockopt(fd, SOL_SOCKET, option, &value, &length) == 0 && value == expected;
}

static int adopt(struct tenant *tenant, enum plan_socket which, int *fd, struct err *err)
{
    bool listens = kinds[which].type == SOCK_STREAM;
    if (!has_option(*fd, SO_DOMAIN, kinds[which].domain) ||
        !has_option(*fd, SO_TYPE, kinds[which].type) ||
        !has_option(*fd, SO_PROTOCOL, kinds[which].protocol) ||
        !has_option(*fd, SO_ACCEPTCONN, listens))
        return err_set(err, ERR_INTERNAL, "socket %d is missing, or of the wrong kind", which);

    /* Connections inherit these, which saves each of them three calls. */
    if (listens) {
        setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(*fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_SECONDS}, sizeof(int));
        setsockopt(*fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    }
    if (fd_set_nonblocking(*fd) < 0)
        return err_from_errno(err, "use socket %d", which);
    if (socket_new(fd_take(fd), &tenant->sockets[which], err) < 0)
        return -1;
    if (socket_watch(tenant->sockets[which], kinds[which].changed, tenant) < 0)
        return err_from_errno(err, "watch socket %d", which);
    return 0;
}

static void close_sockets(struct tenant *tenant)
{
    for (size_t i = 0; i < PLAN_SOCKET_COUNT; i++)
        socket_close(&tenant->sockets[i]);
}

static int adopt_all(struct tenant *tenant, int fds[PLAN_SOCKET_COUNT], struct err *err)
{
    for (enum plan_socket which = 0; which < PLAN_SOCKET_COUNT; which++) {
        bool is_absent = which == PLAN_SOCKET_TCP_V6 && fds[which] < 0;
        if (!is_absent && adopt(tenant, which, &fds[which], err) < 0) {
            close_sockets(tenant);
            return -1;
        }
    }
    return 0;
}

static int receive(const struct sandbox_id *id, int out_fds[PLAN_SOCKET_COUNT], struct err *err)
{
    int fd;
    OWNED_SOCKET *init = NULL;
    if (unix_socket_connect(GATEWAY_FD_SANDBOXES, id->text, SOCK_NONBLOCK, &fd, err) < 0 ||
        socket_new(fd, &init, err) < 0)
        return -1;

    int64_t deadline_ms = clock_monotonic_ms() + FETCH_WAIT_MS;
    for (uint8_t byte; fd_receive(fd, &byte, sizeof(byte), out_fds, PLAN_SOCKET_COUNT) < 0;)
        if (errno != EAGAIN || socket_await_readable(init, deadline_ms) < 0)
            return err_from_errno(err, "ask its init");
    return 0;
}

struct fetch {
    struct sandbox_id id;
    uint64_t serial;
};

/* NULL once nobody wants the result. */
static struct tenant *tenant_of(const struct fetch *fetch)
{
    struct tenant *tenant = tenant_find(fetch->id.text);
    return tenant && tenant->fetch_serial == fetch->serial ? tenant : NULL;
}

static int fetch_once(const struct fetch *fetch, struct err *err)
{
    int fds[PLAN_SOCKET_COUNT];
    if (receive(&fetch->id, fds, err) < 0)
        return -1;
    struct tenant *tenant = tenant_of(fetch);
    int result = tenant ? adopt_all(tenant, fds, err) : 0;
    for (size_t i = 0; i < PLAN_SOCKET_COUNT; i++)
        fd_close(&fds[i]);
    return result;
}

/* An init may not listen yet. One that is gone is removed by the daemon, which ends this. */
static void fetch_main(void *context)
{
    OWNED struct fetch *fetch = context;
    struct err err;
    int64_t pause_ms = 1;
    for (unsigned failures = 1; tenant_of(fetch) && fetch_once(fetch, &err) < 0; failures++) {
        if (failures == FETCH_FAILURES_BEFORE_LOG)
            log_line("get the sockets of %s: %s", fetch->id.text, err.message);
        fiber_sleep(pause_ms);
        pause_ms = MIN(2 * pause_ms, FETCH_PAUSE_MAX_MS);
    }
}

int intake_open(struct tenant *tenant, struct err *err)
{
    static uint64_t last_serial;
    if (tenant->fetch_serial != 0)
        return 0;
    struct fetch *fetch = malloc(sizeof(*fetch));
    if (!fetch)
        return err_no_memory(err);
    *fetch = (struct fetch){tenant->id, ++last_serial};
    if (fiber_start(fetch_main, fetch, NULL, err) < 0) {
        free(fetch);
        return -1;
    }
    tenant->fetch_serial = fetch->serial;
    return 0;
}

void intake_close(struct tenant *tenant)
{
    tenant->fetch_serial = 0;
    close_sockets(tenant);
}
