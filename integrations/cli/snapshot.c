/* paddock snapshot. We open the caller's files, and the daemon only gets or gives their bytes. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/print.h"
#include "mcp-server/frame.h"
#include "runtime/base/fd.h"
#include "runtime/base/wire.h"

#define PIECE_BYTES (128 * KIB)

/* Frames go both ways at once, since an import can fail while we are still sending. */
struct pump {
    int daemon_fd;
    int input_fd;  /* -1 once it has ended, or if there is none */
    int output_fd; /* -1 if there is none */
    struct buf sending;
    struct buf received;
    json_t *end;
};

static void pump_free(struct pump *pump)
{
    buf_free(&pump->sending);
    buf_free(&pump->received);
    json_decref(pump->end);
}

static int read_input(struct pump *pump, struct err *err)
{
    static uint8_t piece[PIECE_BYTES];
    ssize_t length = read(pump->input_fd, piece, sizeof(piece));
    if (length < 0)
        return errno == EAGAIN ? 0 : err_from_errno(err, "read the bundle");
    wire_put_u8(&pump->sending, FRAME_INPUT);
    wire_put_bytes(&pump->sending, span_of(piece, (size_t)length));
    if (length == 0)
        pump->input_fd = -1;
    return pump->sending.failed ? err_no_memory(err) : 0;
}

/* If the daemon has stopped listening, its last frame says why. */
static void send_some(struct pump *pump)
{
    ssize_t length = write(pump->daemon_fd, pump->sending.data, pump->sending.length);
    if (length >= 0) {
        buf_consume(&pump->sending, (size_t)length);
    } else if (errno != EAGAIN) {
        buf_free(&pump->sending);
        pump->input_fd = -1;
    }
}

static int receive_some(struct pump *pump, struct err *err)
{
    uint8_t *room = buf_reserve(&pump->received, PIECE_BYTES);
    if (!room)
        return err_no_memory(err);
    ssize_t length = read(pump->daemon_fd, room, PIECE_BYTES);
    if (length < 0 && errno == EAGAIN)
        return 0;
    if (length <= 0 || pump->received.length > FRAME_HEADER_BYTES + FRAME_MAX_BYTES)
        return err_set(err, ERR_UNAVAILABLE, "The connection to Paddock was lost. Try again.");
    buf_commit(&pump->received, (size_t)length);

    for (;;) {
        struct wire wire = wire_of(buf_span(&pump->received));
        uint8_t type = wire_get_u8(&wire);
        struct span content = wire_get_bytes(&wire);
        if (!wire_ok(&wire))
            return 0;
        if (type == FRAME_END)
            return json_parse(content, &pump->end, err);
        if (fd_write_all(pump->output_fd, content) < 0)
            return err_from_errno(err, "write the bundle");
        buf_consume(&pump->received, FRAME_HEADER_BYTES + content.length);
    }
}

static int pump_run(struct pump *pump, struct err *err)
{
    while (!pump->end) {
        bool is_sending = pump->sending.length > 0;
        struct pollfd fds[] = {{pump->daemon_fd, .events = is_sending ? POLLIN | POLLOUT : POLLIN},
                               {is_sending ? -1 : pump->input_fd, .events = POLLIN}};
        if (poll(fds, ARRAY_LENGTH(fds), -1) < 0 && errno != EINTR)
            return err_from_errno(err, "wait for the daemon");
        if (fds[0].revents & POLLOUT)
            send_some(pump);
        if (((fds[0].revents & ~POLLOUT) && receive_some(pump, err) < 0) ||
            (fds[1].revents && read_input(pump, err) < 0))
            return -1;
    }
    const json_t *error = json_object_get(pump->end, "error");
    return error ? daemon_error(error, err) : 0;
}

static int open_stream(const struct arguments *arguments, const char *name,
                       struct connection *connection, struct err *err)
{
    struct daemon daemon;
    OWNED_JSON *hello = NULL;
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_hello(arguments->operands[0], arguments_value(arguments, "policy"), &hello, err) < 0)
        return -1;
    if (name && json_object_set_new(hello, "name", json_from_bytes(span_of_string(name))) < 0)
        return err_no_memory(err);
    return daemon_open(&daemon, hello, DAEMON_SLOW_ANSWER, connection, err);
}

