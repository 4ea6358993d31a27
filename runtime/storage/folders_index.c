/*
 * The file is a header, the entries and the names, in the host's byte order. It is only a cache,
 * and is never flushed: a checksum finds a torn one, and after a reboot no content is taken on
 * trust, since the tree's may not have reached the disk.
 */
#include "runtime/storage/folders_index.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/frozen_id.h"
#include "runtime/storage/tree_file.h"
#include "runtime/storage/tree_inodes.h"

#define INDEX_VERSION 1
#define CHECKSUM_PRIME 0x100000001b3ULL

struct header {
    uint32_t version;
    uint32_t serial;
    uint64_t inode;
    struct boot_id boot;
    uint32_t entry_count;
    uint32_t names_bytes;
    uint64_t checksum;
};

static uint64_t checksum_add(uint64_t sum, struct span data)
{
    for (size_t offset = 0; offset < data.length; offset += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, data.data + offset, MIN(sizeof(word), data.length - offset));
        sum = (sum ^ word) * CHECKSUM_PRIME;
        sum ^= sum >> 32;
    }
    return sum;
}

static uint64_t checksum_of(const struct tree_list *list)
{
    return checksum_add(checksum_add(1, buf_span(&list->entries)), buf_span(&list->names));
}

struct boot_id folders_index_boot(void)
{
    struct boot_id boot = {0};
    OWNED_FD fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, boot.text, sizeof(boot.text)) <= 0)
        id_random_bytes(boot.text, sizeof(boot.text));
    return boot;
}

int folders_index_write(int holder_fd, const struct index_subject *subject,
                        const struct tree_list *list, struct err *err)
{
    struct header header = {.version = INDEX_VERSION,
                            .serial = subject->serial,
                            .inode = subject->inode,
                            .boot = subject->boot,
                            .entry_count = tree_list_count(list),
                            .names_bytes = (uint32_t)list->names.length,
                            .checksum = checksum_of(list)};
    OWNED_FD fd = openat(holder_fd, NEW_INDEX_NAME,
                         O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0 || fd_write_all(fd, span_of(&header, sizeof(header))) < 0 ||
        fd_write_all(fd, buf_span(&list->entries)) < 0 ||
        fd_write_all(fd, buf_span(&list->names)) < 0)
        return err_from_errno(err, "write the index");
    return 0;
}

/* Renaming over a file would make ext4 write the new one out at once. */
void folders_index_publish(int holder_fd)
{
    if (faccessat(holder_fd, NEW_INDEX_NAME, F_OK, AT_EACCESS) < 0)
        return;
    unlinkat(holder_fd, INDEX_NAME, 0);
    renameat(holder_fd, NEW_INDEX_NAME, holder_fd, INDEX_NAME);
}

static int open_index(int holder_fd, struct header *out_header)
{
    OWNED_FD fd = openat(holder_fd, INDEX_NAME, O_RDONLY | O_NOFOLLOW | O_NOATIME | O_CLOEXEC);
    if (fd < 0 || read(fd, out_header, sizeof(*out_header)) != sizeof(*out_header) ||
        out_header->version != INDEX_VERSION)
        return -1;
    return fd_take(&fd);
}

uint32_t folders_index_serial(int holder_fd)
{
    struct header header;
    OWNED_FD fd = open_index(holder_fd, &header);
    return fd < 0 ? FROZEN_EMPTY : header.serial;
}

static bool read_part(int fd, size_t length, struct buf *out)
{
    uint8_t *room = buf_reserve(out, length);
    if (!room || read(fd, room, length) != (ssize_t)length)
        return false;
    buf_commit(out, length);
    return true;
}

bool folders_index_is_sound(const struct tree_list *list)
{
    uint32_t count = tree_list_count(list);
    if (count == 0 || tree_list_at(list, TREE_TOP)->name >= list->names.length)
        return false;
    for (uint32_t number = 1; number < count; number++) {
        const struct tree_entry *entry = tree_list_at(list, number);
        if (entry->parent >= number || entry->name >= list->names.length ||
            entry->trust > TRUST_ALL)
            return false;
        const char *name = tree_list_name(list, number);
        size_t length = strcspn(name, "/");
        if (length == 0 || length > NAME_MAX || name[length] != '\0' || strcmp(name, "..") == 0)
            return false;
    }
    return true;
}

