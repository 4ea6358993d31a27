#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/namespace/child.h"
#include "runtime/pid1/events.h"
#include "runtime/vm/files/server.h"
#include "runtime/vm/monitor/monitor.h"

#define SERVER_MEMORY_MAX (2048 * MIB)

/* The server's descriptors. */
enum {
    FD_MONITOR = 3,
    FD_PORT,
    FD_IMAGE,
    FD_COUNT
};

struct plan {
    const char *root;
    int port_fd;
    int image_fd;
    const struct extent *state;
};

static struct child process = {.pidfd = -1, .socket_fd = -1};
static struct watch death = {.fd = -1};

/* A request may come in parts, and several that have no reply may come at once. */
static int serve_port(struct file_server *server, struct buf *received, struct buf *reply)
{
    uint8_t *room = buf_reserve(received, FILE_SERVER_MESSAGE_MAX);
    ssize_t length = room ? read(FD_PORT, room, FILE_SERVER_MESSAGE_MAX) : -1;
    if (length <= 0)
        return -1;
    buf_commit(received, (size_t)length);

    struct fuse_in_header header;
    while (received->length >= sizeof(header)) {
        memcpy(&header, received->data, sizeof(header));
        if (header.len < sizeof(header) || header.len > FILE_SERVER_MESSAGE_MAX)
            return -1;
        if (header.len > received->length)
            break;
        buf_truncate(reply, 0);
        if (file_server_answer(server, span_of(received->data, header.len), reply) < 0 ||
            reply->failed || fd_write_all(FD_PORT, buf_span(reply)) < 0)
            return -1;
        buf_consume(received, header.len);
    }
    return 0;
}

struct saved {
    bool failed;
    struct extent state;
    struct err err;
};

static int serve_monitor(struct file_server *server)
{
    struct saved saved = {0};
    OWNED_FD image_fd = -1;
    if (fd_receive(FD_MONITOR, &saved.state, sizeof(saved.state), &image_fd, 1) <= 0)
        return -1;
    saved.failed =
        file_server_save(server, image_fd, saved.state.offset, &saved.state.length, &saved.err) < 0;
    fd_close(&image_fd);
    return fd_send(FD_MONITOR, span_of(&saved, sizeof(saved)), NULL, 0);
}

static _Noreturn void serve(struct file_server *server)
{
    struct buf received = {0};
    struct buf reply = {0};
    struct pollfd fds[] = {{FD_PORT, POLLIN, 0}, {FD_MONITOR, POLLIN, 0}};
    /* The port comes first: a guest that is held may have sent what needs no reply. */
    while (poll(fds, ARRAY_LENGTH(fds), -1) > 0)
        if ((fds[0].revents ? serve_port(server, &received, &reply) : serve_monitor(server)) < 0)
            break;
    _exit(EXIT_FAILURE);
}

static int prepare(const struct plan *plan, struct file_server **out_server, struct err *err)
{
    /* It holds a descriptor for each file that the guest has open. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* A guest could make it remember without end, and the host may have no memory cgroup. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){SERVER_MEMORY_MAX, SERVER_MEMORY_MAX});

    if (chdir(plan->root) < 0 || chroot(".") < 0)
        return err_from_errno(err, "enter the sandbox's files");
    int root_fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return err_from_errno(err, "open the sandbox's files");
    if (file_server_new(root_fd, out_server, err) < 0)
        return -1;
    if (!plan->state)
        return 0;
    OWNED_FD image_fd = FD_IMAGE;
    return file_server_load(*out_server, image_fd, plan->state->offset, plan->state->length, err);
}

static int run_server(int socket_fd, void *context, struct err *err)
{
    const struct plan *plan = context;
    int fds[FD_COUNT] = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO,
                         socket_fd,    plan->port_fd, plan->state ? plan->image_fd : -1};
    if (fd_arrange(fds, FD_COUNT) < 0)
        return err_from_errno(err, "hand descriptors to the file server");
    prctl(PR_SET_NAME, "paddock-files", 0, 0, 0);

    struct file_server *server;
    if (prepare(plan, &server, err) < 0)
        child_fail(FD_MONITOR, err);
    child_signal(FD_MONITOR, 0);
    serve(server);
}

/* A guest without its files is of no use. */
static void on_death(struct watch *watch)
{
    watch_close(watch);
    guest_disconnect();
}

int files_start(const char *root, int port_fd, int image_fd, const struct extent *state,
                struct err *err)
{
    struct plan plan = {root, port_fd, image_fd, state};
    if (child_start(0, run_server, &plan, &process, err) < 0 ||
        child_await(process.socket_fd, err) < 0)
        return -1;
    death = watch_of(fcntl(process.pidfd, F_DUPFD_CLOEXEC, 0), on_death);
    if (death.fd < 0 || watch_set(&death, EPOLLIN) < 0)
        return err_from_errno(err, "watch the file server");
    return 0;
}

int files_save(int image_fd, struct extent *state, struct err *err)
{
    /* A guest can hold the server up for good, by leaving a reply unread. */
    struct saved saved;
    if (fd_send(process.socket_fd, span_of(state, sizeof(*state)), &image_fd, 1) < 0 ||
        poll(&(struct pollfd){process.socket_fd, POLLIN, 0}, 1, VM_BOOT_WAIT_MS) != 1 ||
        fd_receive(process.socket_fd, &saved, sizeof(saved), NULL, 0) != sizeof(saved)) {
        guest_disconnect();
        return err_set(err, ERR_UNAVAILABLE, "The VM's file server doesn't answer.");
    }
    saved.err.message[ERR_MESSAGE_MAX - 1] = '\0';
    *err = saved.err;
    state->length = saved.state.length;
    return saved.failed ? -1 : 0;
}

void files_stop(void)
{
    watch_close(&death);
    child_kill(&process);
}
