#include "runtime/puller/blob.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/packet.h"
#include "runtime/base/text.h"
#include "runtime/puller/protocol.h"

#define REPORT_EVERY_MS 100

struct oci_digest blob_digest(struct sha256_ctx *hash)
{
    uint8_t bytes[SHA256_DIGEST_SIZE];
    struct oci_digest digest = {"sha256:"};
    sha256_digest(hash, sizeof(bytes), bytes);
    text_encode_hex(digest.text + strlen(digest.text), span_of(bytes, sizeof(bytes)));
    return digest;
}

struct oci_digest blob_digest_of(struct span content)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, content.length, content.data);
    return blob_digest(&hash);
}

int blob_check(const struct blob *wanted, const struct blob *found, const char *place,
               struct err *err)
{
    if (strcmp(wanted->digest.text, found->digest.text) != 0)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Wrong digest: what %s has as %s is %s. It was damaged or tampered with. "
                       "Try again, or have the image published anew.",
                       place, wanted->digest.text, found->digest.text);
    if (wanted->size_bytes != found->size_bytes)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Wrong size: %s has %" PRIu64 " bytes, and the image says %" PRIu64
                       ". Have the image published anew.",
                       wanted->digest.text, found->size_bytes, wanted->size_bytes);
    return 0;
}

static int given_up(struct err *err)
{
    return err_set(err, ERR_CONFLICT, "The daemon has hung up.");
}

int channel_pause(int channel_fd, int duration_ms, struct err *err)
{
    return poll(&(struct pollfd){.fd = channel_fd}, 1, duration_ms) > 0 ? given_up(err) : 0;
}

static int report(struct delivery *delivery, struct err *err)
{
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - delivery->reported_ms < REPORT_EVERY_MS)
        return 0;
    delivery->reported_ms = now_ms;
    OWNED_BUF body = {0};
    wire_put_u64(&body, delivery->done_bytes);
    return packet_send(delivery->channel_fd, PULLER_PROGRESS, buf_span(&body), -1, err) < 0
               ? given_up(err)
               : 0;
}

int delivery_write(struct delivery *delivery, struct span bytes, struct err *err)
{
    delivery->done_bytes += bytes.length;
    while (bytes.length > 0 && delivery->fd >= 0) {
        struct pollfd fds[] = {{delivery->fd, .events = POLLOUT}, {.fd = delivery->channel_fd}};
        ssize_t length = write(delivery->fd, bytes.data, bytes.length);
        if (length >= 0)
            bytes = span_slice(bytes, (size_t)length, SIZE_MAX);
        else if (errno == EPIPE || errno == ECONNRESET)
            fd_close(&delivery->fd);
        else if (errno != EAGAIN)
            return err_from_errno(err, "pass a layer on");
        else if (poll(fds, ARRAY_LENGTH(fds), -1) > 0 && fds[1].revents)
            return given_up(err);
    }
    return report(delivery, err);
}
