#include <inttypes.h>
#include <stdio.h>

#include "runtime/init/files/tar_header.h"

/* "LENGTH key=value\n", where the length counts its own digits too. */
static void put_record(struct buf *records, const char *key, const char *value)
{
    size_t rest = strlen(key) + strlen(value) + strlen(" =\n");
    size_t length = rest;
    for (int round = 0; round < 2; round++)
        length = rest + (size_t)snprintf(NULL, 0, "%zu", length);
    buf_printf(records, "%zu %s=%s\n", length, key, value);
}

/* These two fill a field. What doesn't fit there goes into a record. */

static void put_text(char *field, size_t size, const char *text, struct buf *records,
                     const char *key)
{
    size_t length = strlen(text);
    memcpy(field, text, MIN(length, size));
    if (length > size)
        put_record(records, key, text);
}

static void put_number(char *field, size_t size, int64_t value, struct buf *records,
                       const char *key)
{
    bool fits = value >= 0 && value >> (3 * (size - 1)) == 0;
    snprintf(field, size, "%0*" PRIo64, (int)size - 1, fits ? (uint64_t)value : 0);
    if (fits)
        return;
    char decimal[24];
    snprintf(decimal, sizeof(decimal), "%" PRId64, value);
    put_record(records, key, decimal);
}

static struct tar_header make_header(const struct tar_entry *entry, char type, struct buf *records)
{
    struct tar_header header = {.type = type, .magic = TAR_MAGIC, .version = {'0', '0'}};
    put_text(header.name, sizeof(header.name), entry->path, records, "path");
    put_text(header.link, sizeof(header.link), entry->link, records, "linkpath");
    put_number(header.uid, sizeof(header.uid), entry->uid, records, "uid");
    put_number(header.gid, sizeof(header.gid), entry->gid, records, "gid");
    put_number(header.size, sizeof(header.size), (int64_t)entry->size, records, "size");
    put_number(header.modified, sizeof(header.modified), entry->modified, records, "mtime");
    snprintf(header.mode, sizeof(header.mode), "%07o", entry->mode & 07777);
    snprintf(header.checksum, sizeof(header.checksum), "%07" PRIo64, tar_checksum(&header));
    return header;
}

void tar_put_header(struct buf *out, const struct tar_entry *entry)
{
    static const uint8_t zeros[TAR_BLOCK_BYTES];
    OWNED_BUF records = {0};
    struct tar_header header = make_header(entry, (char)entry->type, &records);
    if (records.length > 0) {
        const struct tar_entry extension = {
            .path = "PaxHeader", .link = "", .mode = 0644, .size = records.length};
        struct tar_header before = make_header(&extension, TAR_TYPE_PAX, &records);
        buf_append(out, &before, sizeof(before));
        buf_append_span(out, buf_span(&records));
        buf_append(out, zeros, tar_padding(records.length));
    }
    buf_append(out, &header, sizeof(header));
    out->failed |= records.failed;
}
