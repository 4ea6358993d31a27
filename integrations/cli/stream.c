/*
 * The client of the `process` stream. Each direction holds about one frame, so a slow reader at
 * either end slows the writer, and neither direction ever waits for the other.
 */
#include "integrations/cli/stream.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "integrations/cli/frames.h"
#include "integrations/cli/meter.h"
#include "integrations/cli/outlet.h"
#include "integrations/cli/print.h"
#include "integrations/cli/terminal.h"
#include "integrations/cli/tool.h"
#include "integrations/cli/wording.h"
#include "runtime/base/fd.h"
#include "runtime/base/wire.h"

#define READ_BYTES (64 * KIB)
#define EXIT_BY_SIGNAL 128

/*
 * Frames are handled in order, and a sandbox holds only so much input that its command has not
 * read. After this much, a signal's frame might never arrive, so it goes by a call instead.
 */
#define QUEUED_INPUT_SAFE MIB

/* Once told to end, we wait only so long for a reader that takes none of the output. */
#define STALL_MS 2000

struct stream {
    const struct daemon *daemon;
    const char *policy;
    struct connection connection;
    struct terminal terminal;
    struct outlet outlets[2]; /* stdout and stderr */
    int signal_fd;

    struct buf outgoing;
    uint64_t input_bytes;
    bool reads_input;

    struct frames incoming;
    struct span unwritten;        /* of the latest frame. Nothing is received until that is out. */
    const struct outlet *writing; /* where that goes */
    bool is_mid_line;

    int ending_signal;
    int exit_code; /* -1 until it is known */
};

static void stream_free(struct stream *stream)
{
    terminal_restore(&stream->terminal);
    connection_close(&stream->connection);
    fd_close(&stream->signal_fd);
    buf_free(&stream->outgoing);
    frames_free(&stream->incoming);
}

static void put_size(struct stream *stream)
{
    struct winsize size = terminal_size();
    frame_put_header(&stream->outgoing, FRAME_RESIZE, 2 * sizeof(uint32_t));
    wire_put_u32(&stream->outgoing, size.ws_row);
    wire_put_u32(&stream->outgoing, size.ws_col);
}

static void read_input(struct stream *stream)
{
    static uint8_t chunk[READ_BYTES];
    ssize_t length = read(STDIN_FILENO, chunk, sizeof(chunk));
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return;

    struct span input = span_of(chunk, (size_t)MAX(length, 0));
    frame_put(&stream->outgoing, FRAME_INPUT, input);
    stream->input_bytes += input.length;
    stream->reads_input = input.length > 0;
}

static void transmit(struct stream *stream)
{
    struct buf *outgoing = &stream->outgoing;
    if (outgoing->length == 0)
        return;
    ssize_t length = write(stream->connection.fd, outgoing->data, outgoing->length);
    if (length >= 0) {
        buf_consume(outgoing, (size_t)length);
    } else if (errno != EAGAIN && errno != EINTR) {
        /* The command has ended before its input did. Its last frames are still to be read. */
        buf_truncate(outgoing, 0);
        stream->reads_input = false;
    }
}

static void signal_by_tool(const struct stream *stream, int number)
{
    char text[16];
    snprintf(text, sizeof(text), "%d", number);
    const json_t *answer = stream->connection.answer;
    OWNED_JSON *arguments =
        json_pack("{sO sO ss}", "sandbox", json_object_get(answer, "sandbox"), "process",
                  json_object_get(answer, "process"), "signal", text);

    /* It fails if the command has just ended, which the stream is about to tell us. */
    struct err ignored;
    OWNED_JSON *result = NULL;
    tool_call(stream->daemon, stream->policy, "process_kill", arguments, -1, &result, &ignored);
}

