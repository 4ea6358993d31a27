#include "mcp-server/rpc/hello.h"

#include "mcp-server/protocol.h"
#include "mcp-server/rpc/mcp_lines.h"
#include "runtime/base/clock.h"

#define HELLO_MAX_BYTES (4 * MIB)
#define HELLO_WAIT_MS 30000
/* The last output may be waiting for a pager, or for a slow line. */
#define FAREWELL_WAIT_MS ((int64_t)60 * 60 * 1000)

static void on_data(void *context, struct span data)
{
    struct hello_reader *reader = context;
    struct buf *early = reader->early;
    buf_append_span(early, data);
    const uint8_t *newline = memchr(data.data, '\n', data.length);
    size_t beyond_bytes = newline ? (size_t)(data.data + data.length - newline) : 0;
    reader->lacks_room = early->failed || !claim_try(&reader->claim, early->length - beyond_bytes);
    if (reader->lacks_room || early->length > HELLO_MAX_BYTES || newline) {
        stream_pause(reader->stream, true);
        fiber_wake_all(&reader->changed);
    }
}

static void on_drained(void *reader)
{
    fiber_wake_all(&((struct hello_reader *)reader)->changed);
}

static void on_end(void *reader, bool broken UNUSED)
{
    *((struct hello_reader *)reader)->has_ended = true;
    on_drained(reader);
}

static const struct stream_events events = {on_data, on_end, on_drained};

int hello_listen(struct hello_reader *reader, int fd, struct err *err)
{
    fiber_queue_init(&reader->changed);
    return stream_new(fd, &events, reader, &reader->stream, err);
}

int hello_read(struct hello_reader *reader, json_t **out_hello, struct err *err)
{
    struct buf *early = reader->early;
    int64_t deadline_ms = clock_monotonic_ms() + HELLO_WAIT_MS;
    const uint8_t *newline = NULL;
    while (!reader->lacks_room && !(newline = memchr(buf_string(early), '\n', early->length)))
        if (*reader->has_ended || early->length > HELLO_MAX_BYTES ||
            !fiber_wait(&reader->changed, deadline_ms))
            return err_set(err, ERR_INVALID_ARGUMENT, "The first line must say what to open.");
    if (!newline)
        return err_set(err, ERR_LIMIT, MCP_LINES_NO_ROOM);

    size_t length = (size_t)(newline - early->data);
    if (json_parse(span_of(early->data, length), out_hello, err) < 0)
        return err_wrap(err, "The first line is not valid JSON");
    buf_consume(early, length + 1);

    if (json_get_integer(*out_hello, "version") != HELLO_VERSION)
        return err_set(err, ERR_UNSUPPORTED,
                       "This daemon (Paddock %s) wants a first line with \"version\": %d. For MCP, "
                       "run `paddock mcp`.",
                       PADDOCK_VERSION, HELLO_VERSION);
    return 0;
}

void hello_send(struct stream *stream, json_t *object)
{
    OWNED_JSON *owned = object;
    OWNED_BUF line = {0};
    json_append(&line, owned);
    buf_append_byte(&line, '\n');
    stream_write(stream, buf_span(&line));
}

void hello_take_back(struct hello_reader *reader)
{
    stream_set_events(reader->stream, &events, reader);
    stream_pause(reader->stream, true);
}

void hello_part(struct hello_reader *reader)
{
    if (reader->stream) {
        hello_take_back(reader);
        int64_t deadline_ms = clock_monotonic_ms() + FAREWELL_WAIT_MS;
        while (stream_queued_bytes(reader->stream) > 0 && fiber_wait(&reader->changed, deadline_ms))
            continue;
    }
    stream_free(reader->stream);
    claim_set(&reader->claim, 0);
    buf_free(reader->early);
}
