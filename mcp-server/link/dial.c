/* The front's side of a link, up to the handshake. Errors leave it to the caller to say whose. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "mcp-server/link/secure.h"
#include "runtime/http/http.h"

#define HEAD_MAX_BYTES (8 * KIB)

static int fail_to_reach(struct err *err)
{
    return err_set(err, ERR_UNAVAILABLE, "It can't be reached: %s.", strerror(errno));
}

/* The first write waits for the connection, and reports its failure. */
static int begin_connecting(const struct address *address, uint16_t port,
                            struct socket **out_socket, struct err *err)
{
    struct sockaddr_storage name;
    socklen_t length = address_to_socket(address, port, &name);
    int fd = socket(name.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || socket_new(fd, out_socket, err) < 0 ||
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        (connect(fd, (struct sockaddr *)&name, length) < 0 && errno != EINPROGRESS))
        return fail_to_reach(err);
    socket_skip_empty_reads(*out_socket);
    return 0;
}

static int judge_status(unsigned status, struct err *err)
{
    if (status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        return 0;
    if (status == HTTP_STATUS_SERVICE_UNAVAILABLE)
        return err_set(err, ERR_UNAVAILABLE, "It has no room for another connection.");
    if (status == HTTP_STATUS_UPGRADE_REQUIRED)
        return err_set(err, ERR_UNAVAILABLE,
                       "It does not speak " LINK_PROTOCOL ". Run the same version of Paddock on "
                       "fronts and runners.");
    return err_set(err, ERR_UNAVAILABLE,
                   "It is no runner: it answered with HTTP status %u. A runner is `paddock serve` "
                   "with \"cluster\" in its config.json.",
                   status);
}

static int upgrade(struct channel *channel, struct err *err)
{
    /* Any Paddock answers to this Host, so one that is no runner says so. */
    static const char request[] = "GET " LINK_PATH " HTTP/1.1\r\nHost: localhost\r\n"
                                  "Connection: Upgrade\r\nUpgrade: " LINK_PROTOCOL "\r\n\r\n";
    if (socket_write_all(channel->socket, span_of_string(request), channel->read_deadline_ms) < 0)
        return fail_to_reach(err);

    CLEANUP(http_reader_free)
    struct http_reader reader = {
        .channel = channel, .type = HTTP_RESPONSE, .head_max_bytes = HEAD_MAX_BYTES};
    int result = http_read_head(&reader);
    if (result > 0)
        return judge_status(reader.head.status, err);
    if (reader.fault)
        return err_set(err, ERR_UNAVAILABLE, "It is no runner: its answer is not HTTP.");
    return result == 0 ? err_set(err, ERR_UNAVAILABLE, "It hung up without an answer.")
                       : fail_to_reach(err);
}

int link_dial(const struct address *address, uint16_t port, int64_t deadline_ms,
              struct channel *out_channel, struct err *err)
{
    OWNED_SOCKET *socket = NULL;
    if (begin_connecting(address, port, &socket, err) < 0)
        return -1;
    OWNED_CHANNEL channel = {.socket = socket, .read_deadline_ms = deadline_ms};
    if (upgrade(&channel, err) < 0 || link_connect(&channel, err) < 0)
        return -1;
    *out_channel = (struct channel){.socket = TAKE(socket), .ssl = TAKE(channel.ssl)};
    return 0;
}
