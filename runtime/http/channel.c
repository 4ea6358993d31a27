/*
 * OpenSSL works on memory here, and never sees the socket. So none of its calls is left half done
 * across a wait, and a reader never has to write: what it may cause goes out with the next write.
 */
#include "runtime/http/channel.h"

#include <errno.h>
#include <sys/socket.h>

#include "runtime/base/clock.h"
#include "runtime/http/crypto.h"

#define HANDSHAKE_MS 30000
#define BATCH_BYTES (64 * KIB)
/* A peer that never reads can still make OpenSSL answer, as with requests to renegotiate. */
#define UNSENT_BYTES_MAX (4 * BATCH_BYTES)

void channel_free(struct channel *channel)
{
    SSL_free(TAKE(channel->ssl));
}

static int fail_with(int errnum)
{
    errno = errnum;
    return -1;
}

static int64_t read_deadline(const struct channel *channel)
{
    int64_t deadline_ms = channel->read_deadline_ms ?: FIBER_FOREVER;
    if (channel->read_stall_ms == 0)
        return deadline_ms;
    int64_t stalled_ms = clock_monotonic_ms() + channel->read_stall_ms;
    return MIN(deadline_ms, stalled_ms);
}

static int write_raw(struct channel *channel, struct span batch, int64_t deadline_ms)
{
    if (channel->is_jammed)
        return fail_with(ETIMEDOUT);
    if (channel->write_stall_ms > 0) {
        int64_t stalled_ms = clock_monotonic_ms() + channel->write_stall_ms;
        deadline_ms = MIN(deadline_ms, stalled_ms);
    }
    if (socket_write_all(channel->socket, batch, deadline_ms) == 0)
        return 0;
    channel->is_jammed = errno == ETIMEDOUT;
    return -1;
}

static ssize_t read_raw(struct channel *channel, void *out, size_t size, int64_t deadline_ms)
{
    /* The socket looks at a deadline only when it waits, which a busy peer can prevent. */
    if (channel->read_deadline_ms > 0 && clock_monotonic_ms() >= channel->read_deadline_ms)
        return fail_with(ETIMEDOUT);
    size_t length = MIN(size, channel->early.length);
    if (length == 0)
        return socket_read(channel->socket, out, size, deadline_ms);
    memcpy(out, channel->early.data, length);
    channel->early = span_slice(channel->early, length, SIZE_MAX);
    return (ssize_t)length;
}

static ssize_t receive_records(struct channel *channel, int64_t deadline_ms)
{
    static uint8_t records[BATCH_BYTES]; /* nothing waits between its filling and its use */
    ssize_t length = read_raw(channel, records, sizeof(records), deadline_ms);
    if (length > 0 && BIO_write(SSL_get_rbio(channel->ssl), records, (int)length) != length)
        return fail_with(ENOMEM);
    return length;
}

static int send_records(struct channel *channel, int64_t deadline_ms)
{
    for (size_t size; (size = BIO_ctrl_pending(SSL_get_wbio(channel->ssl))) > 0;) {
        size = MIN(size, BATCH_BYTES + KIB); /* with room for what encryption adds */
        /* A fiber's stack would keep all those pages for as long as the connection lasts. */
        OWNED uint8_t *records = malloc(size);
        if (!records || BIO_read(SSL_get_wbio(channel->ssl), records, (int)size) != (int)size)
            return fail_with(ENOMEM);
        if (write_raw(channel, span_of(records, size), deadline_ms) < 0)
            return -1;
    }
    return 0;
}

int channel_start_tls(struct channel *channel, SSL *ssl, struct err *err)
{
    channel->ssl = ssl;
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (!SSL_get_rbio(ssl) || !SSL_get_wbio(ssl))
        return crypto_fail(err, "start TLS");

    int64_t deadline_ms = channel->read_deadline_ms ?: clock_monotonic_ms() + HANDSHAKE_MS;
    for (;;) {
        ERR_clear_error();
        int result = SSL_do_handshake(ssl);
        if (result <= 0 && SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ) {
            crypto_fail(err, "the TLS handshake failed");
            send_records(channel, deadline_ms); /* the alert */
            return -1;
        }
        if (send_records(channel, deadline_ms) < 0 ||
            (result <= 0 && receive_records(channel, deadline_ms) <= 0))
            return err_set(err, ERR_UNAVAILABLE, "the TLS handshake was not completed");
        if (result > 0)
            return 0;
    }
}

int channel_rest(struct channel *channel)
{
    /* A BIO stays as large as it ever was. */
    if (channel->ssl && BIO_ctrl_pending(SSL_get_rbio(channel->ssl)) == 0 &&
        BIO_ctrl_pending(SSL_get_wbio(channel->ssl)) == 0) {
        OWNED_BIO *input = BIO_new(BIO_s_mem());
        OWNED_BIO *output = BIO_new(BIO_s_mem());
        if (input && output)
            SSL_set_bio(channel->ssl, TAKE(input), TAKE(output));
    }

    int64_t deadline_ms = read_deadline(channel);
    for (char byte; recv(socket_fd(channel->socket), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0;)
        if (errno != EAGAIN || socket_await_readable(channel->socket, deadline_ms) < 0)
            return -1;
    return 0;
}

/* The end of the socket counts as the end, even without TLS's own notice. Many peers send none. */
ssize_t channel_read(struct channel *channel, void *out, size_t size)
{
    int64_t deadline_ms = read_deadline(channel);
    if (!channel->ssl)
        return read_raw(channel, out, size, deadline_ms);

    for (;;) {
        size_t length;
        if (BIO_ctrl_pending(SSL_get_wbio(channel->ssl)) > UNSENT_BYTES_MAX)
            return fail_with(ENOBUFS);
        ERR_clear_error();
        if (SSL_read_ex(channel->ssl, out, size, &length))
            return (ssize_t)length;
        int error = SSL_get_error(channel->ssl, 0);
        if (error != SSL_ERROR_WANT_READ)
            return error == SSL_ERROR_ZERO_RETURN ? 0 : fail_with(EPROTO);
        ssize_t received = receive_records(channel, deadline_ms);
        channel->is_cut = received == 0;
        if (received <= 0)
            return received;
    }
}

static int write_batch(struct channel *channel, struct span batch)
{
    if (!channel->ssl)
        return write_raw(channel, batch, FIBER_FOREVER);
    if (SSL_write(channel->ssl, batch.data, (int)batch.length) <= 0)
        return fail_with(EPROTO);
    return send_records(channel, FIBER_FOREVER);
}

int channel_write(struct channel *channel, struct span data)
{
    /* With room for a head or a chunk's size, so that those take no call of their own. */
    size_t step = channel->ssl ? BATCH_BYTES : BATCH_BYTES + KIB;
    for (size_t at = 0; at < data.length; at += step)
        if (write_batch(channel, span_slice(data, at, step)) < 0)
            return -1;
    return 0;
}

int channel_write_buf(struct channel *channel, const struct buf *data)
{
    return data->failed ? -1 : channel_write(channel, buf_span(data));
}

void channel_finish(struct channel *channel)
{
    if (channel->ssl && SSL_is_init_finished(channel->ssl)) {
        SSL_shutdown(channel->ssl);
        send_records(channel, FIBER_FOREVER);
    }
    shutdown(socket_fd(channel->socket), SHUT_WR);
}
