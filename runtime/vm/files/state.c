/*
 * The saved state. Users keep it, so a change to it needs a new version, and the old ones must
 * still load. In the terms of base/wire.h:
 *
 *   header   u32 MAGIC, u32 version, u64 length of the data
 *   data     the extents of all contents, end to end, in the table's order
 *   table    u32 features, nodes up to an id of 0, names up to a folder of 0
 *
 *   node     u64 id, u64 lookups, u64 opens, u64 stamp, u32 mode, u32 uid, u32 gid, u8 flags,
 *            with SAVED_BIRTH (from version 2) a u64 birth, and with SAVED_CONTENT a content
 *   content  u64 size, atime and mtime (u64, u32 each), extents (u64 length, u64 offset) up to a
 *            length of 0
 *   name     u64 folder, u64 node, string
 *
 * The root and the covered folders are always there, and aren't listed.
 */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/vm/files/copies.h"
#include "runtime/vm/files/nameless.h"
#include "runtime/vm/files/request.h"

#define MAGIC 0x50444653 /* "PDFS" */
#define VERSION 2
#define HEADER_BYTES 16
#define TABLE_MAX (1024 * MIB)
/* A memory image is outside the sandbox's disk quota. */
#define DATA_MAX_MIB 2048

enum {
    SAVED_REMOVED = 1 << 0,
    SAVED_LINKABLE = 1 << 1,
    SAVED_WRITABLE = 1 << 2,
    SAVED_CONTENT = 1 << 3,
    SAVED_BIRTH = 1 << 4,
};

/* The part of the file where contents go, or come from. */
struct data {
    int fd;
    uint64_t next;
    uint64_t end;
};

static void put_time(struct buf *table, struct statx_timestamp time)
{
    wire_put_u64(table, (uint64_t)time.tv_sec);
    wire_put_u32(table, time.tv_nsec);
}

static int save_content(int fd, const struct statx *status, struct buf *table, struct data *data)
{
    wire_put_u64(table, status->stx_size);
    put_time(table, status->stx_atime);
    put_time(table, status->stx_mtime);

    struct extent extent = {0};
    int result;
    while ((result = extent_next(fd, status->stx_size, &extent)) > 0) {
        if (extent.length > data->end - data->next)
            return -E2BIG;
        if ((result = extent_copy(fd, extent, data->fd, data->next)) < 0)
            break;
        data->next += extent.length;
        wire_put_u64(table, extent.length);
        wire_put_u64(table, extent.offset);
    }
    wire_put_u64(table, 0);
    return result;
}

