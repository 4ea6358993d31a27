#include "runtime/gateway/dns_message.h"

#include "runtime/base/wire.h"

#define HEADER_BYTES 12
#define LABEL_MAX_BYTES 63
#define CLASS_INTERNET 1
#define POINTER_TO_QUESTION (0xC000 | HEADER_BYTES)
#define TTL_SECONDS 60

#define FLAG_ANSWER 0x8000
#define FLAG_OPCODE 0x7800
#define FLAG_AUTHORITATIVE 0x0400
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080

static uint16_t get_u16(struct wire *wire)
{
    uint8_t high = wire_get_u8(wire);
    return (uint16_t)(high << 8 | wire_get_u8(wire));
}

static enum dns_code get_name(struct wire *wire, struct host_name *out_name)
{
    char text[HOST_NAME_BYTES + 1];
    size_t length = 0;
    bool has_inner_dot = false;
    for (size_t label; (label = wire_get_u8(wire)) != 0;) {
        /* This also refuses compression: in front of the only question is nothing to point to. */
        if (label > LABEL_MAX_BYTES || length + label + 1 > sizeof(text))
            return DNS_FORMAT_ERROR;
        wire_get_raw(wire, text + length, label);
        if (!wire_ok(wire))
            return DNS_FORMAT_ERROR;
        has_inner_dot |= memchr(text + length, '.', label) != NULL;
        length += label;
        text[length++] = '.';
    }

    struct err err;
    if (length == 0 || has_inner_dot || host_name_parse(span_of(text, length), out_name, &err) < 0)
        return DNS_NO_SUCH_NAME;
    return DNS_OK;
}

/* What follows the question, such as EDNS options, changes nothing for us. */
static enum dns_code get_question(struct wire *wire, struct dns_query *query)
{
    struct span start = wire->rest;
    enum dns_code code = get_name(wire, &query->name);
    query->type = get_u16(wire);
    uint16_t class = get_u16(wire);
    if (code == DNS_FORMAT_ERROR || !wire_ok(wire))
        return DNS_FORMAT_ERROR;

    query->question = span_slice(start, 0, start.length - wire->rest.length);
    return class == CLASS_INTERNET ? code : DNS_NOT_IMPLEMENTED;
}

int dns_query_parse(struct span message, struct dns_query *out_query)
{
    struct wire header = wire_of(message);
    struct dns_query query = {.id = get_u16(&header), .question = span_of_string("")};
    query.flags = get_u16(&header);
    uint16_t question_count = get_u16(&header);
    if (message.length < HEADER_BYTES || (query.flags & FLAG_ANSWER))
        return -1;

    struct wire body = wire_of(span_slice(message, HEADER_BYTES, SIZE_MAX));
    if (query.flags & FLAG_OPCODE)
        query.code = DNS_NOT_IMPLEMENTED;
    else if (question_count != 1)
        query.code = DNS_FORMAT_ERROR;
    else
        query.code = get_question(&body, &query);
    *out_query = query;
    return 0;
}

static void put(struct dns_answer *answer, struct span bytes)
{
    memcpy(answer->data + answer->length, bytes.data, bytes.length);
    answer->length += bytes.length;
}

static void put_u16(struct dns_answer *answer, size_t value)
{
    put(answer, span_of((uint8_t[]){(uint8_t)(value >> 8), (uint8_t)value}, 2));
}

void dns_answer_write(const struct dns_query *query, enum dns_code code, struct span address,
                      struct dns_answer *out_answer)
{
    out_answer->length = 0;
    put_u16(out_answer, query->id);
    put_u16(out_answer, (query->flags & (FLAG_OPCODE | FLAG_RECURSION_DESIRED)) | FLAG_ANSWER |
                            FLAG_AUTHORITATIVE | FLAG_RECURSION_AVAILABLE | code);
    put_u16(out_answer, query->question.length > 0);
    put_u16(out_answer, address.length > 0);
    put_u16(out_answer, 0); /* authorities */
    put_u16(out_answer, 0); /* additional records */
    put(out_answer, query->question);
    if (address.length == 0)
        return;

    put_u16(out_answer, POINTER_TO_QUESTION);
    put_u16(out_answer, query->type);
    put_u16(out_answer, CLASS_INTERNET);
    put_u16(out_answer, 0); /* the TTL's upper half */
    put_u16(out_answer, TTL_SECONDS);
    put_u16(out_answer, address.length);
    put(out_answer, address);
}
