/*
 * Whoever makes output only queues it, and a fiber of the websocket's own writes it. So reading
 * never waits for writing, though it causes pongs. One more fiber keeps time for all websockets.
 */
#include "runtime/websocket/websocket.h"

#include <stdio.h>

#include "runtime/base/clock.h"

#define TICK_MS 1000
#define PING_MS 15000
#define SILENCE_MS 45000
/* For a peer that is at fault, to take our close frame. */
#define FAREWELL_MS 5000

/* Senders wait above the first. Only pongs and pings can get it to the second. */
#define QUEUED_BYTES (64 * KIB)
#define QUEUED_BYTES_MAX (256 * KIB)
/* What is kept of a buffer that has nothing in it. */
#define IDLE_BYTES_MAX (4 * KIB)

#define STATUS_SWITCHING 101

struct websocket {
    struct list link;
    struct websocket_options options;
    struct codec codec;
    struct span unread;     /* of the codec's pieces */
    uint64_t message_bytes; /* that were received of the present message */
    struct fiber_lock sending;
    struct fiber_queue to_write;
    struct fiber_queue written;
    bool has_writer;
    bool is_closing;
    bool closed_normally; /* by us */

    /* Each is FIBER_FOREVER while it doesn't apply. */
    int64_t ping_ms;
    int64_t silent_ms;
    int64_t deadline_ms;
    int64_t farewell_ms;
};

static struct {
    struct list websockets;
    bool is_running;
} timekeeper = {.websockets = {&timekeeper.websockets, &timekeeper.websockets}};

static struct channel *channel_of(const struct websocket *websocket)
{
    return websocket->options.reader->channel;
}

static bool is_dropped(const struct websocket *websocket)
{
    return socket_is_aborted(channel_of(websocket)->socket);
}

/* Tells all who wait what the codec has just done. */
static void review(struct websocket *websocket)
{
    if (websocket->codec.output.length > QUEUED_BYTES_MAX)
        socket_abort(channel_of(websocket)->socket);
    if (websocket->codec.output.length > 0 || websocket->codec.has_ended || is_dropped(websocket))
        fiber_wake_all(&websocket->to_write);
    if (websocket->is_closing || !(websocket->codec.is_closing || is_dropped(websocket)))
        return;

    websocket->is_closing = true;
    if (!websocket->closed_normally)
        websocket->farewell_ms = clock_monotonic_ms() + FAREWELL_MS;
    fiber_wake_all(&websocket->written);
    if (websocket->options.on_closing)
        websocket->options.on_closing(websocket->options.context);
}

static void drop(struct websocket *websocket)
{
    socket_abort(channel_of(websocket)->socket);
    review(websocket);
}

static void write_queued(struct websocket *websocket)
{
    OWNED_BUF batch = websocket->codec.output;
    websocket->codec.output = (struct buf){0};
    fiber_wake_all(&websocket->written);

    int64_t start_ms = clock_monotonic_ms();
    if (channel_write_buf(channel_of(websocket), &batch) < 0)
        drop(websocket);

    /* On a slow line our ping is behind all this. But a peer that makes room is alive. */
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms - start_ms > TICK_MS / 10 && websocket->silent_ms != FIBER_FOREVER)
        websocket->silent_ms = now_ms + SILENCE_MS;
}

static void run_writer(void *context)
{
    struct websocket *websocket = context;
    while (!is_dropped(websocket)) {
        if (websocket->codec.output.length > 0) {
            write_queued(websocket);
        } else if (websocket->codec.has_ended) {
            websocket->farewell_ms =
                MIN(websocket->farewell_ms, clock_monotonic_ms() + FAREWELL_MS);
            channel_finish(channel_of(websocket));
            break;
        } else {
            fiber_wait(&websocket->to_write, FIBER_FOREVER);
        }
    }
    review(websocket);
    websocket->has_writer = false;
    fiber_wake_all(&websocket->written);
}

static void check_time(struct websocket *websocket, int64_t now_ms)
{
    if (now_ms > MIN(websocket->silent_ms, websocket->farewell_ms)) {
        drop(websocket);
    } else if (now_ms > websocket->deadline_ms) {
        websocket_close(websocket, WEBSOCKET_POLICY, "The message took too long to arrive.");
    } else if (now_ms > websocket->ping_ms) {
        websocket->ping_ms = now_ms + PING_MS;
        codec_put_frame(&websocket->codec, CODEC_PING, span_of("", 0), true);
        review(websocket);
    }
}

