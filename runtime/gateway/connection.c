#include "runtime/gateway/connection.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "runtime/base/fd.h"
#include "runtime/gateway/denial.h"
#include "runtime/gateway/dns.h"
#include "runtime/gateway/record/playback.h"
#include "runtime/gateway/screening.h"
#include "runtime/gateway/traffic.h"
#include "runtime/gateway/upstream.h"
#include "runtime/loop/raw_relay.h"

#define PER_SANDBOX_MAX 1024
/* Each has up to two fibers, whose stacks count against the kernel's 65530 mappings. */
#define TOTAL_MAX 8192
/* Two are its own. The rest are for dialling, and for the sandboxes' listeners. */
#define FDS_PER_CONNECTION 4
/* The last quarter of the total is for sandboxes that have fewer than this. */
#define MODEST_COUNT 32

struct connection {
    struct list link;
    struct tenant *tenant;
    struct fiber *fiber;
    struct destination destination;
    bool is_dns;
    bool is_connected;
    struct socket *client;
    struct upstream upstream;
    struct playback playback; /* in its place */
};

static size_t total_count;
static size_t total_max;

int connection_open(struct err *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0)
        return err_from_errno(err, "get the limit of open files");
    files.rlim_cur = files.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &files) < 0)
        return err_from_errno(err, "raise the limit of open files");
    total_max = MIN(files.rlim_cur / FDS_PER_CONNECTION, TOTAL_MAX);
    return 0;
}

static void miss(const struct playback *playback, const char *detail)
{
    const struct connection *connection = CONTAINER_OF(playback, struct connection, playback);
    denial_report(connection->tenant, playback->name->text, playback->port, DENIAL_PLAYBACK,
                  detail);
}

static int play_back(struct connection *connection)
{
    connection->playback = (struct playback){
        .player = connection->tenant->player,
        .client = connection->client,
        .name = &connection->destination.host,
        .port = connection->destination.port,
        .miss = miss,
    };
    return playback_serve(&connection->playback);
}

static int carry(struct connection *connection)
{
    if (connection->is_dns) {
        dns_serve_stream(connection->tenant, connection->client);
        return 0;
    }
    if (connection->tenant->player)
        return play_back(connection);

    const struct destination *destination = &connection->destination;
    if (upstream_connect(&connection->upstream, connection->tenant, destination) < 0)
        return -1;
    connection->is_connected = true;
    if (destination->stand_in)
        return screening_run(connection->tenant, destination, connection->client,
                             &connection->upstream);

    if (connection->tenant->recording)
        traffic_report_unrecorded(connection->tenant, destination->host.text, destination->port,
                                  UNRECORDED_ADDRESS);
    struct raw_relay relay;
    raw_relay_start(&relay, connection->client, connection->upstream.socket);
    return raw_relay_finish(&relay);
}

static void connection_main(void *context)
{
    OWNED struct connection *connection = context;
    if (fiber_is_cancelled() || carry(connection) < 0 || fiber_is_cancelled()) {
        fd_reset_on_close(socket_fd(connection->client));
        if (connection->upstream.socket)
            fd_reset_on_close(socket_fd(connection->upstream.socket));
    }
    if (connection->is_connected)
        traffic_report_connection(connection->tenant, &connection->destination,
                                  socket_fd(connection->client),
                                  socket_fd(connection->upstream.socket));
    socket_close(&connection->client);
    socket_close(&connection->upstream.socket);

    if (connection->destination.stand_in)
        connection->destination.stand_in->connections--;
    list_remove(&connection->link);
    connection->tenant->connection_count--;
    total_count--;
    tenant_release(connection->tenant);
}

static int check_caps(const struct tenant *tenant, struct err *err)
{
    if (tenant->connection_count >= PER_SANDBOX_MAX)
        return err_set(err, ERR_LIMIT, "The sandbox has %d connections open already. Close some.",
                       PER_SANDBOX_MAX);
    size_t allowed = tenant->connection_count < MODEST_COUNT ? total_max : total_max / 4 * 3;
    if (total_count >= allowed)
        return err_set(err, ERR_LIMIT, "The host's sandboxes have %zu connections open already.",
                       total_count);
    return 0;
}

/* `*fd` stays the caller's if a cap refuses it. */
static int start(struct tenant *tenant, int *fd, const struct destination *destination, bool is_dns,
                 struct err *err)
{
    if (check_caps(tenant, err) < 0)
        return -1;
    struct connection *connection = malloc(sizeof(*connection));
    if (!connection)
        return err_no_memory(err);
    *connection =
        (struct connection){.tenant = tenant, .destination = *destination, .is_dns = is_dns};
    if (socket_new(fd_take(fd), &connection->client, err) < 0 ||
        fiber_start(connection_main, connection, &connection->fiber, err) < 0) {
        socket_close(&connection->client);
        free(connection);
        return -1;
    }

    if (destination->stand_in)
        destination->stand_in->connections++;
    list_append(&tenant->connections, &connection->link);
    tenant->connection_count++;
    total_count++;
    tenant_hold(tenant);
    return 0;
}

static int admit(struct tenant *tenant, int *fd)
{
    struct sockaddr_storage local;
    socklen_t length = sizeof(local);
    struct address dialled;
    uint16_t port;
    if (getsockname(*fd, (struct sockaddr *)&local, &length) < 0 ||
        address_from_socket((struct sockaddr *)&local, &dialled, &port) < 0)
        return -1;

    uint32_t v4;
    bool is_dns = stand_in_parse(&dialled, &v4) && v4 == PLAN_RESOLVER_V4;
    /* Such as the listener's own port, which a look at the sandbox's open ports finds. */
    if (is_dns && port != PLAN_RESOLVER_PORT)
        return -1;

    struct destination destination = destination_of(tenant, &dialled, port);
    enum verdict verdict = is_dns ? VERDICT_ALLOWED : destination_check(tenant, &destination);
    if (verdict != VERDICT_ALLOWED) {
        denial_report_verdict(tenant, destination.host.text, port, verdict);
        return -1;
    }
    struct err err;
    if (start(tenant, fd, &destination, is_dns, &err) < 0) {
        denial_report(tenant, destination.host.text, port, DENIAL_LIMIT, err.message);
        return -1;
    }
    return 0;
}

int connection_accept(struct tenant *tenant, int listen_fd)
{
    OWNED_FD fd = accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return -1;
    if (admit(tenant, &fd) < 0 && fd >= 0)
        fd_reset_on_close(fd);
    return 0;
}

static void end(struct connection *connection)
{
    fiber_cancel(connection->fiber);
    socket_abort(connection->client);
    if (connection->upstream.socket)
        socket_abort(connection->upstream.socket);
}

void connection_end_all(struct tenant *tenant)
{
    list_for_each(struct connection, connection, &tenant->connections, link)
        end(connection);
}

void connection_end_disallowed(struct tenant *tenant)
{
    list_for_each(struct connection, connection, &tenant->connections, link) {
        const struct destination *destination = &connection->destination;
        if (connection->is_dns || socket_is_aborted(connection->client))
            continue;
        enum verdict verdict = upstream_check(&connection->upstream, tenant, destination);
        if (verdict == VERDICT_ALLOWED)
            continue;
        denial_report_verdict(tenant, destination->host.text, destination->port, verdict);
        end(connection);
    }
}