static void forward_signal(struct stream *stream)
{
    struct signalfd_siginfo info;
    if (read(stream->signal_fd, &info, sizeof(info)) != sizeof(info))
        return;

    int number = (int)info.ssi_signo;
    if (number == SIGWINCH) {
        put_size(stream);
        return;
    }

    if (number != SIGUSR1 && number != SIGUSR2)
        stream->ending_signal = number;
    if (stream->input_bytes > QUEUED_INPUT_SAFE) {
        signal_by_tool(stream, number);
        return;
    }
    frame_put_header(&stream->outgoing, FRAME_SIGNAL, sizeof(uint32_t));
    wire_put_u32(&stream->outgoing, (uint32_t)number);
}

static int receive(struct stream *stream, struct err *err)
{
    if (frames_receive(&stream->incoming, stream->connection.fd, err) == 0)
        return 0;
    if (err->code != ERR_UNAVAILABLE)
        return -1;
    return err_set(err, ERR_UNAVAILABLE, "%s",
                   stream->daemon->url
                       ? "The connection was lost while the command ran."
                       : "The daemon went away while the command ran. See: paddock doctor");
}

/* Ours should not go on the line of a prompt. */
static void prepare_for_message(struct stream *stream)
{
    terminal_restore(&stream->terminal);
    if (stream->is_mid_line && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO))
        fputc('\n', stderr);
}

static int take_end(struct stream *stream, struct span text, struct err *err)
{
    OWNED_JSON *end = NULL;
    if (json_parse(text, &end, err) < 0)
        return err_wrap(err, "the daemon's last frame");
    if (json_has(end, "error"))
        return daemon_error(json_object_get(end, "error"), err);

    bool timed_out = json_member_is(end, "status", "timed_out");
    if (!timed_out && !json_has(end, "exit_code"))
        return err_set(err, ERR_UNAVAILABLE, "%s",
                       json_get_string(end, "note") ?: "The command was lost.");

    if (json_get_string(end, "note")) {
        prepare_for_message(stream);
        wording_report(json_get_string(end, "note"));
    }
    stream->exit_code = timed_out ? EXIT_TIMED_OUT : (uint8_t)json_get_integer(end, "exit_code");
    return 0;
}

/* Writes what it can of the frame in hand. A reader that has left ends us as SIGPIPE would. */
static int write_output(struct stream *stream, struct err *err)
{
    struct span rest = stream->unwritten;
    ssize_t length = outlet_write(stream->writing, rest);
    if (length < 0 && errno != EPIPE && errno != ECONNRESET)
        return err_from_errno(err, "write the command's output");
    if (length < 0) {
        stream->exit_code = EXIT_BY_SIGNAL + SIGPIPE;
        return 0;
    }
    if (length > 0)
        stream->is_mid_line = rest.data[length - 1] != '\n';
    stream->unwritten = span_slice(rest, (size_t)length, SIZE_MAX);
    return 0;
}

/* Handles whole frames, until there are no more or one has to wait for its reader. */
static int deliver(struct stream *stream, struct err *err)
{
    while (stream->exit_code < 0) {
        if (stream->unwritten.length > 0 && write_output(stream, err) < 0)
            return -1;
        if (stream->unwritten.length > 0)
            return 0;

        uint8_t type;
        struct span content;
        int found = frames_next(&stream->incoming, &type, &content, err);
        if (found <= 0)
            return found;
        if (type == FRAME_END)
            return take_end(stream, content, err);
        if (type == FRAME_STDOUT || type == FRAME_STDERR) {
            stream->writing = &stream->outlets[type - FRAME_STDOUT];
            stream->unwritten = content;
        }
    }
    return 0;
}

