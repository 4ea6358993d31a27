#include "runtime/launcher/listeners.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"
#include "runtime/launcher/launcher.h"

#define RECORD_VERSION 1
#define PICK_TRIES 64
#define RELEASE_WAIT_MS 2000
#define RELEASE_POLL_US 5000

/* STATE_PORTS. Either may be 0. */
struct record {
    uint16_t last;   /* what the launcher before us had */
    uint16_t picked; /* the latest that nobody had asked for */
};

static uint16_t find_port(const struct buf *text, const char *key)
{
    uint64_t port;
    return text_find_u64(buf_string(text), key, &port) == 0 && port <= UINT16_MAX ? (uint16_t)port
                                                                                  : 0;
}

/* It is only a preference, so one that can't be used counts as none. */
static struct record read_record(int state_fd)
{
    OWNED_BUF text = {0};
    struct err ignored;
    uint64_t version;
    if (file_read_at(state_fd, STATE_PORTS, KIB, &text, &ignored) < 0 ||
        text_find_u64(buf_string(&text), "version", &version) < 0 || version != RECORD_VERSION)
        return (struct record){0};
    return (struct record){find_port(&text, "last"), find_port(&text, "picked")};
}

static void write_record(int state_fd, struct record record)
{
    struct err err;
    char text[64];
    snprintf(text, sizeof(text), "version %d\nlast %u\npicked %u\n", RECORD_VERSION, record.last,
             record.picked);
    if (file_replace_at(state_fd, STATE_PORTS, span_of_string(text), 0600, &err) < 0)
        log_line("the edge's port may differ at the next start: %s", err.message);
}

/* Fills in `port` if it is 0. */
static int listen_on(const struct address *address, uint16_t *port, int *out_fd, struct err *err)
{
    struct sockaddr_storage storage;
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t length = address_to_socket(address, *port, &storage);
    bool is_v4 = address_is_v4(address);
    struct address bound;

    /* "::" is to mean every address, whatever the host's default. The kernel caps the backlog. */
    OWNED_FD fd = socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        (!is_v4 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int)) < 0) ||
        bind(fd, name, length) < 0 || listen(fd, INT_MAX) < 0 || getsockname(fd, name, &length) < 0)
        return err_from_errno(err, is_v4 ? "%s:%u" : "[%s]:%u", address_format(address).text,
                              *port);
    address_from_socket(name, &bound, port);
    *out_fd = fd_take(&fd);
    return 0;
}

/*
 * A name under "localhost" leads to both loopback addresses. If we left one free, any user of this
 * host could listen there, and be sent the tokens of previews.
 */
static bool find_twin(const struct address *address, struct address *out_twin)
{
    static const char *const twins[][2] = {
        {"127.0.0.1", "::1"}, {"0.0.0.0", "::1"}, {"::1", "127.0.0.1"}};
    for (size_t i = 0; i < ARRAY_LENGTH(twins); i++)
        if (strcmp(address_format(address).text, twins[i][0]) == 0)
            return address_parse(twins[i][1], out_twin) == 0;
    return false;
}

static bool lacks_address(const struct err *err)
{
    return err->errnum == EAFNOSUPPORT || err->errnum == EADDRNOTAVAIL;
}

static int take_port(const struct address *address, uint16_t port, struct listeners *out,
                     struct err *err)
{
    OWNED_FD fd = -1;
    int twin_fd = -1;
    struct address twin;
    if (listen_on(address, &port, &fd, err) < 0 ||
        (find_twin(address, &twin) && listen_on(&twin, &port, &twin_fd, err) < 0 &&
         !lacks_address(err)))
        return -1;
    *out = (struct listeners){fd_take(&fd), twin_fd, port};
    return 0;
}

/* The edge of a launcher that was killed holds its port a moment longer than that held the lock. */
static int await_port(const struct address *address, uint16_t port, struct record record,
                      struct listeners *out, struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + RELEASE_WAIT_MS;
    while (take_port(address, port, out, err) < 0) {
        if (err->errnum != EADDRINUSE || port != record.last || clock_monotonic_ms() > deadline_ms)
            return -1;
        usleep(RELEASE_POLL_US);
    }
    return 0;
}

static int pick_port(const struct address *address, struct record record, struct listeners *out,
                     struct err *err)
{
    if (record.picked != 0 && await_port(address, record.picked, record, out, err) == 0)
        return 0;
    /* The kernel picks one that is free on one address. It may be taken on the twin. */
    for (int tries = 1; take_port(address, 0, out, err) < 0; tries++)
        if (err->errnum != EADDRINUSE || tries == PICK_TRIES)
            return -1;
    return 0;
}

static int explain(struct err *err)
{
    const char *fix = "Set \"listen\" in config.json to another address or port.";
    if (err->errnum == EADDRINUSE)
        fix = "Stop the program that has this port, or set \"listen\" in config.json to another.";
    else if (err->errnum == EACCES)
        fix = "A low port needs the system service. Run `sudo paddock setup`, or set \"listen\" in "
              "config.json to a port from 1024 on.";
    else if (lacks_address(err))
        fix = "Set \"listen\" in config.json to an address that this host has.";
    return err_set(err, ERR_UNAVAILABLE, "Paddock can't listen on %s. %s", err->message, fix);
}

int listeners_open(const struct listeners_wanted *wanted, int state_fd,
                   struct listeners *out_listeners, struct err *err)
{
    struct record old = state_fd < 0 ? (struct record){0} : read_record(state_fd);
    bool must_pick = wanted->port == 0;
    if (!must_pick && await_port(&wanted->address, wanted->port, old, out_listeners, err) < 0) {
        if (!wanted->may_move || err->errnum != EADDRINUSE)
            return explain(err);
        must_pick = true;
    }
    if (must_pick && pick_port(&wanted->address, old, out_listeners, err) < 0)
        return explain(err);

    struct record new = {out_listeners->port, must_pick ? out_listeners->port : old.picked};
    if (state_fd >= 0 && (new.last != old.last || new.picked != old.picked))
        write_record(state_fd, new);
    return 0;
}
