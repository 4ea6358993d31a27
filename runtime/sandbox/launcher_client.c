#include "runtime/sandbox/launcher_client.h"

#include <errno.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/loop/fiber.h"

/* Each class has workers of its own, so that a long walk or flush never stalls a start. */
enum class {
    CLASS_STARTING,
    CLASS_STOPPING,
    CLASS_STORAGE,
    CLASS_FLUSHING,
    CLASS_CHECKPOINTS, /* each sandbox's next step waits for these */
    CLASS_COPYING,
    CLASS_TRACES, /* replies wait for these */
    CLASS_COUNT
};

static const enum class class_of[LAUNCHER_OP_COUNT] = {
    [LAUNCHER_FREEZE] = CLASS_STOPPING,          [LAUNCHER_STOP] = CLASS_STOPPING,
    [LAUNCHER_TRACE_OPEN] = CLASS_TRACES,        [LAUNCHER_IMAGE_REFRESH] = CLASS_STORAGE,
    [LAUNCHER_IMAGE_PRUNE] = CLASS_STORAGE,      [LAUNCHER_TIDY] = CLASS_STORAGE,
    [LAUNCHER_REMOVE] = CLASS_STORAGE,           [LAUNCHER_MEASURE] = CLASS_STORAGE,
    [LAUNCHER_TREE_RECLAIM] = CLASS_STORAGE,     [LAUNCHER_TREE_DROP] = CLASS_STORAGE,
    [LAUNCHER_TRACE_REMOVE] = CLASS_STORAGE,     [LAUNCHER_FLUSH] = CLASS_FLUSHING,
    [LAUNCHER_TREE_FREEZE] = CLASS_CHECKPOINTS,  [LAUNCHER_DISK] = CLASS_CHECKPOINTS,
    [LAUNCHER_LAYERS] = CLASS_CHECKPOINTS,       [LAUNCHER_TREE_SHARE] = CLASS_COPYING,
    [LAUNCHER_TREE_THAW] = CLASS_COPYING,        [LAUNCHER_OCI_LIST] = CLASS_CHECKPOINTS,
    [LAUNCHER_OCI_UNPACK] = CLASS_CHECKPOINTS,   [LAUNCHER_OCI_PUBLISH] = CLASS_COPYING,
    [LAUNCHER_OCI_STACK] = CLASS_CHECKPOINTS,    [LAUNCHER_OCI_REMOVE_LAYER] = CLASS_STORAGE,
    [LAUNCHER_OCI_REMOVE_DRAFT] = CLASS_STORAGE, [LAUNCHER_OCI_FLUSH] = CLASS_STORAGE,
    [LAUNCHER_MEMORY_RENAME] = CLASS_COPYING,    [LAUNCHER_MEMORY_REMOVE] = CLASS_STORAGE,
};

/* On btrfs, the snapshots that are asked for together share a commit. */
static const enum class class_of_worker[LAUNCHER_WORKERS] = {
    CLASS_STARTING,    CLASS_STARTING, CLASS_STOPPING,    CLASS_STOPPING,    CLASS_STORAGE,
    CLASS_STORAGE,     CLASS_FLUSHING, CLASS_CHECKPOINTS, CLASS_CHECKPOINTS, CLASS_CHECKPOINTS,
    CLASS_CHECKPOINTS, CLASS_COPYING,  CLASS_COPYING,     CLASS_TRACES,
};

#define FETCH_MAX_BYTES (256 * MIB)

struct worker {
    uv_poll_t watch;
    int fd;
    bool busy;
    struct fiber_queue answered;
    struct launcher_reply reply;
    int reply_fd;
};

struct launcher_client {
    struct worker workers[LAUNCHER_WORKERS];
    struct fiber_queue waiting[CLASS_COUNT];
};

static _Noreturn void lose_launcher(void)
{
    log_line("lost the launcher: %s", errno ? strerror(errno) : "it went away");
    _exit(EXIT_FAILURE);
}

static void on_readable(uv_poll_t *watch, int status UNUSED, int ready UNUSED)
{
    struct worker *worker = CONTAINER_OF(watch, struct worker, watch);
    errno = 0;
    ssize_t length =
        fd_receive(worker->fd, &worker->reply, sizeof(worker->reply), &worker->reply_fd, 1);
    if (length < 0 && errno == EAGAIN)
        return;

    /* The kernel drops a descriptor that we have no room for. */
    if (length < 0 && errno == EMFILE) {
        worker->reply.failed = true;
        err_from_errno(&worker->reply.err, "take the launcher's answer");
    } else if (length != sizeof(worker->reply)) {
        lose_launcher();
    }
    fiber_wake_all(&worker->answered);
}

int launcher_client_new(int first_fd, struct launcher_client **out_client, struct err *err)
{
    struct launcher_client *client = calloc(1, sizeof(*client));
    if (!client)
        return err_no_memory(err);
    for (size_t i = 0; i < CLASS_COUNT; i++)
        fiber_queue_init(&client->waiting[i]);

    *out_client = client;
    for (int i = 0; i < LAUNCHER_WORKERS; i++) {
        struct worker *worker = &client->workers[i];
        worker->fd = first_fd + i;
        fiber_queue_init(&worker->answered);
        if (uv_poll_init(uv_default_loop(), &worker->watch, worker->fd) < 0 ||
            uv_poll_start(&worker->watch, UV_READABLE, on_readable) < 0)
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "This program is started by `paddock serve`.");
    }
    return 0;
}

static struct worker *take_worker(struct launcher_client *client, enum class class)
{
    for (;; fiber_wait(&client->waiting[class], FIBER_FOREVER)) {
        for (size_t i = 0; i < LAUNCHER_WORKERS; i++) {
            if (class_of_worker[i] == class && !client->workers[i].busy) {
                client->workers[i].busy = true;
                return &client->workers[i];
            }
        }
    }
}

int launcher_call(struct launcher_client *client, const struct launcher_request *request,
                  struct launcher_reply *out_reply, int *out_fd, struct err *err)
{
    enum class class = class_of[request->op];
    struct worker *worker = take_worker(client, class);
    if (fd_send(worker->fd, span_of(request, sizeof(*request)), NULL, 0) < 0)
        lose_launcher();
    fiber_wait(&worker->answered, FIBER_FOREVER);

    /* The worker's reply stays as it is until we next wait. */
    worker->busy = false;
    fiber_wake_one(&client->waiting[class]);
    OWNED_FD fd = fd_take(&worker->reply_fd);
    if (worker->reply.failed) {
        *err = worker->reply.err;
        return -1;
    }
    if (out_reply)
        *out_reply = worker->reply;
    if (out_fd)
        *out_fd = fd_take(&fd);
    return 0;
}

int launcher_fetch(struct launcher_client *client, const struct launcher_request *request,
                   struct buf *out_content, struct err *err)
{
    OWNED_FD fd = -1;
    if (launcher_call(client, request, NULL, &fd, err) < 0)
        return -1;
    if (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, FETCH_MAX_BYTES, out_content) < 0)
        return err_from_errno(err, "read the launcher's list");
    return 0;
}