static int step(struct stream *stream, struct err *err)
{
    enum {
        INPUT,
        OUTPUT,
        SIGNALS,
        RECEIVE,
        TRANSMIT
    };
    bool is_writing = stream->unwritten.length > 0;
    bool is_sending = stream->outgoing.length > 0;
    struct pollfd fds[] = {
        [INPUT] = {.fd = stream->reads_input && !is_sending ? STDIN_FILENO : -1, .events = POLLIN},
        [OUTPUT] = {.fd = is_writing ? stream->writing->fd : -1, .events = POLLOUT},
        [SIGNALS] = {.fd = stream->signal_fd, .events = POLLIN},
        [RECEIVE] = {.fd = is_writing ? -1 : stream->connection.fd, .events = POLLIN},
        [TRANSMIT] = {.fd = is_sending ? stream->connection.fd : -1, .events = POLLOUT},
    };
    int wait_ms = is_writing && stream->ending_signal ? STALL_MS : -1;
    int ready = (int)TEMP_FAILURE_RETRY(poll(fds, ARRAY_LENGTH(fds), wait_ms));
    if (ready < 0)
        return err_from_errno(err, "poll");
    if (ready == 0)
        stream->exit_code = EXIT_BY_SIGNAL + stream->ending_signal;

    if (fds[SIGNALS].revents)
        forward_signal(stream);
    if (fds[INPUT].revents)
        read_input(stream);
    if (stream->outgoing.failed)
        return err_no_memory(err);
    transmit(stream);

    if (fds[RECEIVE].revents && receive(stream, err) < 0)
        return -1;
    return deliver(stream, err);
}

static int catch_signals(struct stream *stream, bool has_terminal, struct err *err)
{
    static const int forwarded[] = {SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(forwarded); i++)
        sigaddset(&set, forwarded[i]);
    if (has_terminal)
        sigaddset(&set, SIGWINCH);

    /* Under nohup, the command should not hear of it either. */
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);

    stream->signal_fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (stream->signal_fd < 0 || sigprocmask(SIG_BLOCK, &set, NULL) < 0)
        return err_from_errno(err, "catch signals");
    return 0;
}

static int stream_open(struct stream *stream, const struct stream_request *request,
                       bool has_terminal, struct err *err)
{
    OWNED_JSON *hello = NULL;
    if (daemon_hello("process", request->policy, &hello, err) < 0)
        return -1;
    struct winsize size = terminal_size();
    json_t *keys = json_pack("{sO sO* si si}", "exec", request->exec, "create", request->create,
                             "rows", size.ws_row, "cols", size.ws_col);
    if (json_object_update_new(hello, keys) < 0)
        return err_no_memory(err);

    /* A stream is silent until its answer, however long a pull or a clone takes. */
    OWNED_METER meter = {0};
    if (json_has(request->create, "image") || json_has(request->create, "repo"))
        meter_show_report(&meter, span_of_string("Fetching what the sandbox starts from..."));

    /* Until it is open, a signal simply ends us, and the daemon then kills the command. */
    unsigned flags = DAEMON_SLOW_ANSWER | DAEMON_SEND_ONCE;
    if (daemon_open(stream->daemon, hello, flags, &stream->connection, err) < 0 ||
        catch_signals(stream, has_terminal, err) < 0)
        return -1;

    /* Waking the sandbox may have taken a while, in which no SIGWINCH was caught. */
    if (has_terminal)
        put_size(stream);
    return 0;
}

int stream_run(const struct daemon *daemon, const struct stream_request *request, struct err *err)
{
    CLEANUP(stream_free)
    struct stream stream = {
        .daemon = daemon,
        .policy = request->policy,
        .connection.fd = -1,
        .outlets = {outlet_open(STDOUT_FILENO), outlet_open(STDERR_FILENO)},
        .signal_fd = -1,
        .reads_input = request->passes_stdin,
        .exit_code = -1,
    };
    bool has_terminal = json_get_bool(request->exec, "tty");
    if (stream_open(&stream, request, has_terminal, err) < 0)
        return -1;

    /* Those of a sandbox that is named were shown when it was made. */
    if (!json_has(request->exec, "sandbox"))
        print_host_warnings(json_object_get(stream.connection.answer, "warnings"));
    if (!request->passes_stdin)
        frame_put_header(&stream.outgoing, FRAME_INPUT, 0);
    else if (has_terminal)
        terminal_make_raw(&stream.terminal);

    while (stream.exit_code < 0) {
        if (step(&stream, err) < 0) {
            prepare_for_message(&stream);
            return -1;
        }
    }
    return stream.exit_code;
}
