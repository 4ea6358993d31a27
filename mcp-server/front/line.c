#include "mcp-server/front/line.h"

#include <errno.h>
#include <sys/socket.h>

#include "mcp-server/link/link.h"
#include "mcp-server/rpc/refusal.h"
#include "runtime/base/clock.h"

#define DIAL_MS 5000
#define TEXT_MAX_BYTES (256 * MIB)
#define READ_BYTES (16 * KIB)
#define KEPT_MAX_BYTES (64 * KIB)

void line_close(struct line **line)
{
    OWNED struct line *closed = TAKE(*line);
    if (!closed)
        return;
    list_remove(&closed->link);
    channel_free(&closed->channel);
    socket_close(&closed->channel.socket);
    buf_free(&closed->received);
    runner_release(&closed->runner);
}

int line_say_hello(struct line *line, const json_t *hello, json_t **out_answer, struct err *err)
{
    OWNED_BUF text = {0};
    json_append(&text, hello);
    buf_append_byte(&text, '\n');
    if (!hello || text.failed)
        return err_no_memory(err);
    if (line_write(line, buf_span(&text)) < 0 ||
        (out_answer && line_read_json(line, out_answer) < 0))
        return runner_explain_absence(line->runner, err);
    return 0;
}

static int introduce(struct line *line, json_t *credential, struct err *err)
{
    OWNED_JSON *opening = json_pack("{s:O*}", "credential", credential);
    OWNED_JSON *greeting = NULL;
    if (line_say_hello(line, opening, credential ? &greeting : NULL, err) < 0)
        return -1;
    return !credential || json_get_bool(greeting, "ok") ? 0 : local_error_read(greeting, err);
}

int line_open(struct runner *runner, json_t *credential, struct line **out_line, struct err *err)
{
    if (!runner->member.has_address)
        return err_set(err, ERR_UNAVAILABLE, "It has no address.");
    OWNED_LINE *line = calloc(1, sizeof(*line));
    if (!line)
        return err_no_memory(err);
    line->runner = runner_hold(runner);
    line->credential = credential;
    list_init(&line->link);
    fiber_lock_init(&line->writing);

    /* Either may be replaced while we dial. */
    OWNED_JSON *held = json_incref(credential);
    struct member member = runner->member;
    if (link_dial(&member.address, member.port, clock_monotonic_ms() + DIAL_MS, &line->channel,
                  err) < 0)
        return credential ? runner_explain_absence(runner, err) : -1;
    /* If it went down meanwhile, nothing would end this one. */
    if (!runner->is_member || (credential && !runner->is_up))
        return runner_explain_absence(runner, err);
    list_append(&runner->lines, &line->link);
    if (introduce(line, held, err) < 0)
        return -1;
    *out_line = TAKE(line);
    return 0;
}

void line_abort(struct line *line)
{
    socket_abort(line->channel.socket);
}

void line_abort_all(struct runner *runner)
{
    list_for_each(struct line, line, &runner->lines, link)
        line_abort(line);
}

bool line_is_quiet(const struct line *line)
{
    char byte;
    return !socket_is_aborted(line->channel.socket) && line->received.length == line->taken_bytes &&
           recv(socket_fd(line->channel.socket), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 &&
           errno == EAGAIN;
}

int line_write(struct line *line, struct span data)
{
    fiber_lock(&line->writing, FIBER_FOREVER);
    int result = channel_write(&line->channel, data);
    fiber_unlock(&line->writing);
    return result;
}

void line_rest(struct line *line)
{
    buf_consume(&line->received, line->taken_bytes);
    line->taken_bytes = 0;
    if (line->received.length == 0 && line->received.capacity > KEPT_MAX_BYTES)
        buf_free(&line->received);
}

static int receive(struct line *line)
{
    struct buf *received = &line->received;
    line_rest(line);

    /* Not straight into `received`, which would then be this large for every idle line. */
    uint8_t data[READ_BYTES];
    ssize_t length = channel_read(&line->channel, data, sizeof(data));
    if (length <= 0 || received->length > TEXT_MAX_BYTES)
        return -1;
    buf_append(received, data, (size_t)length);
    return received->failed ? -1 : 0;
}

int line_read(struct line *line, struct span *out_text)
{
    for (;;) {
        struct span unread = span_slice(buf_span(&line->received), line->taken_bytes, SIZE_MAX);
        struct span fresh = span_slice(unread, line->scanned_bytes, SIZE_MAX);
        const uint8_t *end = memchr(fresh.data, '\n', fresh.length);
        if (end) {
            *out_text = span_of(unread.data, (size_t)(end - unread.data));
            line->taken_bytes += out_text->length + 1;
            line->scanned_bytes = 0;
            return 0;
        }
        line->scanned_bytes = unread.length;
        if (receive(line) < 0)
            return -1;
    }
}

int line_read_json(struct line *line, json_t **out_value)
{
    struct span text;
    struct err ignored;
    return line_read(line, &text) < 0 ? -1 : json_parse(text, out_value, &ignored);
}

ssize_t line_read_bytes(struct line *line, void *out, size_t size)
{
    struct span unread = span_slice(buf_span(&line->received), line->taken_bytes, size);
    if (unread.length == 0)
        return channel_read(&line->channel, out, size);
    memcpy(out, unread.data, unread.length);
    line->taken_bytes += unread.length;
    return (ssize_t)unread.length;
}
