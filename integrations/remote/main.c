/* paddock-remote. protocol.h says what it is for. */
#include <ctype.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "integrations/remote/protocol.h"
#include "integrations/remote/reach.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/oidc/jwt.h"
#include "runtime/websocket/websocket.h"

#define DIAL_MS 10000
/* The edge itself may wait for a daemon that is restarting. */
#define HANDSHAKE_MS 25000
#define REFUSAL_MAX_BYTES (8 * KIB)
/* libwebsockets makes tables with a place for each descriptor that we could have. */
#define DESCRIPTORS_MAX 256

static struct {
    const char *url_text;
    struct socket *local;
    struct channel channel;
    struct http_reader reader;
    struct websocket *websocket;
    uv_timer_t timer;
} remote = {.reader = {.channel = &remote.channel, .type = HTTP_RESPONSE}};

/* Blanks around it are forgiven, as a file or a paste leaves them. */
static int read_token(struct span *out_token, struct err *err)
{
    struct span token = span_of_string(getenv(REMOTE_TOKEN_VARIABLE));
    while (token.length > 0 && isspace(token.data[0]))
        token = span_slice(token, 1, SIZE_MAX);
    while (token.length > 0 && isspace(token.data[token.length - 1]))
        token.length--;

    if (token.length == 0)
        return err_set(err, ERR_DENIED,
                       "A remote Paddock needs a token in " REMOTE_TOKEN_VARIABLE ". Its operator "
                       "makes one with: paddock token create OWNER");
    if (token.length > JWT_MAX_BYTES && jwt_has_form(token))
        return err_set(err, ERR_DENIED, JWT_TOO_LONG);
    for (size_t i = 0; i < token.length; i++)
        if (!isgraph(token.data[i]) || i == JWT_MAX_BYTES)
            return err_set(err, ERR_DENIED,
                           REMOTE_TOKEN_VARIABLE " must hold one token and nothing else.");
    *out_token = token;
    return 0;
}

/* The message of Paddock's own refusal, made safe for a terminal. Empty for any other body. */
static void read_refusal(struct buf *out_message)
{
    OWNED_BUF body = {0};
    struct span piece;
    while (remote.reader.stage == HTTP_STAGE_BODY && body.length < REFUSAL_MAX_BYTES &&
           !body.failed && http_read_body(&remote.reader, &piece) == 0)
        buf_append_span(&body, piece);

    struct err ignored;
    OWNED_JSON *refusal = NULL;
    if (json_parse(buf_span(&body), &refusal, &ignored) == 0)
        text_append_printable(out_message,
                              json_get_span(json_object_get(refusal, "error"), "message"));
}

static int explain_status(unsigned status, struct span token, struct err *err)
{
    /* An issuer's token can be refused for many reasons, which only the server can tell apart. */
    bool is_denied = status == HTTP_STATUS_UNAUTHORIZED || status == HTTP_STATUS_FORBIDDEN;
    if (status == HTTP_STATUS_UNAUTHORIZED && !jwt_has_form(token))
        return err_set(err, ERR_DENIED,
                       "The token in " REMOTE_TOKEN_VARIABLE " is wrong, expired or revoked. The "
                       "operator makes a new one with: paddock token create OWNER");

    OWNED_BUF text = {0};
    struct span location;
    if (status / 100 == 3 && http_find_field(&remote.reader.head, "location", &location) > 0) {
        text_append_printable(&text, location);
        return err_set(err, ERR_UNSUPPORTED,
                       "It redirects to %.300s, and the token follows no redirect. If that is "
                       "Paddock, give its URL.",
                       buf_string(&text));
    }

    bool may_pass = status / 100 == 5 || status == HTTP_STATUS_TOO_MANY_REQUESTS ||
                    status == HTTP_STATUS_REQUEST_TIMEOUT;
    if (status >= HTTP_STATUS_BAD_REQUEST)
        read_refusal(&text);
    if (is_denied && text.length > 0 && jwt_has_form(token))
        return err_set(err, ERR_DENIED, "%s", buf_string(&text));
    if (text.length == 0)
        buf_append_string(&text, may_pass
                                     ? "Paddock may be down behind a proxy."
                                     : "This is not Paddock, or a proxy in front of it doesn't "
                                       "pass websockets to /v1/stream.");
    return err_set(err, may_pass ? ERR_UNAVAILABLE : ERR_UNSUPPORTED,
                   "It answered with status %u. %s", status, buf_string(&text));
}

