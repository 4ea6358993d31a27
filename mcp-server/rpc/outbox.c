#include "mcp-server/rpc/outbox.h"

#include <errno.h>
#include <sys/socket.h>

#include "mcp-server/protocol.h"
#include "runtime/base/text.h"

#define ANSWER_MARK "!"

void outbox_init(struct outbox *outbox)
{
    *outbox = (struct outbox){0};
    list_init(&outbox->sent);
    list_init(&outbox->unsent);
}

void outbox_forget(struct outbox *outbox, struct outbox_message *message)
{
    outbox->held_bytes -= sizeof(*message) + message->length;
    list_remove(&message->link);
    free(message);
}

void outbox_free(struct outbox *outbox)
{
    list_for_each(struct outbox_message, message, &outbox->sent, link)
        outbox_forget(outbox, message);
    list_for_each(struct outbox_message, message, &outbox->unsent, link)
        outbox_forget(outbox, message);
}

size_t outbox_size_of(struct span text)
{
    return sizeof(struct outbox_message) + TICKET_DIGITS + text.length + 2;
}

/*
 * A newline would end the daemon's line, and what follows could pass for a ticket. JSON takes a
 * carriage return alike: as white space between values, and as an error inside a string.
 */
static void replace_newlines(char *text, size_t length)
{
    for (char *end = text + length; (text = memchr(text, '\n', (size_t)(end - text)));)
        *text = '\r';
}

static struct outbox_message *add_line(struct outbox *outbox, const char *mark, struct span text)
{
    size_t length = strlen(mark) + text.length + 2;
    struct outbox_message *message = malloc(sizeof(*message) + length);
    if (!message)
        return NULL;
    *message = (struct outbox_message){.length = length};

    char *at = stpcpy(message->line, mark);
    *at++ = ' ';
    if (text.length > 0)
        memcpy(at, text.data, text.length);
    replace_newlines(at, text.length);
    at[text.length] = '\n';

    list_append(&outbox->unsent, &message->link);
    outbox->held_bytes += sizeof(*message) + length;
    return message;
}

int outbox_add(struct outbox *outbox, struct span text, const struct request_id *ticket,
               struct err *err)
{
    char digits[TICKET_DIGITS + 1];
    struct request_id chosen = ticket ? *ticket : request_id_new();
    text_encode_hex(digits, span_of(&chosen, sizeof(chosen)));
    struct outbox_message *message = add_line(outbox, digits, text);
    if (!message)
        return err_no_memory(err);
    message->ticket = chosen;
    return 0;
}

int outbox_add_answer(struct outbox *outbox, struct span text, struct err *err)
{
    struct outbox_message *message = add_line(outbox, ANSWER_MARK, text);
    if (!message)
        return err_no_memory(err);
    message->is_answer = true;
    return 0;
}

struct span outbox_text_of(const struct outbox_message *message)
{
    struct span rest = span_of(message->line, message->length - 1);
    span_split(&rest, ' ');
    return rest;
}

static void move(struct list *to, struct outbox_message *message)
{
    list_remove(&message->link);
    list_append(to, &message->link);
}

void outbox_transmit(struct outbox *outbox, int fd)
{
    list_for_each(struct outbox_message, message, &outbox->unsent, link) {
        while (outbox->written < message->length) {
            ssize_t length = send(fd, message->line + outbox->written,
                                  message->length - outbox->written, MSG_DONTWAIT | MSG_NOSIGNAL);
            if (length < 0) {
                /* Replies may still wait to be read. The reader meets the end after them. */
                if (errno != EAGAIN)
                    shutdown(fd, SHUT_RDWR);
                return;
            }
            outbox->written += (size_t)length;
        }
        outbox->written = 0;
        if (message->is_answer)
            outbox_forget(outbox, message);
        else
            move(&outbox->sent, message);
    }
}

void outbox_rewind(struct outbox *outbox)
{
    outbox->written = 0;
    list_for_each(struct outbox_message, message, &outbox->unsent, link)
        if (message->is_answer)
            outbox_forget(outbox, message);

    /* The oldest unsent message counts too, or one that is never read whole would never end. */
    struct outbox_message *next = list_first(&outbox->unsent, struct outbox_message, link);
    if (next)
        next->losses++;
    list_for_each(struct outbox_message, message, &outbox->sent, link)
        message->losses++;

    list_for_each(struct outbox_message, message, &outbox->unsent, link)
        move(&outbox->sent, message);
    list_for_each(struct outbox_message, message, &outbox->sent, link)
        move(&outbox->unsent, message);
}

enum outbox_news outbox_take_line(struct outbox *outbox, struct span line, struct span *out_text,
                                  struct request_id *out_ticket)
{
    *out_text = line;
    if (span_starts_with(line, "{") || span_starts_with(line, "["))
        return OUTBOX_NOTICE;

    struct span mark = span_split(out_text, ' ');
    if (span_starts_with(line, "= "))
        return OUTBOX_STATE;
    if (span_starts_with(line, "? {"))
        return OUTBOX_ASK;
    list_for_each(struct outbox_message, message, &outbox->sent, link) {
        if (span_equal(mark, span_of(message->line, TICKET_DIGITS))) {
            *out_ticket = message->ticket;
            outbox_forget(outbox, message);
            return OUTBOX_REPLY;
        }
    }
    return OUTBOX_NOTHING;
}
