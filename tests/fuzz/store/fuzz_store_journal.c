/*
 * Whatever a crash leaves of a journal, it gives only entries that were written, in their order and
 * without a gap. An entry whose hash is right may still hold anything.
 */
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/fd.h"
#include "runtime/store/journal.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/support/scratch.h"
#include "tests/fuzz/support/shapes.h"
#include "tests/fuzz/support/splice.h"

#define ENTRIES_MAX 8

static bool is_within(struct span part, struct span whole)
{
    return part.length == 0 ||
           (part.data >= whole.data && part.data + part.length <= whole.data + whole.length);
}

static void read_any(struct span whole)
{
    struct span content = whole;
    struct journal_entry entry;
    for (uint64_t last = 0; journal_next(&content, last, &entry); last++) {
        FUZZ_REQUIRE(entry.number == last + 1 && entry.table < STORE_TABLE_COUNT);
        FUZZ_REQUIRE(is_within(entry.key, whole) && is_within(entry.value, whole));
    }
}

static void read_hashed(struct wire input)
{
    OWNED_BUF content = {0};
    while (input.rest.length > 0) {
        struct span body = shape_bytes(&input);
        wire_put_bytes(&content, body);
        wire_put_u64(&content, XXH64(body.data ?: (const uint8_t *)"", body.length, 0));
    }
    read_any(buf_span(&content));
}

/* Returns how many follow `last`. */
static size_t read_back(struct span content, uint64_t last, const struct journal_entry *written,
                        size_t count)
{
    size_t found = 0;
    for (struct journal_entry entry; journal_next(&content, last + found, &entry); found++) {
        FUZZ_REQUIRE(last + found < count);
        const struct journal_entry *wanted = &written[last + found];
        FUZZ_REQUIRE(entry.table == wanted->table && entry.deletes == wanted->deletes);
        FUZZ_REQUIRE(span_equal(entry.key, wanted->key) && span_equal(entry.value, wanted->value));
    }
    return found;
}

/* LMDB has the first entries, and the rest are written over those. */
static void write_and_damage(struct wire input)
{
    OWNED_FD fd = scratch_fd_of(span_of_string(""));
    struct journal journal = {.fd = fd};
    struct journal_entry written[ENTRIES_MAX];
    size_t count = 1 + wire_get_u8(&input) % ENTRIES_MAX;
    size_t committed = wire_get_u8(&input) % count;
    for (size_t i = 0; i < count; i++) {
        uint8_t choice = wire_get_u8(&input);
        written[i] =
            (struct journal_entry){i + 1, choice % STORE_TABLE_COUNT, .deletes = choice >> 7};
        written[i].key = shape_bytes(&input);
        written[i].value = shape_bytes(&input);
        if (i == committed)
            journal_rewind(&journal);
        FUZZ_REQUIRE(journal_append(&journal, &written[i]));
    }

    struct err err;
    OWNED_BUF content = {0};
    FUZZ_REQUIRE(journal_read(&journal, &content, &err) == 0);
    struct span recent = span_slice(buf_span(&content), 0, (size_t)journal.end);
    FUZZ_REQUIRE(read_back(recent, committed, written, count) == count - committed);
    read_any(buf_span(&content));

    /* Too few bytes to spell an entry, which the fuzzer would learn to do from the comparisons. */
    OWNED_BUF damaged = {0};
    splice_into(&damaged, recent, span_slice(input.rest, 0, 3 + sizeof(uint32_t)));
    read_back(buf_span(&damaged), committed, written, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = span_of(data, size);
    read_any(input);
    read_hashed(wire_of(input));
    write_and_damage(wire_of(input));
    return 0;
}