static int shake_hands(const struct url *url, struct span token, struct err *err)
{
    OWNED_BUF origin = {0};
    OWNED_BUF path = {0};
    OWNED_BUF fields = {0};
    site_origin_put(&origin, &url->origin);
    buf_printf(&path, "%s/v1/stream", url->prefix);
    buf_printf(&fields, "Authorization: Bearer %.*s\r\nUser-Agent: paddock/" PADDOCK_VERSION "\r\n",
               (int)token.length, (const char *)token.data);
    if (origin.failed || path.failed || fields.failed)
        return err_no_memory(err);
    if (reach_secure(url, &remote.channel, err) < 0)
        return -1;

    const char *host = strrchr(buf_string(&origin), '/') + 1;
    const struct websocket_options options = {.reader = &remote.reader, .protocol = "paddock"};
    if (websocket_connect(&options, host, buf_string(&path), buf_string(&fields), &remote.websocket,
                          err) == 0)
        return 0;

    unsigned status = remote.reader.head.status;
    if (status != 0 && status != HTTP_STATUS_SWITCHING_PROTOCOLS && !remote.reader.fault)
        return explain_status(status, token, err);
    if (status == 0 && !url->origin.is_https)
        return err_reword(err, "%s If the server has TLS, use wss://.", err->message);
    return -1;
}

static void on_timeout(uv_timer_t *timer UNUSED)
{
    socket_abort(remote.channel.socket);
}

static int connect_to(const struct url *url, struct span token, struct err *err)
{
    if (reach_dial(url, clock_monotonic_ms() + DIAL_MS, &remote.channel.socket, err) < 0)
        return -1;

    uv_timer_init(uv_default_loop(), &remote.timer);
    uv_timer_start(&remote.timer, on_timeout, HANDSHAKE_MS, 0);
    int result = shake_hands(url, token, err);
    uv_timer_stop(&remote.timer);
    if (result < 0 && socket_is_aborted(remote.channel.socket))
        return err_set(err, ERR_UNAVAILABLE, "It has not answered for %d s.", HANDSHAKE_MS / 1000);
    return result;
}

static int open_websocket(struct err *err)
{
    struct url url;
    struct span token;
    if (url_parse(span_of_string(remote.url_text), &url, err) < 0 || read_token(&token, err) < 0 ||
        codec_open(err) < 0)
        return -1;
    return connect_to(&url, token, err) < 0 ? err_wrap(err, "%s", remote.url_text) : 0;
}

/* `why` is NULL for success. */
static int report(const struct err *why)
{
    OWNED_JSON *answer =
        why ? json_pack("{so}", "error", json_from_err(why)) : json_pack("{sb}", "ok", true);
    OWNED_BUF line = {0};
    json_append(&line, answer);
    buf_append_byte(&line, '\n');
    return socket_write_all(remote.local, buf_span(&line), FIBER_FOREVER);
}

static void pass_input(void *context UNUSED)
{
    static uint8_t chunk[CODEC_FRAME_BYTES];
    for (ssize_t length;
         (length = socket_read(remote.local, chunk, sizeof(chunk), FIBER_FOREVER)) > 0;)
        websocket_send(remote.websocket, CODEC_BINARY, span_of(chunk, (size_t)length));
    websocket_close(remote.websocket, WEBSOCKET_NORMAL, "");
}

static void pass_output(void)
{
    struct codec_piece piece;
    while (websocket_receive(remote.websocket, &piece) &&
           socket_write_all(remote.local, piece.bytes, FIBER_FOREVER) == 0)
        continue;
    shutdown(socket_fd(remote.local), SHUT_RDWR);
}

static void run(void *out_code)
{
    struct err err;
    if (open_websocket(&err) < 0 || fiber_start(pass_input, NULL, NULL, &err) < 0) {
        report(&err);
    } else if (report(NULL) == 0) {
        pass_output();
        websocket_close(remote.websocket, WEBSOCKET_NORMAL, "");
        fiber_sleep(0); /* the writer's turn, for the close frame */
        *(int *)out_code = EXIT_SUCCESS;
    }
    fiber_stop_loop();
}

int main(int argc, char **argv)
{
    int type;
    if (argc != 2 ||
        getsockopt(STDIN_FILENO, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) < 0) {
        fputs(REMOTE_PROGRAM " is started by `paddock`. See: paddock mcp --help\n", stderr);
        return EXIT_FAILURE;
    }
    remote.url_text = argv[1];
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS_MAX, DESCRIPTORS_MAX});

    struct err err;
    int code = EXIT_FAILURE;
    if (socket_new(STDIN_FILENO, &remote.local, &err) < 0 ||
        fiber_start(run, &code, NULL, &err) < 0)
        fprintf(stderr, REMOTE_PROGRAM ": %s\n", err.message);
    else
        fiber_run_loop();
    /* exit() would wait for a look-up that we have given up on. */
    _exit(code);
}
