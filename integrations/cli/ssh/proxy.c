/*
 * paddock ssh-proxy: ssh's ProxyCommand. It opens a `process` stream to a shell, and sends that a
 * script which ends by running sshd. A shell may read ahead, so ssh's own bytes are held back
 * until sshd has spoken. Each direction then has a process, which simply blocks.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/frames.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/steps.h"
#include "integrations/cli/ssh/stanza.h"
#include "integrations/remote/protocol.h"
#include "runtime/base/embedded.h"
#include "runtime/base/fd.h"
#include "runtime/oidc/jwt.h"

#define TOKEN_MAX_BYTES (JWT_MAX_BYTES + 2) /* with the end of its line */
#define READ_BYTES (256 * KIB)

extern const struct embedded sshd_scripts[];
extern const struct embedded sshd_libraries[];

static int send_input(int daemon_fd, struct span input)
{
    OWNED_BUF frame = {0};
    frame_put(&frame, FRAME_INPUT, input);
    return frame.failed ? -1 : fd_write_all(daemon_fd, buf_span(&frame));
}

static int send_script(int daemon_fd, struct err *err)
{
    struct utsname host;
    if (uname(&host) < 0)
        return err_from_errno(err, "uname");

    OWNED_BUF script = {0};
    for (const struct embedded *file = sshd_scripts; file->name; file++)
        buf_append_span(&script, embedded_span(file));
    buf_printf(&script, "serve %s '", host.machine);
    struct span library = embedded_span(&sshd_libraries[0]);
    for (size_t i = 0; i < library.length; i++)
        buf_printf(&script, "\\%o", library.data[i]);
    buf_append_string(&script, "'\n");
    if (script.failed)
        return err_no_memory(err);

    /* If the shell has ended already, the stream is about to say why. */
    send_input(daemon_fd, buf_span(&script));
    return 0;
}

static _Noreturn void carry_input(int daemon_fd, pid_t parent)
{
    static uint8_t chunk[READ_BYTES];
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    for (;;) {
        ssize_t length = TEMP_FAILURE_RETRY(read(STDIN_FILENO, chunk, sizeof(chunk)));
        if (send_input(daemon_fd, span_of(chunk, (size_t)MAX(length, 0))) < 0 || length <= 0)
            _exit(EXIT_SUCCESS);
    }
}

static int start_input(int daemon_fd, struct err *err)
{
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0)
        carry_input(daemon_fd, parent);
    return child < 0 ? err_from_errno(err, "fork") : 0;
}

static int receive_frame(int daemon_fd, struct frames *frames, uint8_t *out_type,
                         struct span *out_content, struct err *err)
{
    int found;
    while ((found = frames_next(frames, out_type, out_content, err)) == 0)
        if (frames_receive(frames, daemon_fd, err) < 0)
            return -1;
    return found < 0 ? -1 : 0;
}

static void show_lines(struct span text)
{
    OWNED char *copy = strndup((const char *)text.data, text.length);
    char *rest = copy;
    for (const char *line; (line = strsep(&rest, "\r\n"));)
        if (*line)
            print_error("%s", line);
}

static int take_end(struct span text, struct err *err)
{
    OWNED_JSON *end = NULL;
    if (json_parse(text, &end, err) < 0)
        return err_wrap(err, "the daemon's last frame");
    if (json_has(end, "error"))
        return daemon_error(json_object_get(end, "error"), err);
    if (json_get_string(end, "note"))
        print_error("%s", json_get_string(end, "note"));
    return (uint8_t)json_get_integer(end, "exit_code");
}

