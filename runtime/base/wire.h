/*
 * The one way that our processes write and read binary messages. Integers are big-endian. Bytes
 * are a u32 length and the data. A string is bytes that end in their only NUL.
 *
 * A read past the end, or of a malformed value, sets `failed` and returns zero or an empty value.
 * So a parser reads every field, then asks wire_ok() once. Results point into the message.
 */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

void wire_put_u8(struct buf *out, uint8_t value);
void wire_put_u32(struct buf *out, uint32_t value);
void wire_put_u64(struct buf *out, uint64_t value);
void wire_put_bytes(struct buf *out, struct span bytes);
/* NULL is written as "". */
void wire_put_string(struct buf *out, const char *string);
void wire_put_err(struct buf *out, const struct err *err);

struct wire {
    struct span rest;
    bool failed;
};

static inline struct wire wire_of(struct span message)
{
    return (struct wire){.rest = message};
}

/* Bytes left over are no fault: a later version may add fields at the end. */
static inline bool wire_ok(const struct wire *wire)
{
    return !wire->failed;
}

uint8_t wire_get_u8(struct wire *wire);
uint32_t wire_get_u32(struct wire *wire);
uint64_t wire_get_u64(struct wire *wire);
struct span wire_get_bytes(struct wire *wire);
const char *wire_get_string(struct wire *wire);
/* Exactly `length` bytes that have no length in front. The second copies them. */
struct span wire_take(struct wire *wire, size_t length);
void wire_get_raw(struct wire *wire, void *out, size_t length);
/* Always fills `out_err`, and returns -1. */
int wire_get_err(struct wire *wire, struct err *out_err);
/* The same from a peer that reads hostile input: the message is made printable. */
int wire_get_printable_err(struct wire *wire, struct err *out_err);
