#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/pid1/listener.h"
#include "runtime/vm/channels.h"
#include "runtime/vm/monitor/monitor.h"
#include "runtime/vm/start.h"

#define malformed(err) err_set(err, ERR_INVALID_ARGUMENT, "The VM can't read the daemon's request.")

struct request {
    struct list link;
    struct watch peer;
    bool has_come;
    uint8_t message[VM_MESSAGE_MAX];
    uint8_t type;
    struct wire fields;
    int fd; /* that came with it, or is to go with its answer */
    struct buf answer;
};

static struct {
    struct listener requests;
    struct listener init;
    struct list waiting;
} control = {.waiting = {&control.waiting, &control.waiting}};

static void request_free(struct request *request)
{
    list_remove(&request->link);
    watch_close(&request->peer);
    fd_close(&request->fd);
    buf_free(&request->answer);
    free(request);
}

/* The socket is empty, so this never blocks. */
static void answer(struct request *request, const struct err *failure)
{
    OWNED_BUF message = {0};
    wire_put_u8(&message, failure != NULL);
    if (failure)
        wire_put_err(&message, failure);
    else
        buf_append_span(&message, buf_span(&request->answer));
    if (!message.failed && !request->answer.failed)
        fd_send(request->peer.fd, buf_span(&message), &request->fd,
                !failure && request->type == VM_DIAL);
}

/* The daemon and the edge use a port's socket as TCP, down to its reset. */
static int make_tcp_pair(int *out_ours, int *out_theirs, struct err *err)
{
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    OWNED_FD listen_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    OWNED_FD theirs = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listen_fd < 0 || theirs < 0 ||
        bind(listen_fd, (struct sockaddr *)&name, sizeof(name)) < 0 || listen(listen_fd, 1) < 0 ||
        getsockname(listen_fd, (struct sockaddr *)&name, &(socklen_t){sizeof(name)}) < 0 ||
        connect(theirs, (struct sockaddr *)&name, sizeof(name)) < 0 ||
        fd_set_nonblocking(theirs) < 0)
        return err_from_errno(err, "create a socket for the port");
    *out_ours = accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (*out_ours < 0)
        return err_from_errno(err, "create a socket for the port");
    *out_theirs = fd_take(&theirs);
    return 0;
}

static void on_dialled(void *request, const struct err *failure)
{
    answer(request, failure);
    request_free(request);
}

static int dial(struct request *request, struct err *err)
{
    OWNED_BUF target = {0};
    int fd;
    wire_put_u8(&target, LINK_TO_PORT);
    wire_put_u32(&target, wire_get_u32(&request->fields));
    fd_close(&request->fd);
    return make_tcp_pair(&fd, &request->fd, err)
               ?: channel_open(fd, &target, on_dialled, request, err);
}

static int put_on_disk(int fd, struct err *err)
{
    return fsync(fd) < 0 ? err_from_errno(err, "put the VM's memory on the disk") : 0;
}

static int serve_boot(struct request *request, struct err *err)
{
    struct vm_shape shape = vm_shape_get(&request->fields);
    if (!wire_ok(&request->fields) || request->fd < 0)
        return malformed(err);
    return machine_boot(&shape, request->fd, err) ?: put_on_disk(request->fd, err);
}

/* Init drops the connection that it had, and so ends that channel. */
static void on_init_accepted(int fd)
{
    OWNED_BUF target = {0};
    struct err ignored;
    wire_put_u8(&target, LINK_TO_INIT);
    channel_open(fd, &target, NULL, NULL, &ignored);
}

static int serve_load(struct request *request, struct err *err)
{
    const char *name = wire_get_string(&request->fields);
    struct vm_limits limits = vm_limits_get(&request->fields);
    if (!wire_ok(&request->fields) || request->fd < 0)
        return malformed(err);
    if (machine_load(name, &limits, request->fd, err) < 0)
        return -1;
    struct vm_shape shape = machine_shape();
    vm_shape_put(&request->answer, &shape);
    if (listener_start(&control.init, INIT_FD_LISTEN, on_init_accepted) < 0)
        return err_from_errno(err, "await the daemon");
    return 0;
}

static int serve_save(struct request *request, struct err *err)
{
    bool is_durable = wire_get_u8(&request->fields);
    struct stat info = {0};
    if (!wire_ok(&request->fields) || request->fd < 0)
        return malformed(err);
    if (machine_save(request->fd, err) < 0 || (is_durable && put_on_disk(request->fd, err) < 0))
        return -1;
    fstat(request->fd, &info);
    wire_put_u64(&request->answer, (uint64_t)info.st_blocks * S_BLKSIZE);
    /* The guest stands still for as long as this is watched. */
    return watch_set(&request->peer, EPOLLIN) < 0 ? err_from_errno(err, "await the daemon") : 0;
}