static int carry_output(int daemon_fd, struct err *err)
{
    CLEANUP(frames_free) struct frames frames = {0};
    for (bool has_spoken = false;;) {
        uint8_t type;
        struct span content;
        if (receive_frame(daemon_fd, &frames, &type, &content, err) < 0)
            return -1;
        if (type == FRAME_END)
            return take_end(content, err);
        if (type == FRAME_STDERR)
            show_lines(content);
        if (type != FRAME_STDOUT)
            continue;

        if (!has_spoken && start_input(daemon_fd, err) < 0)
            return -1;
        has_spoken = true;
        if (fd_write_all(STDOUT_FILENO, content) < 0)
            return errno == EPIPE ? EXIT_SUCCESS : err_from_errno(err, "write to ssh");
    }
}

/* `target` is [USER@]HOST. ssh puts that in lower case, so `spelling` has HOST as it was typed. */
static int describe_command(const char *target, const char *spelling, json_t **out_exec,
                            struct err *err)
{
    const char *at = strrchr(target, '@');
    const char *host = at ? at + 1 : target;
    if (spelling && strcasecmp(spelling, host) == 0)
        host = spelling;
    const char *dot = strrchr(host, '.');
    if (!dot || !span_starts_with(span_of_string(dot + 1), STANZA_DOMAIN))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"%s\" is not SANDBOX." STANZA_DOMAIN ".", host);

    struct span user = span_of(target, at ? (size_t)(at - target) : 0);
    bool is_default = user.length == 0 || span_equal(user, span_of_string(STANZA_DEFAULT_USER));
    *out_exec = json_pack("{ss so so*}", "command", STEPS_SSH_COMMAND, "sandbox",
                          json_from_bytes(span_of(host, (size_t)(dot - host))), "user",
                          is_default ? NULL : json_from_bytes(user));
    return *out_exec ? 0 : err_no_memory(err);
}

static int load_token(const char *path, struct err *err)
{
    OWNED_BUF token = {0};
    if (file_read_at(AT_FDCWD, path, TOKEN_MAX_BYTES, &token, err) < 0)
        return err_wrap(err, "Can't read the token. Run `paddock ssh-config --install` again");
    buf_truncate(&token, strcspn(buf_string(&token), "\r\n"));
    return setenv(REMOTE_TOKEN_VARIABLE, buf_string(&token), true) < 0 ? err_no_memory(err) : 0;
}

static int run(const struct arguments *arguments, struct err *err)
{
    if (arguments->operand_count == 0 || isatty(STDOUT_FILENO))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "This is for ssh to run. For a shell, use: paddock ssh SANDBOX");

    struct daemon daemon;
    OWNED_JSON *exec = NULL;
    OWNED_JSON *hello = NULL;
    const char *token_file = arguments_value(arguments, "token-file");
    if (describe_command(arguments->operands[0], arguments->operands[1], &exec, err) < 0 ||
        (token_file && load_token(token_file, err) < 0) ||
        daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_hello("process", NULL, &hello, err) < 0)
        return -1;
    if (json_object_update_new(hello, json_pack("{sO sb}", "exec", exec, "tunnel", true)) < 0)
        return err_no_memory(err);

    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_open(&daemon, hello, DAEMON_SLOW_ANSWER | DAEMON_SEND_ONCE, &connection, err) < 0)
        return -1;
    if (fcntl(connection.fd, F_SETFL, 0) < 0)
        return err_from_errno(err, "make the connection block");
    return send_script(connection.fd, err) < 0 ? -1 : carry_output(connection.fd, err);
}

static const struct flag flags[] = {
    DAEMON_URL_FLAG,
    {"token-file", 0, "FILE", "Take the token from this file, in place of PADDOCK_TOKEN"},
    {0},
};

const struct command ssh_proxy_command = {
    .name = "ssh-proxy",
    .operands = "[USER@]SANDBOX.paddock [SPELLING]",
    .summary = "Join stdin and stdout to a sandbox's sshd, as ssh's ProxyCommand",
    .details = "`paddock ssh` and `paddock ssh-config` set this up. SPELLING is the host again, "
               "with the capitals that ssh takes out of it.",
    .syntax = {.flags = flags, .operands_max = 2},
    .run = run,
};
