/*
 * One request at a time goes from /dev/fuse to the port, and its reply back. The server has one
 * thread too, so a queue would gain little; and this way, holding the lock is all that it takes to
 * leave nothing in flight.
 *
 * A trip to the host is dear. What has a known answer gets it here, and what needs none waits a
 * moment, to go along with the next request.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/namespace/mounts.h"
#include "runtime/vm/files/server.h"
#include "runtime/vm/guest/guest.h"

#define WAITING_MAX_BYTES (2 * KIB)
#define WAITING_MAX_MS 50

static struct {
    int fuse_fd;
    int port_fd;
    int root_fd;
    pthread_mutex_t lock;
    bool is_held;
    size_t waiting_bytes; /* at the start of `message` */
    union {
        struct fuse_out_header reply;
        uint8_t bytes[WAITING_MAX_BYTES + FILE_SERVER_MESSAGE_MAX];
    } message;
} relay = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int carry_reply(void)
{
    size_t length = 0;
    while (length < sizeof(relay.message.reply) || length < relay.message.reply.len) {
        ssize_t got =
            read(relay.port_fd, relay.message.bytes + length, sizeof(relay.message) - length);
        if (got <= 0)
            return -1;
        length += (size_t)got;
    }
    /* The kernel fails a request whose reply it refuses, and forgets one that was killed. */
    return write(relay.fuse_fd, relay.message.bytes, length) < 0 && errno == ENODEV ? -1 : 0;
}

static void answer_here(uint64_t unique, int error)
{
    struct fuse_out_header reply = {.len = sizeof(reply), .error = error, .unique = unique};
    (void)!write(relay.fuse_fd, &reply, sizeof(reply));
}

static int send_waiting(bool has_reply)
{
    pthread_mutex_lock(&relay.lock);
    int result = fd_write_all(relay.port_fd, span_of(relay.message.bytes, relay.waiting_bytes));
    relay.waiting_bytes = 0;
    if (result == 0 && has_reply)
        result = carry_reply();
    pthread_mutex_unlock(&relay.lock);
    return result;
}

static int carry_request(void)
{
    struct pollfd next = {.fd = relay.fuse_fd, .events = POLLIN};
    if (relay.waiting_bytes > 0 && poll(&next, 1, WAITING_MAX_MS) <= 0)
        return send_waiting(false);

    uint8_t *bytes = relay.message.bytes + relay.waiting_bytes;
    ssize_t length = read(relay.fuse_fd, bytes, FILE_SERVER_MESSAGE_MAX);
    if (length < 0)
        return errno == EINTR || errno == ENOENT || errno == EAGAIN ? 0 : -1;

    /* All that can wait before it is a multiple of 8 bytes long. */
    struct fuse_in_header *request = (void *)bytes;
    bool can_wait = true, has_reply = false;
    switch (request->opcode) {
    case FUSE_IOCTL:
    case FUSE_RELEASEDIR:
        answer_here(request->unique, request->opcode == FUSE_IOCTL ? -ENOTTY : 0);
        return 0;
    case FUSE_RELEASE:
        answer_here(request->unique, 0);
        request->unique = 0;
        /* No other sandbox can run a program that is open for writing. */
        can_wait = (((struct fuse_release_in *)(request + 1))->flags & O_ACCMODE) == O_RDONLY;
        break;
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        break;
    default:
        can_wait = false;
        has_reply = true;
    }
    relay.waiting_bytes += (size_t)length;
    return can_wait && relay.waiting_bytes <= WAITING_MAX_BYTES ? 0 : send_waiting(has_reply);
}

static void *relay_main(UNUSED void *context)
{
    while (carry_request() == 0)
        continue;
    boot_give_up("lost the file server");
}

int mount_start(int port_fd, struct err *err)
{
    relay.port_fd = port_fd;
    relay.fuse_fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (relay.fuse_fd < 0)
        return err_from_errno(err, "open /dev/fuse");

    char options[256];
    snprintf(options, sizeof(options), "fd=%d," FILE_SERVER_MOUNT_OPTIONS, relay.fuse_fd);
    if (mount_point_make(GUEST_ROOT, err) < 0 ||
        mount_new("fuse.paddock", GUEST_ROOT, MS_NODEV | MS_NOATIME, options, err) < 0)
        return -1;

    pthread_t thread;
    errno = pthread_create(&thread, NULL, relay_main, NULL);
    if (errno != 0)
        return err_from_errno(err, "start a thread");
    relay.root_fd = open(GUEST_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return relay.root_fd < 0 ? err_from_errno(err, "open the sandbox's files") : 0;
}

/* syncfs() only queues the writes. A request that has a reply comes back after them. */
static int barrier(struct err *err)
{
    struct statfs ignored;
    return fstatfs(relay.root_fd, &ignored) < 0 ? err_from_errno(err, "reach the files") : 0;
}

int mount_flush(struct err *err)
{
    /* It also reports any write that has failed since the last, which was its writer's to hear. */
    syncfs(relay.root_fd);
    return barrier(err);
}

void mount_set_held(bool held)
{
    if (held && !relay.is_held)
        pthread_mutex_lock(&relay.lock);
    if (!held && relay.is_held)
        pthread_mutex_unlock(&relay.lock);
    relay.is_held = held;
}
