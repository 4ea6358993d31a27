#include "tests/unit/edge_server/exchange.h"

#include <sys/socket.h>

#include "runtime/base/fd.h"

struct exchange {
    struct channel channel;
    request_handler *handler;
};

static const struct site *the_site(void)
{
    static struct site site;
    if (site.allowed_origins)
        return &site;
    struct err err;
    OWNED_JSON *config =
        json_pack("{s:s, s:b, s:[s]}", "public_url", "https://" EXCHANGE_HOST, "behind_proxy", true,
                  "allowed_origins", EXCHANGE_ALLOWED_ORIGIN);
    if (site_from_config(config, &site, &err) < 0)
        abort();
    return &site;
}

static void run(void *context)
{
    struct exchange *exchange = context;
    struct http_reader reader = {.channel = &exchange->channel, .type = HTTP_REQUEST};
    struct request request = {
        .site = the_site(), .channel = reader.channel, .reader = &reader, .head = &reader.head};
    if (http_read_head(&reader) > 0)
        exchange->handler(&request);
    request_free(&request);
    http_reader_free(&reader);
    fiber_stop_loop();
}

void exchange_run(struct span input, request_handler *handler, struct buf *out_sent)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) < 0)
        abort();
    OWNED_FD client_fd = fds[0];
    shutdown(client_fd, SHUT_WR);

    struct err err;
    struct exchange exchange = {.channel = {.early = input}, .handler = handler};
    if (socket_new(fds[1], &exchange.channel.socket, &err) < 0 ||
        fiber_start(run, &exchange, NULL, &err) < 0)
        abort();
    fiber_run_loop();
    socket_close(&exchange.channel.socket);
    if (fd_read_all(client_fd, MIB, out_sent) < 0)
        abort();
}