void folders_index_read(int holder_fd, const struct index_subject *subject,
                        struct tree_list *out_list)
{
    struct header header;
    OWNED_FD fd = open_index(holder_fd, &header);
    if (fd < 0 || header.serial != subject->serial || header.inode != subject->inode ||
        header.entry_count > TREE_ENTRIES_MAX || header.names_bytes > TREE_NAMES_MAX_BYTES ||
        !read_part(fd, header.entry_count * sizeof(struct tree_entry), &out_list->entries) ||
        !read_part(fd, header.names_bytes, &out_list->names) ||
        header.checksum != checksum_of(out_list) || !folders_index_is_sound(out_list)) {
        tree_list_free(out_list);
        return;
    }

    if (memcmp(header.boot.text, subject->boot.text, sizeof(header.boot.text)) != 0)
        folders_index_doubt_contents(out_list);
}

void folders_index_doubt_contents(struct tree_list *list)
{
    for (uint32_t number = 1; number < tree_list_count(list); number++) {
        struct tree_entry *entry = tree_list_at(list, number);
        if (S_ISREG(entry->mode))
            entry->trust = MIN(entry->trust, TRUST_ATTRIBUTES);
    }
}

static bool is_in_same_place(const struct tree_list *live, const struct tree_list *index,
                             uint32_t number)
{
    return number < tree_list_count(index) &&
           tree_list_at(live, number)->inode == tree_list_at(index, number)->inode &&
           tree_list_at(live, number)->parent == tree_list_at(index, number)->parent &&
           strcmp(tree_list_name(live, number), tree_list_name(index, number)) == 0;
}

static int map_inodes(const struct tree_list *index, struct tree_inodes *table, struct err *err)
{
    for (uint32_t number = 1; number < tree_list_count(index); number++)
        if (tree_inodes_set(table, tree_list_at(index, number)->inode, number, err) < 0)
            return -1;
    return 0;
}

/* Also finds out whether the live file's content is still in doubt. */
static bool has_same_content(struct tree_cursor *live, uint32_t number, struct tree_cursor *frozen,
                             uint32_t twin)
{
    struct stat live_status;
    struct stat frozen_status;
    OWNED_FD live_fd = tree_cursor_open(live, number, &live_status);
    OWNED_FD frozen_fd = tree_cursor_open(frozen, twin, &frozen_status);
    if (live_fd < 0 || frozen_fd < 0)
        return false;

    struct tree_entry *entry = tree_list_at(live->list, number);
    struct tree_entry found = tree_entry_of(&live_status);
    if (tree_file_may_change_unseen(live_fd))
        entry->trust = MIN(entry->trust, TRUST_ATTRIBUTES);
    return tree_entry_is_same(entry, &found) && live_status.st_size == frozen_status.st_size &&
           tree_file_has_same_content(live_fd, frozen_fd, live_status.st_size);
}

int folders_index_match(struct tree_list *live, int live_fd, const struct tree_twins *twins,
                        struct index_match *out_match, struct err *err)
{
    const struct tree_list *index = twins->list;
    OWNED_TREE_CURSOR live_cursor = tree_cursor_of(live, live_fd);
    OWNED_TREE_CURSOR frozen_cursor = tree_cursor_of(index, twins->top_fd);
    OWNED_TREE_INODES by_inode = {0};
    struct index_match match = {.is_unchanged = tree_list_count(live) == tree_list_count(index)};

    for (uint32_t number = 1; number < tree_list_count(live); number++) {
        const struct tree_entry *entry = tree_list_at(live, number);
        uint32_t twin = number;
        if (!is_in_same_place(live, index, number)) {
            match.is_unchanged = false;
            if (by_inode.count == 0 && map_inodes(index, &by_inode, err) < 0)
                return -1;
            twin = tree_inodes_get(&by_inode, entry->inode);
        }

        const struct tree_entry *known = twin == TREE_NONE ? NULL : tree_list_at(index, twin);
        if (known && known->trust != TRUST_NOTHING && tree_entry_is_same(entry, known) &&
            (known->trust == TRUST_ALL ||
             has_same_content(&live_cursor, number, &frozen_cursor, twin))) {
            twins->numbers[number] = twin;
            match.trusts_more |= entry->trust > known->trust;
        } else {
            match.is_unchanged = false;
        }
    }
    *out_match = match;
    return 0;
}
