#include "integrations/cli/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "integrations/cli/daemon_log.h"
#include "integrations/cli/launch.h"
#include "integrations/cli/new_member.h"
#include "integrations/cli/remote.h"
#include "integrations/cli/systemd.h"
#include "mcp-server/protocol.h"
#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/unix_socket.h"
#include "runtime/config/policy.h"

#define POLICY_MAX_BYTES MIB
#define ANSWER_MAX_BYTES MIB
#define ANSWER_WAIT_MS 45000 /* MCP clients give up at 60 s */
#define EXIT_WAIT_MS 60000
#define NEW_POLICY_WAIT_MS 2000
#define PAUSE_MAX_MS 250
#define REMOTE_PAUSE_MAX_MS 950

/* How one try at a connection ended. */
enum attempt {
    ATTEMPT_FAILED = -1,
    ATTEMPT_OPEN,
    ATTEMPT_NOBODY, /* nothing listens */
    ATTEMPT_AGAIN,  /* a daemon is there, but going away or too busy */
};

/* Needs no right to list the folder. */
static int connect_to(const struct paths *paths, int *out_fd, struct err *err)
{
    OWNED_FD run_fd = open(paths->run, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (run_fd < 0)
        return err_from_errno(err, "open %s", paths->run);
    if (unix_socket_connect(run_fd, PATHS_SOCKET_NAME, SOCK_NONBLOCK, out_fd, err) == 0)
        return 0;
    return err->errnum == EACCES && paths->kind == PATHS_SYSTEM ? new_member_connect(out_fd, err)
                                                                : -1;
}

bool daemon_is_listening(const struct paths *paths)
{
    struct err err;
    OWNED_FD fd = -1;
    return connect_to(paths, &fd, &err) == 0 || err.errnum == EAGAIN;
}

bool daemon_policy_is_file(const char *policy)
{
    const char *suffix = strrchr(policy, '.');
    return strchr(policy, '/') || (suffix && strcmp(suffix, ".json") == 0);
}

static int add_policy(json_t *hello, const char *policy, struct err *err)
{
    json_object_set_new(hello, "policy", json_from_bytes(span_of_string(policy)));
    if (!daemon_policy_is_file(policy))
        return 0;

    OWNED_BUF file = {0};
    OWNED_BUF text = {0};
    OWNED_JSON *checked = NULL;
    OWNED_JSON *document = NULL;
    if (file_read_at(AT_FDCWD, policy, POLICY_MAX_BYTES, &file, err) < 0 ||
        policy_parse(buf_span(&file), policy, &checked, err) < 0 ||
        json_parse_file(buf_span(&file), &text, &document, err) < 0)
        return -1;

    /* Written out afresh, since the file may be UTF-16. */
    buf_truncate(&text, 0);
    json_append(&text, document);
    if (text.failed || json_object_set_new(hello, "policy_text", json_string(buf_string(&text))))
        return err_no_memory(err);
    return 0;
}

int daemon_hello(const char *what, const char *policy, json_t **out_hello, struct err *err)
{
    OWNED_JSON *hello = json_pack("{si ss}", "version", HELLO_VERSION, "open", what);
    if (!hello)
        return err_no_memory(err);
    if (policy && add_policy(hello, policy, err) < 0)
        return -1;
    *out_hello = TAKE(hello);
    return 0;
}

int daemon_mcp_hello(const struct arguments *arguments, json_t **out_hello, struct err *err)
{
    const char *tools = arguments_value(arguments, "tools");
    if (tools && strcmp(tools, "core") != 0 && strcmp(tools, "all") != 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "--tools takes core or all, not \"%s\".", tools);

    OWNED_JSON *hello = NULL;
    if (daemon_hello("mcp", arguments_value(arguments, "policy"), &hello, err) < 0)
        return -1;
    if (tools && json_object_set_new(hello, "tools", json_string(tools)) < 0)
        return err_no_memory(err);
    *out_hello = TAKE(hello);
    return 0;
}

int daemon_error(const json_t *error, struct err *err)
{
    return json_to_err(error, "The daemon reported an error, without a message.", err);
}

void connection_close(struct connection *connection)
{
    fd_close(&connection->fd);
    json_decref(TAKE(connection->answer));
    if (connection->remote_pid > 0)
        remote_stop(connection->remote_pid);
    connection->remote_pid = 0;
}

/* Reads one line and not a byte more. Returns 0 at a clean end, or -1 with errno set. */
static int read_line(int fd, int wait_ms, struct buf *line)
{
    while (line->length < ANSWER_MAX_BYTES) {
        struct pollfd readable = {.fd = fd, .events = POLLIN};
        if (TEMP_FAILURE_RETRY(poll(&readable, 1, wait_ms)) == 0) {
            errno = ETIMEDOUT;
            return -1;
        }

        char chunk[4096];
        ssize_t length = recv(fd, chunk, sizeof(chunk), MSG_PEEK);
        if (length <= 0)
            return (int)length;
        const char *newline = memchr(chunk, '\n', (size_t)length);
        length = recv(fd, chunk, (size_t)(newline ? newline + 1 - chunk : length), 0);
        if (length <= 0)
            return (int)length;
        buf_append(line, chunk, (size_t)length);
        if (newline || line->failed)
            return 1;
    }
    errno = EMSGSIZE;
    return -1;
}

static enum attempt read_answer(unsigned flags, struct connection *connection, struct err *err)
{
    OWNED_BUF line = {0};
    bool once = flags & DAEMON_SEND_ONCE;
    int result = read_line(connection->fd, flags & DAEMON_SLOW_ANSWER ? -1 : ANSWER_WAIT_MS, &line);
    if (result < 0 && errno == ETIMEDOUT)
        return err_set(err, ERR_UNAVAILABLE, "The daemon has not answered for %d s.",
                       ANSWER_WAIT_MS / 1000);
    if (result < 0 && errno != ECONNRESET)
        return err_from_errno(err, "read the daemon's answer");
    if (result <= 0) {
        /* A reset, unlike a clean end, proves that the hello was not read. */
        err_set(err, ERR_UNAVAILABLE, "The daemon closed the connection without an answer.");
        return result == 0 && once ? ATTEMPT_FAILED : ATTEMPT_AGAIN;
    }

    if (json_parse(buf_span(&line), &connection->answer, err) < 0)
        return err_wrap(err, "the daemon's answer");
    if (json_get_bool(connection->answer, "ok"))
        return ATTEMPT_OPEN;

    daemon_error(json_object_get(connection->answer, "error"), err);
    connection->refused = once || err->code != ERR_UNAVAILABLE;
    return connection->refused ? ATTEMPT_FAILED : ATTEMPT_AGAIN;
}

static enum attempt send_hello(struct span hello, unsigned flags, struct connection *connection,
                               struct err *err)
{
    if (fd_write_all(connection->fd, hello) == 0)
        return read_answer(flags, connection, err);

    /* The daemon may have said why before it hung up. If not, it has read no whole hello. */
    shutdown(connection->fd, SHUT_WR);
    return read_answer(0, connection, err);
}

static enum attempt attempt_open(const struct paths *paths, struct span hello, unsigned flags,
                                 struct connection *connection, struct err *err)
{
    if (connect_to(paths, &connection->fd, err) < 0) {
        if (err->errnum == ENOENT || err->errnum == ECONNREFUSED)
            return ATTEMPT_NOBODY;
        if (err->errnum == EACCES)
            return err_set(err, ERR_DENIED,
                           "This user may not use the daemon in %s. Its operator can let a group "
                           "in with socket_group in config.json.",
                           paths->run);
        return err->errnum == EAGAIN ? ATTEMPT_AGAIN : ATTEMPT_FAILED;
    }
    return send_hello(hello, flags, connection, err);
}

static enum attempt attempt_remote(const char *url, struct span hello, unsigned flags,
                                   struct connection *connection, struct err *err)
{
    if (remote_start(url, &connection->fd, &connection->remote_pid, err) < 0)
        return ATTEMPT_FAILED;

    /* The program's own answer comes first, and has the form of a daemon's. */
    enum attempt result = read_answer(0, connection, err);
    json_decref(TAKE(connection->answer));
    if (result == ATTEMPT_AGAIN)
        return ATTEMPT_NOBODY;
    return result == ATTEMPT_OPEN ? send_hello(hello, flags, connection, err) : result;
}

static int open_remote(const char *url, struct span hello, unsigned flags,
                       struct connection *connection, struct err *err)
{
    int64_t deadline_ms = clock_monotonic_ms() + DAEMON_RETRY_MS;
    for (unsigned pause_ms = 0;; pause_ms = MIN(2 * pause_ms + 50, REMOTE_PAUSE_MAX_MS)) {
        connection->refused = false;
        enum attempt result = attempt_remote(url, hello, flags, connection, err);
        if (result == ATTEMPT_OPEN)
            return 0;

        connection_close(connection);
        if (result == ATTEMPT_FAILED || clock_monotonic_ms() > deadline_ms ||
            (result == ATTEMPT_NOBODY && !(flags & DAEMON_RECONNECT)))
            return -1;
        usleep(pause_ms * 1000);
    }
}

static int give_up(const struct daemon *daemon, enum attempt last, struct err *err)
{
    if (last == ATTEMPT_AGAIN)
        return err_set(err, ERR_UNAVAILABLE, "%s\nSee: paddock doctor", err->message);
    if (daemon->choice == DAEMON_MEMBER)
        return err_set(err, ERR_UNAVAILABLE,
                       "Paddock's system service is not running. Start it with: sudo %s",
                       systemd_is_running() && systemd_has_unit() ? "systemctl start paddock"
                                                                  : "paddock setup");
    return err_set(err, ERR_UNAVAILABLE,
                   "No daemon has listened in %s for %d s. Another launcher may be stuck, holding "
                   "the lock in %s. See %s there.",
                   daemon->paths.run, DAEMON_RETRY_MS / 1000, daemon->paths.state, PATHS_LOG_NAME);
}

/* A launcher listens before its daemon has opened the store, so only the log knows of a failure. */
static int add_log(const struct paths *paths, struct err *err)
{
    OWNED_FD log_fd = -1;
    OWNED_BUF said = {0};
    if ((paths->kind == PATHS_SYSTEM && systemd_is_running() && systemd_has_unit()) ||
        daemon_log_open(paths, &log_fd, &(struct err){0}) < 0)
        return -1;
    daemon_log_tail(log_fd, 0, &said);
    return err_reword(err, "%s\nIt was started again and again. %s/%s ends:\n%s", err->message,
                      paths->state, PATHS_LOG_NAME, buf_string(&said));
}

/*
 * Whether `err` refuses a policy that has a valid file, which the launcher is about to reload.
 * The error of a file that is broken takes the place of `err`.
 */
static bool awaits_reload(const struct daemon *daemon, const json_t *hello, struct err *err)
{
    const char *name = json_get_string(hello, "policy");
    if (err->code != ERR_NOT_FOUND || !name || json_has(hello, "policy_text") ||
        !strstr(err->message, "No policy named"))
        return false;

    OWNED_BUF path = {0};
    OWNED_BUF text = {0};
    OWNED_JSON *document = NULL;
    struct err ignored;
    buf_printf(&path, "%s/policies/%s.json", daemon->paths.config, name);
    if (file_read_at(AT_FDCWD, buf_string(&path), POLICY_FILE_MAX_BYTES, &text, &ignored) < 0)
        return access(buf_string(&path), F_OK) == 0;
    return policy_parse(buf_span(&text), buf_string(&path), &document, err) == 0;
}

int daemon_open(const struct daemon *daemon, const json_t *hello, unsigned flags,
                struct connection *connection, struct err *err)
{
    OWNED_BUF line = {0};
    json_append(&line, hello);
    buf_append_byte(&line, '\n');
    if (line.failed)
        return err_no_memory(err);
    if (daemon->url)
        return open_remote(daemon->url, buf_span(&line), flags, connection, err);

    daemon_log_trim(&daemon->paths);
    unsigned launches = 0;
    int64_t policy_deadline_ms = clock_monotonic_ms() + NEW_POLICY_WAIT_MS;
    int64_t deadline_ms = clock_monotonic_ms() + DAEMON_RETRY_MS;
    for (unsigned pause_ms = 0;; pause_ms = MIN(2 * pause_ms + 2, PAUSE_MAX_MS)) {
        /* Taken now, so that even a slow start is followed by one more try. */
        bool is_last = clock_monotonic_ms() > deadline_ms;
        connection->refused = false;
        enum attempt result = attempt_open(&daemon->paths, buf_span(&line), flags, connection, err);
        if (result == ATTEMPT_OPEN)
            return 0;

        connection_close(connection);
        if (connection->refused && awaits_reload(daemon, hello, err) &&
            clock_monotonic_ms() < policy_deadline_ms)
            result = ATTEMPT_AGAIN;
        if (result == ATTEMPT_FAILED)
            return -1;
        if (result == ATTEMPT_NOBODY && (flags & DAEMON_NO_START))
            return 0;
        if (result == ATTEMPT_NOBODY && daemon->stays_down)
            return err_set(err, ERR_UNAVAILABLE, "The daemon has ended.");
        if (is_last) {
            give_up(daemon, result, err);
            return launches > 1 ? add_log(&daemon->paths, err) : -1;
        }
        if (result == ATTEMPT_NOBODY && daemon->choice != DAEMON_MEMBER) {
            launches++;
            if (launch_detached(&daemon->paths, err) < 0)
                return -1;
        }
        usleep(pause_ms * 1000);
    }
}

int daemon_await_exit(const json_t *answer, int signal_number, struct err *err)
{
    pid_t pid = (pid_t)json_get_integer(answer, "launcher_pid");
    OWNED_FD pid_fd = pidfd_open(pid, 0);
    if (pid_fd < 0 || (signal_number && pidfd_send_signal(pid_fd, signal_number, NULL, 0) < 0))
        return errno == ESRCH ? 0 : err_from_errno(err, "reach the launcher, process %d", pid);

    struct pollfd ended = {.fd = pid_fd, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&ended, 1, EXIT_WAIT_MS)) <= 0)
        return err_set(err, ERR_UNAVAILABLE, "The launcher, process %d, still runs after %d s.",
                       pid, EXIT_WAIT_MS / 1000);
    return 0;
}
