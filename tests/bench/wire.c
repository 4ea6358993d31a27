/*
 * Both ends of the network benchmark, in C so that the client's own cost hides nothing.
 *
 *   wire serve KIND [CERTIFICATE KEY]   Listens on loopback, prints its port, and serves for ever.
 *   wire time KIND HOST PORT COUNT      Prints the median time of COUNT exchanges, in seconds.
 *
 * An exchange of the kind `connect` is a new connection and the echo of one byte, of `bulk` a new
 * connection that downloads BULK_BYTES, and of `https` a request on a connection that is kept
 * alive. That carries $TOKEN, and the server refuses any other than its own.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define BULK_BYTES ((size_t)512 << 20)
#define SITE "bench.test"
#define GRANTED "HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n"

static char buffer[1 << 18];

struct client {
    const struct addrinfo *server;
    SSL *tls;
    char request[1024];
};

static void check(bool holds, const char *what)
{
    if (!holds)
        err(1, "%s failed", what);
}

static const char *token(void)
{
    const char *value = getenv("TOKEN");
    if (!value)
        errx(1, "TOKEN is not set");
    return value;
}

static int without_delay(int fd)
{
    int on = 1;
    check(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0, "opening a socket");
    return fd;
}

/* Reads into the buffer, as a string, until that holds `end`. */
static bool read_until(SSL *tls, const char *end)
{
    size_t length = 0, got;
    while (SSL_read_ex(tls, buffer + length, sizeof buffer - 1 - length, &got) == 1) {
        length += got;
        buffer[length] = '\0';
        if (strstr(buffer, end))
            return true;
    }
    return false;
}

static void serve_connect(int fd)
{
    while (read(fd, buffer, 1) == 1)
        check(write(fd, buffer, 1) == 1, "write");
}

static void serve_bulk(int fd)
{
    for (size_t sent = 0; sent < BULK_BYTES; sent += sizeof buffer)
        check(write(fd, buffer, sizeof buffer) == sizeof buffer, "write");
}

static void serve_https(int fd, SSL_CTX *context)
{
    SSL *tls = SSL_new(context);
    if (SSL_set_fd(tls, fd) == 1 && SSL_accept(tls) == 1)
        while (read_until(tls, "\r\n\r\n") && strstr(buffer, token()))
            SSL_write(tls, GRANTED, sizeof GRANTED - 1);
    SSL_free(tls);
}

static _Noreturn void serve(const char *kind, const char *certificate, const char *key)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (certificate)
        check(SSL_CTX_use_certificate_chain_file(context, certificate) == 1 &&
                  SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) == 1,
              "loading the certificate");

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    check(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 128) == 0 &&
              getsockname(listener, (struct sockaddr *)&address, &size) == 0,
          "listening");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);

    for (;;) {
        int fd = without_delay(accept(listener, NULL, NULL));
        if (strcmp(kind, "connect") == 0)
            serve_connect(fd);
        else if (strcmp(kind, "bulk") == 0)
            serve_bulk(fd);
        else
            serve_https(fd, context);
        close(fd);
    }
}

static int dial(const struct client *client)
{
    int fd = without_delay(socket(AF_INET, SOCK_STREAM, 0));
    check(connect(fd, client->server->ai_addr, client->server->ai_addrlen) == 0, "connect");
    return fd;
}

static void exchange_connect(const struct client *client)
{
    int fd = dial(client);
    check(write(fd, "x", 1) == 1 && read(fd, buffer, 1) == 1, "the echo");
    close(fd);
}

static void exchange_bulk(const struct client *client)
{
    int fd = dial(client);
    size_t total = 0;
    for (ssize_t got; (got = read(fd, buffer, sizeof buffer)) > 0;)
        total += (size_t)got;
    check(total == BULK_BYTES, "the download");
    close(fd);
}

static void exchange_https(const struct client *client)
{
    check(SSL_write(client->tls, client->request, (int)strlen(client->request)) > 0 &&
              read_until(client->tls, "\r\n\r\nok\n"),
          "the request");
}

static void start_https(struct client *client, const char *port)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_default_verify_paths(context);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    client->tls = SSL_new(context);
    check(SSL_set_tlsext_host_name(client->tls, SITE) == 1 &&
              SSL_set1_host(client->tls, SITE) == 1 && SSL_set_fd(client->tls, dial(client)) == 1 &&
              SSL_connect(client->tls) == 1,
          "the handshake");
    snprintf(client->request, sizeof client->request,
             "GET / HTTP/1.1\r\nHost: " SITE ":%s\r\nAuthorization: Bearer %s\r\n\r\n", port,
             token());
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int compare_times(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double median_time(const char *kind, const char *host, const char *port, size_t count)
{
    struct addrinfo *server, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    if (getaddrinfo(host, port, &hints, &server) != 0)
        errx(1, "%s has no address", host);
    struct client client = {.server = server};
    void (*exchange)(const struct client *) = exchange_connect;
    if (strcmp(kind, "bulk") == 0)
        exchange = exchange_bulk;
    if (strcmp(kind, "https") == 0) {
        exchange = exchange_https;
        start_https(&client, port);
    }

    static double times[100000];
    if (count == 0 || count > sizeof times / sizeof *times)
        errx(2, "COUNT is out of range");
    for (size_t i = 0; i < count; i++) {
        double start = now();
        exchange(&client);
        times[i] = now() - start;
    }
    qsort(times, count, sizeof *times, compare_times);
    freeaddrinfo(server);
    return times[count / 2];
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    if ((argc == 3 || argc == 5) && strcmp(argv[1], "serve") == 0)
        serve(argv[2], argv[3], argc == 5 ? argv[4] : NULL);
    if (argc != 6 || strcmp(argv[1], "time") != 0)
        errx(2, "usage: wire serve KIND [CERTIFICATE KEY] | wire time KIND HOST PORT COUNT");
    printf("%.9f\n", median_time(argv[2], argv[3], argv[4], strtoul(argv[5], NULL, 10)));
    return 0;
}
