#include "runtime/dialer/proxy.h"

#include <errno.h>

#include "runtime/base/log.h"
#include "runtime/dialer/dial.h"
#include "runtime/network/proxy_settings.h"

#define ALWAYS_DIRECT "localhost,127.0.0.0/8,::1"
#define ANSWER_MAX_BYTES (16 * KIB)
#define STATUS_AUTHENTICATION_REQUIRED 407

static struct {
    bool exists;
    bool usable;
    struct err problem;
    struct proxy_url url;
    struct buf exceptions;
} proxy;

int proxy_open(const char *url, const char *no_proxy, struct err *err)
{
    proxy.exists = url && url[0] != '\0';
    if (!proxy.exists)
        return 0;
    proxy.usable = proxy_url_parse(url, &proxy.url, &proxy.problem) == 0;
    if (!proxy.usable)
        log_line("%s", proxy.problem.message);
    buf_printf(&proxy.exceptions, ALWAYS_DIRECT ",%s", no_proxy ?: "");
    return proxy.exceptions.failed ? err_no_memory(err) : 0;
}

bool proxy_serves_name(const struct host_name *name, uint16_t port)
{
    return proxy.exists && !no_proxy_has(buf_string(&proxy.exceptions), name, NULL, port);
}

bool proxy_serves_address(const struct address *address, uint16_t port)
{
    return proxy.exists && !no_proxy_has(buf_string(&proxy.exceptions), NULL, address, port);
}

const char *proxy_fields(void)
{
    return buf_string(&proxy.url.authorization);
}

int proxy_reach(const struct sandbox_id *asker, int64_t deadline_ms, struct socket **out_socket,
                struct err *err)
{
    if (!proxy.usable) {
        *err = proxy.problem;
        return -1;
    }
    struct address_list addresses = {.count = 1};
    struct address reached;
    if ((address_parse(proxy.url.host, &addresses.items[0]) < 0 &&
         resolve(asker, proxy.url.host, deadline_ms, &addresses, err) < 0) ||
        dial(&addresses, proxy.url.port, deadline_ms, out_socket, &reached, err) < 0)
        return err_wrap(err, "The host's proxy");
    return 0;
}

static bool ends_in_blank_line(const struct buf *head)
{
    const char *end = buf_string(head) + head->length;
    return head->length >= 3 && (strcmp(end - 3, "\n\r\n") == 0 || strcmp(end - 2, "\n\n") == 0);
}

/* A byte at a time, since what follows the head is the server's. */
static int read_status(struct socket *socket, int64_t deadline_ms, unsigned *out_status,
                       struct err *err)
{
    OWNED_BUF head = {0};
    for (size_t count = 0; count < ANSWER_MAX_BYTES && !ends_in_blank_line(&head); count++) {
        uint8_t byte;
        ssize_t length = socket_read(socket, &byte, 1, deadline_ms);
        if (length <= 0)
            return err_set(err, ERR_UNAVAILABLE, "The host's proxy gave no answer: %s.",
                           length < 0 ? strerror(errno) : "it hung up");
        buf_append_byte(&head, byte);
    }

    const char *space = strchr(buf_string(&head), ' ');
    if (!ends_in_blank_line(&head) || !span_starts_with(buf_span(&head), "HTTP/1.") || !space ||
        strspn(space + 1, "0123456789") != 3)
        return err_set(err, ERR_UNAVAILABLE, "The host's proxy doesn't answer in HTTP.");
    *out_status = (unsigned)strtoul(space + 1, NULL, 10);
    return 0;
}

int proxy_connect(const struct sandbox_id *asker, const char *host, uint16_t port,
                  int64_t deadline_ms, struct socket **out_socket, struct err *err)
{
    OWNED_BUF target = {0};
    OWNED_BUF request = {0};
    bool is_v6 = strchr(host, ':') != NULL;
    buf_printf(&target, "%s%s%s:%u", is_v6 ? "[" : "", host, is_v6 ? "]" : "", port);
    buf_printf(&request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", buf_string(&target),
               buf_string(&target), buf_string(&proxy.url.authorization));
    if (target.failed || request.failed)
        return err_no_memory(err);

    if (proxy_reach(asker, deadline_ms, out_socket, err) < 0)
        return -1;
    if (socket_write_all(*out_socket, buf_span(&request), deadline_ms) < 0)
        return err_set(err, ERR_UNAVAILABLE, "The host's proxy took no request: %s.",
                       strerror(errno));
    unsigned status;
    if (read_status(*out_socket, deadline_ms, &status, err) < 0)
        return -1;

    if (status == STATUS_AUTHENTICATION_REQUIRED)
        return err_set(err, ERR_UNAVAILABLE,
                       "The host's proxy wants %s user and password (status 407). The operator "
                       "can put them in its URL.",
                       proxy.url.authorization.length > 0 ? "another" : "a");
    if (status / 100 != 2)
        return err_set(err, status / 100 == 4 ? ERR_DENIED : ERR_UNAVAILABLE,
                       "The host's proxy answered CONNECT %s with status %u.", buf_string(&target),
                       status);
    return 0;
}
