/*
 * All look-ups leave the host by one socket, so each goes out under an id of ours.
 *
 * A program may use an address long after it has asked, and so in a copy of this VM, whose gateway
 * has never given it out. A stand-in follows from its name, so asking again brings it back.
 */
#include <netinet/in.h>
#include <sys/socket.h>

#include "runtime/pid1/events.h"
#include "runtime/vm/guest/guest.h"

#define MESSAGE_MAX 4096
#define HEADER_BYTES 12
#define ANSWER_COUNT_AT 6
#define ASKED_MAX 256
#define NAMES_MAX 1024

struct asked {
    bool is_open;
    uint16_t id;
    uint16_t senders_id;
    struct sockaddr_in sender;
    uint32_t doubted_v4; /* if it is our own */
};

struct name {
    uint32_t v4;
    bool is_doubted;
    struct buf query;
};

static struct {
    struct watch socket;
    uint16_t last_id;
    struct asked asked[ASKED_MAX];
    struct name names[NAMES_MAX];
    size_t names_seen; /* the oldest makes way */
} resolver;

static void ask(uint8_t *message, size_t length, struct asked asked)
{
    asked.is_open = true;
    asked.id = ++resolver.last_id;
    memcpy(&asked.senders_id, message, sizeof(asked.id));
    memcpy(message, &asked.id, sizeof(asked.id));
    resolver.asked[asked.id % ASKED_MAX] = asked;
    link_send(LINK_DNS, 0, span_of(message, length));
}

static void on_socket_ready(struct watch *watch)
{
    uint8_t message[MESSAGE_MAX];
    struct asked asked = {0};
    ssize_t length = recvfrom(watch->fd, message, sizeof(message), 0,
                              (struct sockaddr *)&asked.sender, &(socklen_t){sizeof(asked.sender)});
    if (length >= HEADER_BYTES)
        ask(message, (size_t)length, asked);
}

static struct name *find_name(uint32_t v4)
{
    for (size_t i = 0; i < MIN(resolver.names_seen, NAMES_MAX); i++)
        if (resolver.names[i].v4 == v4)
            return &resolver.names[i];
    return NULL;
}

/* An answer of the gateway's repeats the question, and ends in its one address, if it has any. */
static void learn(struct span answer)
{
    struct wire last = wire_of(span_slice(answer, answer.length - sizeof(uint32_t), SIZE_MAX));
    uint32_t v4 = wire_get_u32(&last);
    if (answer.data[ANSWER_COUNT_AT + 1] != 1 || v4 < PLAN_STAND_IN_FIRST ||
        v4 > PLAN_STAND_IN_LAST)
        return;

    static const uint8_t header[HEADER_BYTES] = {[2] = 1, [5] = 1}; /* recursive, one question */
    static const uint8_t end[] = {0, 0, 1, 0, 1};                   /* of the name; A; IN */
    const char *labels = (const char *)answer.data + HEADER_BYTES;
    struct name *name = find_name(v4) ?: &resolver.names[resolver.names_seen++ % NAMES_MAX];
    buf_free(&name->query);
    *name = (struct name){.v4 = v4};
    buf_append(&name->query, header, sizeof(header));
    buf_append(&name->query, labels, strnlen(labels, answer.length - HEADER_BYTES));
    buf_append(&name->query, end, sizeof(end));
}

void resolver_on_answer(struct span message)
{
    uint8_t answer[MESSAGE_MAX];
    uint16_t id;
    if (message.length < HEADER_BYTES || message.length > sizeof(answer))
        return;
    memcpy(&id, message.data, sizeof(id));
    struct asked *asked = &resolver.asked[id % ASKED_MAX];
    if (!asked->is_open || asked->id != id)
        return;
    asked->is_open = false;
    learn(message);

    /* Also if the name is refused now: then so is the connection. */
    struct name *doubted = asked->doubted_v4 ? find_name(asked->doubted_v4) : NULL;
    if (doubted)
        doubted->is_doubted = false;
    outbound_release();
    if (asked->doubted_v4)
        return;

    memcpy(answer, message.data, message.length);
    memcpy(answer, &asked->senders_id, sizeof(id));
    sendto(resolver.socket.fd, answer, message.length, 0, (struct sockaddr *)&asked->sender,
           sizeof(asked->sender));
}

void resolver_doubt_all(void)
{
    for (size_t i = 0; i < MIN(resolver.names_seen, NAMES_MAX); i++)
        resolver.names[i].is_doubted = true;
}

bool resolver_doubts(uint32_t v4, bool asks)
{
    struct name *name = find_name(v4);
    if (!name || !name->is_doubted || name->query.failed)
        return false;
    if (asks)
        ask(name->query.data, name->query.length, (struct asked){.doubted_v4 = v4});
    return true;
}

int resolver_start(int fd, struct err *err)
{
    resolver.socket = watch_of(fd, on_socket_ready);
    return watch_set(&resolver.socket, EPOLLIN) < 0 ? err_from_errno(err, "await look-ups") : 0;
}