static void keep_time(void *context UNUSED)
{
    while (!list_is_empty(&timekeeper.websockets)) {
        fiber_sleep(TICK_MS);
        int64_t now_ms = clock_monotonic_ms();
        list_for_each(struct websocket, websocket, &timekeeper.websockets, link)
            check_time(websocket, now_ms);
    }
    timekeeper.is_running = false;
}

static struct websocket *websocket_new(const struct websocket_options *options)
{
    struct websocket *websocket = malloc(sizeof(*websocket));
    if (!websocket)
        return NULL;
    *websocket = (struct websocket){
        .options = *options,
        .ping_ms = clock_monotonic_ms() + PING_MS,
        .silent_ms = FIBER_FOREVER,
        .deadline_ms = FIBER_FOREVER,
        .farewell_ms = FIBER_FOREVER,
    };
    list_init(&websocket->link);
    fiber_lock_init(&websocket->sending);
    fiber_queue_init(&websocket->to_write);
    fiber_queue_init(&websocket->written);
    return websocket;
}

static void discard(struct websocket **websocket)
{
    if (!*websocket)
        return;
    list_remove(&(*websocket)->link);
    codec_free(&(*websocket)->codec);
    free(TAKE(*websocket));
}

static int start(struct websocket *websocket, struct err *err)
{
    if (!timekeeper.is_running && fiber_start(keep_time, NULL, NULL, err) < 0)
        return -1;
    timekeeper.is_running = true;
    if (fiber_start(run_writer, websocket, NULL, err) < 0)
        return -1;
    websocket->has_writer = true;
    list_append(&timekeeper.websockets, &websocket->link);

    struct channel *channel = channel_of(websocket);
    channel->read_deadline_ms = 0;
    channel->read_stall_ms = 0;
    channel->write_stall_ms = websocket->options.stall_ms;
    return 0;
}

int websocket_accept(const struct websocket_options *options, struct span key,
                     struct websocket **out_websocket, struct err *err)
{
    CLEANUP(discard) struct websocket *websocket = websocket_new(options);
    if (!websocket)
        return err_no_memory(err);
    if (codec_start_server(&websocket->codec, key, options->protocol, err) < 0 ||
        start(websocket, err) < 0)
        return -1;
    *out_websocket = TAKE(websocket);
    return 0;
}