static int serve_limit(struct request *request, struct err *err)
{
    struct vm_limits limits = vm_limits_get(&request->fields);
    struct vm_shape shape = machine_shape();
    vm_shape_put(&request->answer, &shape);
    return wire_ok(&request->fields) ? machine_limit(&limits, err) : malformed(err);
}

static int serve_freeze(struct request *request, struct err *err)
{
    OWNED_BUF fields = {0};
    wire_put_u8(&fields, wire_get_u8(&request->fields));
    return guest_order(LINK_FREEZE, &fields, NULL, err);
}

static int serve_flush(UNUSED struct request *request, struct err *err)
{
    return guest_order(LINK_FLUSH, NULL, NULL, err);
}

static int serve_memory(struct request *request, struct err *err)
{
    uint64_t bytes;
    struct vm_shape shape = machine_shape();
    if (guest_order(LINK_MEMORY, NULL, &bytes, err) < 0)
        return -1;
    wire_put_u64(&request->answer, MIN(bytes, vm_shape_ram_bytes(&shape)));
    return 0;
}

static const struct {
    enum vm_request type;
    bool needs_guest; /* the others need there to be none */
    int (*serve)(struct request *request, struct err *err);
} handlers[] = {
    {VM_BOOT, false, serve_boot},    {VM_LOAD, false, serve_load},    {VM_SAVE, true, serve_save},
    {VM_LIMIT, true, serve_limit},   {VM_FREEZE, true, serve_freeze}, {VM_FLUSH, true, serve_flush},
    {VM_MEMORY, true, serve_memory}, {VM_DIAL, true, dial},
};

static int dispatch(struct request *request, struct err *err)
{
    for (size_t i = 0; i < ARRAY_LENGTH(handlers); i++) {
        if (handlers[i].type != request->type)
            continue;
        if (handlers[i].needs_guest && !machine_has_guest())
            return err_set(err, ERR_NOT_FOUND, "The VM has not started.");
        if (!handlers[i].needs_guest && machine_has_guest())
            return err_set(err, ERR_INTERNAL, "The VM runs already.");
        return handlers[i].serve(request, err);
    }
    return err_set(err, ERR_UNSUPPORTED,
                   "The VM was started by an older Paddock, which can't do this. Stop and start it "
                   "with sandbox_control.");
}

static void on_request_ready(struct watch *watch)
{
    struct request *request = CONTAINER_OF(watch, struct request, peer);
    watch_set(watch, 0);
    if (request->has_come)
        return; /* the daemon has hung up */

    ssize_t length =
        fd_receive(watch->fd, request->message, sizeof(request->message), &request->fd, 1);
    if (length <= 0) {
        request_free(request);
        return;
    }
    request->has_come = true;
    request->fields = wire_of(span_of(request->message, (size_t)length));
    request->type = wire_get_u8(&request->fields);

    struct err err;
    if (request->type != VM_DIAL)
        list_append(&control.waiting, &request->link);
    else if (dispatch(request, &err) < 0)
        on_dialled(request, &err);
}

static bool is_abandoned(const struct request *request)
{
    uint8_t byte;
    return recv(request->peer.fd, &byte, 1, MSG_DONTWAIT) == 0;
}

static void serve(struct request *request)
{
    struct err err;
    bool is_done = dispatch(request, &err) == 0;
    fd_close(&request->fd);
    answer(request, is_done ? NULL : &err);
    if (request->type != VM_SAVE || !machine_has_guest())
        return;

    while (request->peer.events != 0 && link_is_open())
        guest_turn();
    machine_go_on();
}

void control_serve(void)
{
    /* Behind a guest that hangs, the daemon gives up on more requests than get their turn. */
    for (struct request *request; (request = list_first(&control.waiting, struct request, link));) {
        if (!is_abandoned(request))
            serve(request);
        request_free(request);
    }
}

static void on_request_accepted(int fd)
{
    OWNED_FD owned_fd = fd;
    struct request *request = calloc(1, sizeof(*request));
    if (!request)
        return;
    list_init(&request->link);
    request->fd = -1;
    request->peer = watch_of(fd_take(&owned_fd), on_request_ready);
    if (watch_set(&request->peer, EPOLLIN) < 0)
        request_free(request);
}

int control_listen(struct err *err)
{
    if (listener_start(&control.requests, VM_FD_CONTROL, on_request_accepted) < 0)
        return err_from_errno(err, "listen for the daemon");
    return 0;
}