/* A regular file gets its name only once it is whole. */
struct target {
    int fd;
    char *draft;
};

static void target_close(struct target *target)
{
    fd_close(&target->fd);
    if (target->draft)
        unlink(target->draft);
    free(target->draft);
}

static int target_open(struct target *target, const char *path, struct err *err)
{
    struct stat info;
    if (strcmp(path, "-") == 0) {
        target->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    } else if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        target->fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    } else {
        OWNED char *draft = NULL;
        if (asprintf(&draft, "%s.part-XXXXXX", path) < 0)
            return err_no_memory(err);
        target->fd = mkostemp(draft, O_CLOEXEC);
        target->draft = target->fd < 0 ? NULL : TAKE(draft);
    }
    if (target->fd < 0)
        return err_from_errno(err, "write %s", path);
    return isatty(target->fd) ? err_set(err, ERR_INVALID_ARGUMENT,
                                        "A bundle is binary. Name a file, or redirect it.")
                              : 0;
}

static int export(const struct arguments *arguments, struct err *err)
{
    const char *name = arguments->operands[1];
    char usual_path[NAME_MAX];
    snprintf(usual_path, sizeof(usual_path), "%s.tar.zst", name);
    for (char *unfit; (unfit = strpbrk(usual_path, ":/"));)
        *unfit = '-';
    const char *path = arguments->operands[2] ?: usual_path;

    CLEANUP(target_close) struct target target = {.fd = -1};
    OWNED_CONNECTION connection = {.fd = -1};
    if (open_stream(arguments, name, &connection, err) < 0 || target_open(&target, path, err) < 0)
        return -1;
    CLEANUP(pump_free) struct pump pump = {connection.fd, .input_fd = -1, .output_fd = target.fd};
    if (pump_run(&pump, err) < 0)
        return -1;
    if (!target.draft)
        return 0;

    if (fsync(target.fd) < 0 || rename(target.draft, path) < 0)
        return err_from_errno(err, "write %s", path);
    free(TAKE(target.draft));
    print_wrapped(0, path);
    return 0;
}

static int import(const struct arguments *arguments, struct err *err)
{
    const char *path = arguments->operands[1];
    OWNED_FD fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                         : open(path, O_RDONLY | O_CLOEXEC);
    OWNED_CONNECTION connection = {.fd = -1};
    if (fd < 0)
        return err_from_errno(err, "read %s", path);
    if (open_stream(arguments, arguments_value(arguments, "name"), &connection, err) < 0)
        return -1;
    CLEANUP(pump_free) struct pump pump = {connection.fd, .input_fd = fd, .output_fd = -1};
    if (pump_run(&pump, err) < 0)
        return -1;

    size_t index;
    const json_t *warning;
    json_array_foreach(json_object_get(pump.end, "warnings"), index, warning)
        print_error("Warning: %s", json_string_value(warning) ?: "");
    print_wrapped(0, json_get_string(pump.end, "snapshot") ?: "");
    return 0;
}

static int run(const struct arguments *arguments, struct err *err)
{
    const char *verb = arguments->operand_count >= 2 ? arguments->operands[0] : "";
    if (strcmp(verb, "export") == 0 && !arguments_has(arguments, "name"))
        return export(arguments, err);
    if (strcmp(verb, "import") == 0 && arguments->operand_count == 2)
        return import(arguments, err);
    print_error("Say what to move: paddock snapshot export NAME [FILE], or import FILE [--name "
                "NAME]\nSee: paddock snapshot --help");
    return EXIT_USAGE;
}

static const struct flag flags[] = {
    {"name", 0, "NAME", "For import: the snapshot's name. Default: the one it was exported with"},
    {"policy", 0, "NAME|FILE", "Work under this policy"},
    DAEMON_URL_FLAG,
    {0},
};

const struct command snapshot_command = {
    .name = "snapshot",
    .operands = "export NAME [FILE] | import FILE",
    .summary = "Move a snapshot between machines, as a file",
    .details = "NAME may end in :VERSION. FILE is NAME.tar.zst by default, and - is stdout or "
               "stdin. The file holds the snapshot's env too. Importing under a name that exists "
               "adds a version.",
    .syntax = {.flags = flags, .operands_max = 3},
    .run = run,
};
