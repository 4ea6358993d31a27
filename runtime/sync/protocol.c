#include "runtime/sync/protocol.h"

#include <endian.h>

size_t sync_message_begin(struct buf *out, enum sync_message type)
{
    size_t start = out->length;
    wire_put_u32(out, 0);
    wire_put_u8(out, (uint8_t)type);
    return start;
}

void sync_message_end(struct buf *out, size_t start)
{
    uint32_t length = htobe32((uint32_t)(out->length - start - sizeof(length)));
    if (!out->failed)
        memcpy(out->data + start, &length, sizeof(length));
}

const char *sync_path_get(struct wire *wire)
{
    const char *path = wire_get_string(wire);
    wire->failed |= !sync_path_is_plain(path);
    return path;
}

static bool has_content(uint8_t kind)
{
    return sync_kind_is_file(kind) || kind == SYNC_LINK;
}

void sync_version_put(struct buf *out, const struct sync_version *version)
{
    wire_put_u8(out, version->kind);
    if (has_content(version->kind)) {
        wire_put_u64(out, version->size);
        buf_append(out, &version->hash, sizeof(version->hash));
    }
}

struct sync_version sync_version_get(struct wire *wire)
{
    struct sync_version version = {.kind = wire_get_u8(wire)};
    if (has_content(version.kind)) {
        version.size = wire_get_u64(wire);
        wire_get_raw(wire, &version.hash, sizeof(version.hash));
    }
    wire->failed |= version.kind >= SYNC_KIND_COUNT || version.size > INT64_MAX ||
                    (version.kind == SYNC_LINK && version.size >= SYNC_PATH_MAX);
    return version;
}

void sync_entry_put(struct buf *out, const struct sync_entry *entry)
{
    wire_put_string(out, entry->path);
    wire_put_u8(out, entry->flags);
    sync_version_put(out, &entry->base);
    wire_put_u64(out, entry->stamp);
    wire_put_u8(out, entry->has_conflict);
    if (entry->has_conflict)
        sync_version_put(out, &entry->theirs);
}

struct sync_entry sync_entry_get(struct wire *wire)
{
    struct sync_entry entry = {.path = sync_path_get(wire)};
    entry.flags = wire_get_u8(wire);
    entry.base = sync_version_get(wire);
    entry.stamp = wire_get_u64(wire);
    entry.has_conflict = wire_get_u8(wire);
    if (entry.has_conflict)
        entry.theirs = sync_version_get(wire);
    return entry;
}

void sync_change_put(struct buf *out, const struct sync_change *change)
{
    wire_put_string(out, change->path);
    sync_version_put(out, &change->version);
}

static struct sync_change sync_change_get(struct wire *wire)
{
    struct sync_change change = {.path = sync_path_get(wire)};
    change.version = sync_version_get(wire);
    return change;
}

void sync_put_put(struct buf *out, const struct sync_put *put)
{
    wire_put_string(out, put->path);
    wire_put_u8(out, put->effects);
    wire_put_u8(out, put->flags);
    wire_put_u8(out, put->kind);
    wire_put_u8(out, put->has_expected);
    sync_version_put(out, &put->expected);
    wire_put_u64(out, put->stamp);
    wire_put_u64(out, (uint64_t)put->mtime_ns);
    wire_put_u8(out, put->has_more);
}

struct sync_put sync_put_get(struct wire *wire)
{
    struct sync_put put = {.path = sync_path_get(wire)};
    put.effects = wire_get_u8(wire);
    put.flags = wire_get_u8(wire);
    put.kind = wire_get_u8(wire);
    put.has_expected = wire_get_u8(wire);
    put.expected = sync_version_get(wire);
    put.stamp = wire_get_u64(wire);
    put.mtime_ns = (int64_t)wire_get_u64(wire);
    put.has_more = wire_get_u8(wire);
    put.content = wire->rest;
    wire->failed |= put.kind >= SYNC_OTHER || put.mtime_ns < 0 ||
                    (put.has_more && !sync_kind_is_file(put.kind)) ||
                    (put.kind == SYNC_LINK && put.content.length >= SYNC_PATH_MAX);
    return put;
}

int sync_entries_parse(struct span rows, struct buf *out_entries)
{
    struct wire wire = wire_of(rows);
    const char *previous = "";
    for (size_t count = 0; wire.rest.length > 0; count++) {
        struct sync_entry entry = sync_entry_get(&wire);
        if (!wire_ok(&wire) || count == SYNC_ENTRIES_MAX || strcmp(previous, entry.path) >= 0)
            return -1;
        buf_append(out_entries, &entry, sizeof(entry));
        previous = entry.path;
    }
    return 0;
}

int sync_changes_parse(struct span rows, bool is_ordered, struct buf *out_changes)
{
    struct wire wire = wire_of(rows);
    const char *previous = "";
    for (size_t count = 0; wire.rest.length > 0; count++) {
        struct sync_change change = sync_change_get(&wire);
        if (!wire_ok(&wire) || count == SYNC_ENTRIES_MAX ||
            (is_ordered && strcmp(previous, change.path) >= 0))
            return -1;
        buf_append(out_changes, &change, sizeof(change));
        previous = change.path;
    }
    return 0;
}