static int save_node(struct nodes *nodes, struct node *node, struct buf *table, struct data *data)
{
    /* This drops the names of an open file that others have removed or replaced. */
    OWNED_PLACE(place);
    bool is_open = node->opens > 0 && node->fd >= 0;
    bool has_content = is_open && place_of(nodes, node, &place) == -ESTALE;
    int result = is_open ? node_status(nodes, node, &place.status) : 0;
    if (result < 0)
        return result;
    /* Volumes aren't copied, and others may give the name to another file before the load. A
     * file that is a mount, as /etc/hosts is, can't lose its name, but each sandbox has its own. */
    bool is_shared = is_open && !has_content && !node->is_private &&
                     !(place.status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    uint64_t birth = is_shared ? status_birth(&place.status) : node->birth;

    wire_put_u64(table, node->id);
    wire_put_u64(table, node->lookups);
    wire_put_u64(table, node->opens);
    wire_put_u64(table, node->stamp);
    wire_put_u32(table, node->mode);
    wire_put_u32(table, node->uid);
    wire_put_u32(table, node->gid);
    wire_put_u8(table, (node->removed ? SAVED_REMOVED : 0) | (node->linkable ? SAVED_LINKABLE : 0) |
                           (node->fd >= 0 && node->writable ? SAVED_WRITABLE : 0) |
                           (has_content ? SAVED_CONTENT : 0) | (birth ? SAVED_BIRTH : 0));
    if (birth)
        wire_put_u64(table, birth);
    return has_content ? save_content(node->fd, &place.status, table, data) : 0;
}

static int save_table(struct file_server *server, struct buf *table, struct data *data)
{
    struct nodes *nodes = &server->nodes;
    wire_put_u32(table, server->features);
    list_for_each(struct node, node, &nodes->all, in_all) {
        int result = node->id < NODE_ID_FIRST ? 0 : save_node(nodes, node, table, data);
        if (result < 0)
            return result;
    }
    wire_put_u64(table, 0);

    list_for_each(struct node, node, &nodes->all, in_all) {
        if (node->covered)
            continue;
        list_for_each(struct name, name, &node->names, in_node) {
            wire_put_u64(table, name->folder->id);
            wire_put_u64(table, node->id);
            wire_put_string(table, name->text);
        }
    }
    wire_put_u64(table, 0);
    return table->length > TABLE_MAX ? -EFBIG : 0;
}

static int write_at(int fd, const struct buf *bytes, uint64_t offset)
{
    if (bytes->failed)
        return -ENOMEM;
    for (size_t done = 0; done < bytes->length;) {
        ssize_t length =
            pwrite(fd, bytes->data + done, bytes->length - done, (off_t)(offset + done));
        if (length < 0)
            return -errno;
        done += (size_t)length;
    }
    return 0;
}

int file_server_save(struct file_server *server, int fd, uint64_t offset, uint64_t *out_length,
                     struct err *err)
{
    struct data data = {fd, offset + HEADER_BYTES, offset + HEADER_BYTES + DATA_MAX_MIB * MIB};
    OWNED_BUF table = {0};
    int result = save_table(server, &table, &data);
    if (result == -E2BIG)
        return err_set(err, ERR_LIMIT,
                       "The VM's processes keep more than %d MB of deleted files open, which would "
                       "have to be saved with its memory. End those processes first.",
                       DATA_MAX_MIB);

    OWNED_BUF header = {0};
    wire_put_u32(&header, MAGIC);
    wire_put_u32(&header, VERSION);
    wire_put_u64(&header, data.next - offset - HEADER_BYTES);
    if (result < 0 || (result = write_at(fd, &table, data.next)) < 0 ||
        (result = write_at(fd, &header, offset)) < 0) {
        errno = -result;
        return err_from_errno(err, "save the state of the VM's open files");
    }
    *out_length = data.next + table.length - offset;
    return 0;
}

/* Loading. -EBADMSG is a damaged state. */

static struct statx_timestamp get_time(struct wire *table)
{
    struct statx_timestamp time = {.tv_sec = (int64_t)wire_get_u64(table)};
    time.tv_nsec = wire_get_u32(table);
    table->failed |= time.tv_nsec >= 1000000000;
    return time;
}

static int load_content(struct nodes *nodes, struct node *node, struct wire *table,
                        struct data *data)
{
    struct statx status = {
        .stx_mode = (uint16_t)node->mode, .stx_uid = node->uid, .stx_gid = node->gid};
    status.stx_size = wire_get_u64(table);
    status.stx_atime = get_time(table);
    status.stx_mtime = get_time(table);
    if (!wire_ok(table) || !S_ISREG(node->mode) || status.stx_size > INT64_MAX)
        return -EBADMSG;

    OWNED_FD fd = nameless_create(nodes->root_fd, 0600);
    if (fd < 0)
        return fd;
    for (uint64_t length; (length = wire_get_u64(table));) {
        uint64_t offset = wire_get_u64(table);
        if (length > data->end - data->next || offset > status.stx_size ||
            length > status.stx_size - offset)
            return -EBADMSG;
        int result = extent_copy(data->fd, (struct extent){data->next, length}, fd, offset);
        if (result < 0)
            return result;
        data->next += length;
    }
    node->fd = fd_take(&fd);
    node->writable = true;
    node->stamp = 0;
    return status_restore(node->fd, &status);
}

static int load_node(struct nodes *nodes, uint64_t id, struct wire *table, struct data *data)
{
    if (id < NODE_ID_FIRST || id >= NODE_ID_END || node_find(nodes, id))
        return -EBADMSG;
    struct node *node = node_add(nodes, id, 0);
    if (!node)
        return -ENOMEM;
    node->lookups = wire_get_u64(table);
    node->opens = wire_get_u64(table);
    node->stamp = wire_get_u64(table);
    node->mode = wire_get_u32(table);
    node->uid = wire_get_u32(table);
    node->gid = wire_get_u32(table);
    uint8_t flags = wire_get_u8(table);
    node->removed = flags & SAVED_REMOVED;
    node->linkable = flags & SAVED_LINKABLE;
    node->writable = flags & SAVED_WRITABLE;
    node->birth = flags & SAVED_BIRTH ? wire_get_u64(table) : 0;
    return flags & SAVED_CONTENT ? load_content(nodes, node, table, data) : 0;
}

static int load_name(struct nodes *nodes, uint64_t folder_id, struct wire *table)
{
    struct node *folder = node_find(nodes, folder_id);
    struct node *node = node_find(nodes, wire_get_u64(table));
    const char *text = wire_get_string(table);
    if (!folder || !S_ISDIR(folder->mode) || folder->covered || !name_is_valid(text) ||
        name_find(nodes, folder, text) || !node || node->id < NODE_ID_FIRST || node->removed ||
        node->fd >= 0)
        return -EBADMSG;
    if (S_ISDIR(node->mode) && (node_name(node) || node_is_above(node, folder)))
        return -EBADMSG;
    return name_add(nodes, folder, text, node);
}

/*
 * At once, before others can remove or replace them. A private file is opened for writing only
 * when it is written, since that copies it up. One that is gone or replaced is stale.
 */
static void reopen_files(struct nodes *nodes)
{
    list_for_each(struct node, node, &nodes->all, in_all) {
        bool was_writable = node->writable;
        if (node->opens > 0 && node_open_file(nodes, node, O_RDONLY) >= 0 && was_writable &&
            !node->is_private)
            node_open_file(nodes, node, O_RDWR);
    }
}

static int load_table(struct file_server *server, struct wire table, struct data *data)
{
    struct nodes *nodes = &server->nodes;
    server->features = wire_get_u32(&table);
    int result = 0;
    for (uint64_t id; result == 0 && (id = wire_get_u64(&table));)
        result = load_node(nodes, id, &table, data);
    for (uint64_t id; result == 0 && (id = wire_get_u64(&table));)
        result = load_name(nodes, id, &table);
    if (result < 0)
        return result;
    if (!wire_ok(&table) || table.rest.length > 0 || data->next != data->end)
        return -EBADMSG;

    nodes->identities_lost = true;
    reopen_files(nodes);
    nodes_sweep(nodes);
    return 0;
}

static int read_at(int fd, uint64_t offset, size_t length, struct buf *out)
{
    while (out->length < length) {
        size_t wanted = MIN(length - out->length, MIB);
        uint8_t *room = buf_reserve(out, wanted);
        if (!room)
            return -ENOMEM;
        ssize_t got = pread(fd, room, wanted, (off_t)(offset + out->length));
        if (got <= 0)
            return got < 0 ? -errno : -EBADMSG;
        buf_commit(out, (size_t)got);
    }
    return 0;
}

/* -EPROTO is a later version. */
static int load(struct file_server *server, int fd, uint64_t offset, uint64_t length)
{
    if (length < HEADER_BYTES || offset > INT64_MAX || length > INT64_MAX - offset)
        return -EBADMSG;
    OWNED_BUF bytes = {0};
    int result = read_at(fd, offset, HEADER_BYTES, &bytes);
    if (result < 0)
        return result;

    struct wire header = wire_of(buf_span(&bytes));
    uint32_t magic = wire_get_u32(&header);
    uint32_t version = wire_get_u32(&header);
    uint64_t data_length = wire_get_u64(&header);
    if (magic == MAGIC && version > VERSION)
        return -EPROTO;
    if (magic != MAGIC || version == 0 || data_length > length - HEADER_BYTES ||
        length - HEADER_BYTES - data_length > TABLE_MAX)
        return -EBADMSG;

    struct data data = {fd, offset + HEADER_BYTES, offset + HEADER_BYTES + data_length};
    OWNED_BUF table = {0};
    result = read_at(fd, data.end, offset + length - data.end, &table);
    return result < 0 ? result : load_table(server, wire_of(buf_span(&table)), &data);
}

int file_server_load(struct file_server *server, int fd, uint64_t offset, uint64_t length,
                     struct err *err)
{
    int result = load(server, fd, offset, length);
    if (result == -EPROTO)
        return err_set(
            err, ERR_CONFLICT,
            "The memory image was saved by a later version of Paddock. Upgrade Paddock.");
    if (result == -EBADMSG)
        return err_set(err, ERR_CONFLICT, "The memory image's record of open files is damaged.");
    errno = -result;
    return result < 0 ? err_from_errno(err, "bring back the VM's open files") : 0;
}
