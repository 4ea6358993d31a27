/* Parts between NULs, each of which is something that happens to an outbox. */
#include <sys/socket.h>
#include <unistd.h>

#include "mcp-server/protocol.h"
#include "mcp-server/rpc/outbox.h"
#include "runtime/base/fd.h"
#include "tests/fuzz/fuzz.h"

static size_t count_of(const struct list *messages, size_t *bytes)
{
    size_t count = 0;
    list_for_each(struct outbox_message, message, messages, link) {
        *bytes += sizeof(*message) + message->length;
        count++;
    }
    return count;
}

/* Whatever the messages hold, each arrives as one line. */
static void transmit(struct outbox *outbox)
{
    int ends[2];
    size_t bytes = 0;
    size_t count = count_of(&outbox->unsent, &bytes);
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    OWNED_FD ours = ends[0];
    OWNED_FD theirs = ends[1];
    do {
        char piece[4 * KIB];
        outbox_transmit(outbox, ours);
        for (ssize_t length; (length = read(theirs, piece, sizeof(piece))) > 0;)
            while (length-- > 0)
                count -= piece[length] == '\n';
    } while (!list_is_empty(&outbox->unsent));
    FUZZ_REQUIRE(count == 0);
}

static void reply_to_oldest(struct outbox *outbox, struct span reply)
{
    const struct outbox_message *oldest = list_first(&outbox->sent, struct outbox_message, link);
    if (!oldest)
        return;
    OWNED_BUF line = {0};
    struct span text;
    struct request_id ticket;
    struct request_id wanted = oldest->ticket;
    buf_append(&line, oldest->line, TICKET_DIGITS + 1);
    buf_append_span(&line, reply);
    FUZZ_REQUIRE(outbox_take_line(outbox, buf_span(&line), &text, &ticket) == OUTBOX_REPLY);
    FUZZ_REQUIRE(span_equal(text, reply) && request_id_equal(&ticket, &wanted));
    FUZZ_REQUIRE(outbox_take_line(outbox, buf_span(&line), &text, &ticket) == OUTBOX_NOTHING);
}

static void step(struct outbox *outbox, uint8_t what, struct span text)
{
    struct err err;
    struct request_id ticket;
    size_t before = outbox->held_bytes;
    switch (what % 6) {
    case 0:
        FUZZ_REQUIRE(outbox_add(outbox, text, NULL, &err) == 0);
        FUZZ_REQUIRE(outbox->held_bytes == before + outbox_size_of(text));
        break;
    case 1:
        FUZZ_REQUIRE(outbox_add_answer(outbox, text, &err) == 0);
        break;
    case 2:
        transmit(outbox);
        break;
    case 3:
        outbox_rewind(outbox);
        FUZZ_REQUIRE(list_is_empty(&outbox->sent));
        list_for_each(struct outbox_message, message, &outbox->unsent, link)
            FUZZ_REQUIRE(!message->is_answer &&
                         outbox_text_of(message).length == message->length - TICKET_DIGITS - 2);
        break;
    case 4:
        reply_to_oldest(outbox, text);
        break;
    default:
        outbox_take_line(outbox, text, &(struct span){0}, &ticket);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct outbox outbox;
    outbox_init(&outbox);
    for (struct span rest = span_of(data, size); rest.length > 0;) {
        struct span part = span_split(&rest, '\0');
        if (part.length > 0)
            step(&outbox, part.data[0], span_slice(part, 1, SIZE_MAX));
    }
    size_t bytes = 0;
    count_of(&outbox.sent, &bytes);
    count_of(&outbox.unsent, &bytes);
    FUZZ_REQUIRE(bytes == outbox.held_bytes);
    outbox_free(&outbox);
    FUZZ_REQUIRE(outbox.held_bytes == 0);
    return 0;
}