/* The codec gets only what it has to check, in a form that has been parsed. */
static int check_response(struct websocket *websocket, struct err *err)
{
    static const char *const names[] = {"Upgrade", "Sec-WebSocket-Accept", "Sec-WebSocket-Protocol",
                                        "Sec-WebSocket-Extensions"};
    const struct http_head *head = &websocket->options.reader->head;
    if (head->status != STATUS_SWITCHING)
        return err_set(err, ERR_UNSUPPORTED, "It answered with status %u.", head->status);

    OWNED_BUF response = {0};
    struct span value;
    buf_append_string(&response, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n");
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        if (http_find_field(head, names[i], &value) > 0)
            http_put_field(&response, (struct http_field){span_of_string(names[i]), value});
    buf_append_string(&response, "\r\n");
    codec_feed(&websocket->codec, buf_span(&response));

    if (!websocket->codec.is_open || http_find_field(head, "Sec-WebSocket-Protocol", &value) != 1)
        return err_set(err, ERR_UNSUPPORTED, "It doesn't speak the websocket protocol \"%s\".",
                       websocket->options.protocol);
    return 0;
}

int websocket_connect(const struct websocket_options *options, const char *host, const char *path,
                      const char *fields, struct websocket **out_websocket, struct err *err)
{
    CLEANUP(discard) struct websocket *websocket = websocket_new(options);
    if (!websocket)
        return err_no_memory(err);
    struct buf *request = &websocket->codec.output;
    if (codec_start_client(&websocket->codec, host, path, options->protocol, err) < 0)
        return -1;

    buf_truncate(request, request->length - strlen("\r\n"));
    buf_printf(request, "%s\r\n", fields);
    if (channel_write_buf(options->reader->channel, request) < 0 ||
        http_read_head(options->reader) <= 0)
        return options->reader->fault
                   ? err_set(err, ERR_UNSUPPORTED, "It doesn't answer in HTTP.")
                   : err_set(err, ERR_UNAVAILABLE, "It hung up without an answer.");
    buf_free(request);

    if (check_response(websocket, err) < 0 || start(websocket, err) < 0)
        return -1;
    *out_websocket = TAKE(websocket);
    return 0;
}

/* Gives the codec what comes next. Returns false at the end of the input. */
static bool listen_once(struct websocket *websocket)
{
    struct codec *codec = &websocket->codec;
    if (codec->pieces.capacity > IDLE_BYTES_MAX)
        buf_free(&codec->pieces);
    buf_truncate(&codec->pieces, 0);

    struct span input;
    websocket->silent_ms = clock_monotonic_ms() + SILENCE_MS;
    int result = http_read_raw(websocket->options.reader, &input);
    websocket->silent_ms = FIBER_FOREVER;
    if (result < 0 || input.length == 0) {
        websocket->unread = span_of("", 0);
        codec->has_ended = codec->is_closing = true;
        review(websocket);
        return false;
    }

    codec_feed(codec, input);
    websocket->unread = buf_span(&codec->pieces);
    review(websocket);
    return true;
}

static void refuse_size(struct websocket *websocket)
{
    char reason[64];
    snprintf(reason, sizeof(reason), "The message is over the limit of %d MiB.",
             (int)(WEBSOCKET_MESSAGE_MAX / MIB));
    websocket_close(websocket, WEBSOCKET_TOO_BIG, reason);
}

bool websocket_receive(struct websocket *websocket, struct codec_piece *out_piece)
{
    while (!codec_next_piece(&websocket->unread, out_piece)) {
        if (websocket->message_bytes + codec_awaited_bytes(&websocket->codec) >
            WEBSOCKET_MESSAGE_MAX)
            refuse_size(websocket);
        if (websocket->is_closing || !listen_once(websocket))
            return false;
    }

    websocket->message_bytes += out_piece->bytes.length;
    if (websocket->message_bytes > WEBSOCKET_MESSAGE_MAX) {
        refuse_size(websocket);
        return false;
    }
    if (out_piece->is_last)
        websocket->message_bytes = 0;
    return true;
}

void websocket_set_deadline(struct websocket *websocket, int64_t deadline_ms)
{
    websocket->deadline_ms = deadline_ms;
}

bool websocket_send(struct websocket *websocket, enum codec_frame kind, struct span message)
{
    fiber_lock(&websocket->sending, FIBER_FOREVER);
    do {
        while (!websocket->is_closing && websocket->codec.output.length >= QUEUED_BYTES)
            fiber_wait(&websocket->written, FIBER_FOREVER);
        struct span frame = span_slice(message, 0, CODEC_FRAME_BYTES);
        message = span_slice(message, frame.length, SIZE_MAX);
        codec_put_frame(&websocket->codec, kind, frame, message.length == 0);
        review(websocket);
        kind = CODEC_CONTINUATION;
    } while (message.length > 0 && !websocket->is_closing);
    fiber_unlock(&websocket->sending);
    return !websocket->is_closing;
}

void websocket_close(struct websocket *websocket, enum websocket_code code, const char *reason)
{
    if (websocket->is_closing)
        return;
    websocket->closed_normally = code == WEBSOCKET_NORMAL;
    if (websocket->options.stall_ms > 0)
        websocket->farewell_ms = clock_monotonic_ms() + websocket->options.stall_ms;
    codec_put_close(&websocket->codec, code, reason);
    review(websocket);
}

void websocket_free(struct websocket **websocket)
{
    CLEANUP(discard) struct websocket *closing = TAKE(*websocket);
    if (!closing)
        return;

    /* Closing a socket that has input unread resets it, and the peer would lose our last bytes. */
    websocket_close(closing, WEBSOCKET_NORMAL, "");
    while (listen_once(closing))
        continue;
    while (closing->has_writer)
        fiber_wait(&closing->written, FIBER_FOREVER);
}
