#include "runtime/store/journal.h"

#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/base/fd.h"
#include "runtime/base/wire.h"

#define JOURNAL_MAX_BYTES MIB

bool journal_append(struct journal *journal, const struct journal_entry *entry)
{
    OWNED_BUF body = {0};
    wire_put_u64(&body, entry->number);
    wire_put_u8(&body, (uint8_t)entry->table);
    wire_put_u8(&body, entry->deletes);
    wire_put_bytes(&body, entry->key);
    wire_put_bytes(&body, entry->value);
    if (body.failed)
        return false;

    OWNED_BUF whole = {0};
    wire_put_bytes(&whole, buf_span(&body));
    wire_put_u64(&whole, XXH64(body.data, body.length, 0));
    if (whole.failed || (size_t)journal->end + whole.length > JOURNAL_MAX_BYTES ||
        pwrite(journal->fd, whole.data, whole.length, journal->end) != (ssize_t)whole.length)
        return false;
    journal->end += (off_t)whole.length;
    return true;
}

void journal_rewind(struct journal *journal)
{
    journal->end = 0;
}

int journal_read(const struct journal *journal, struct buf *out_content, struct err *err)
{
    if (fd_read_all(journal->fd, JOURNAL_MAX_BYTES, out_content) < 0)
        return err_from_errno(err, "read the state store's journal");
    return 0;
}

static bool take_entry(struct wire *journal, struct journal_entry *out_entry)
{
    struct span bytes = wire_get_bytes(journal);
    uint64_t hash = wire_get_u64(journal);
    if (!wire_ok(journal) || !bytes.data || hash != XXH64(bytes.data, bytes.length, 0))
        return false;

    struct wire body = wire_of(bytes);
    out_entry->number = wire_get_u64(&body);
    out_entry->table = wire_get_u8(&body);
    out_entry->deletes = wire_get_u8(&body);
    out_entry->key = wire_get_bytes(&body);
    out_entry->value = wire_get_bytes(&body);
    return wire_ok(&body) && out_entry->table < STORE_TABLE_COUNT;
}

bool journal_next(struct span *content, uint64_t last, struct journal_entry *out_entry)
{
    for (struct wire journal = wire_of(*content); take_entry(&journal, out_entry);) {
        if (out_entry->number == last + 1) {
            *content = journal.rest;
            return true;
        }
    }
    return false;
}

int journal_erase(struct journal *journal, struct err *err)
{
    if (ftruncate(journal->fd, 0) < 0 || fdatasync(journal->fd) < 0)
        return err_from_errno(err, "empty the state store's journal");
    return 0;
}
