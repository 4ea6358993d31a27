/*
 * qemu has the base image mapped copy-on-write. So only a block that has data in the base, or a
 * page that is no longer the file's, can be anything but zero; and the kernel says which those are.
 * A save takes as long as the guest has used memory, however much it has.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/vm/monitor/monitor.h"

#define PAGE_BYTES (4 * KIB)
#define BLOCK_BYTES (64 * KIB)
#define STRETCH_BYTES (2 * MIB) /* the RAM is a whole number of these */
#define BLOCKS (STRETCH_BYTES / BLOCK_BYTES)

/* In an entry of /proc/PID/pagemap. */
#define PAGE_PRESENT ((uint64_t)1 << 63)
#define PAGE_SWAPPED ((uint64_t)1 << 62)
#define PAGE_OF_FILE ((uint64_t)1 << 61)

struct dump {
    pid_t qemu;
    uint64_t address;
    int pagemap_fd;
    int base_fd;
    int image_fd;
    off_t data_start; /* the base's first data that is not behind us */
    off_t data_end;
    uint8_t *stretch;
};

static int find_mapping(struct dump *dump, struct err *err)
{
    char path[32];
    struct stat base;
    OWNED_BUF maps = {0};
    snprintf(path, sizeof(path), "/proc/%d/maps", dump->qemu);
    if (fstat(dump->base_fd, &base) < 0)
        return err_from_errno(err, "look at the VM's image");
    if (file_read_at(AT_FDCWD, path, 16 * MIB, &maps, err) < 0)
        return -1;

    /* "7f1c2a000000-7f1c7c000000 rw-p 00000000 fe:00 1234 ...". A library's first is read-only. */
    char wanted[32];
    snprintf(wanted, sizeof(wanted), "%ju", (uintmax_t)base.st_ino);
    for (char *rest = (char *)maps.data, *line; (line = strsep(&rest, "\n"));) {
        char inode[32];
        if (sscanf(line, "%*s rw-p 00000000 %*s %31s", inode) == 1 && strcmp(inode, wanted) == 0) {
            dump->address = strtoull(line, NULL, 16);
            return 0;
        }
    }
    return err_set(err, ERR_INTERNAL, "qemu has not mapped the VM's memory.");
}

/* Its offset is shared with whoever else has this descriptor, and is not relied on. */
static int base_has_data(struct dump *dump, off_t offset, bool *out_has_data)
{
    if (offset >= dump->data_end) {
        dump->data_start = lseek(dump->base_fd, offset, SEEK_DATA);
        if (dump->data_start < 0 && errno == ENXIO)
            dump->data_start = dump->data_end = INT64_MAX;
        else
            dump->data_end = lseek(dump->base_fd, dump->data_start, SEEK_HOLE);
    }
    *out_has_data = offset + (off_t)BLOCK_BYTES > dump->data_start;
    return dump->data_end < 0 ? -1 : 0;
}

static int find_used_blocks(struct dump *dump, uint64_t offset, bool out_used[BLOCKS])
{
    uint64_t pages[STRETCH_BYTES / PAGE_BYTES];
    off_t place = (off_t)((dump->address + offset) / PAGE_BYTES * sizeof(*pages));
    if (pread(dump->pagemap_fd, pages, sizeof(pages), place) != sizeof(pages))
        return -1;
    for (size_t i = 0; i < BLOCKS; i++)
        if (base_has_data(dump, (off_t)(offset + i * BLOCK_BYTES), &out_used[i]) < 0)
            return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(pages); i++)
        out_used[i * PAGE_BYTES / BLOCK_BYTES] |=
            (pages[i] & (PAGE_PRESENT | PAGE_SWAPPED)) && !(pages[i] & PAGE_OF_FILE);
    return 0;
}

/* Finds the next run of marked blocks, from the end of the last. */
static bool next_run(const bool marks[BLOCKS], size_t *first, size_t *end)
{
    for (*first = *end; *first < BLOCKS && !marks[*first];)
        ++*first;
    for (*end = *first; *end < BLOCKS && marks[*end];)
        ++*end;
    return *first < BLOCKS;
}

static int save_stretch(struct dump *dump, uint64_t offset, struct err *err)
{
    static const uint8_t zeros[BLOCK_BYTES];
    bool used[BLOCKS];
    if (find_used_blocks(dump, offset, used) < 0)
        return err_from_errno(err, "find what the VM uses of its memory");

    for (size_t first, end = 0; next_run(used, &first, &end);) {
        struct iovec here = {dump->stretch + first * BLOCK_BYTES, (end - first) * BLOCK_BYTES};
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process
        struct iovec there = {(void *)(dump->address + offset + first * BLOCK_BYTES), here.iov_len};
        errno = EFAULT;
        if (process_vm_readv(dump->qemu, &here, 1, &there, 1, 0) != (ssize_t)here.iov_len)
            return err_from_errno(err, "read the VM's memory");
    }
    for (size_t i = 0; i < BLOCKS; i++)
        used[i] = used[i] && memcmp(dump->stretch + i * BLOCK_BYTES, zeros, BLOCK_BYTES) != 0;

    for (size_t first, end = 0; next_run(used, &first, &end);) {
        struct span run = span_of(dump->stretch + first * BLOCK_BYTES, (end - first) * BLOCK_BYTES);
        if (lseek(dump->image_fd, (off_t)(offset + first * BLOCK_BYTES), SEEK_SET) < 0 ||
            fd_write_all(dump->image_fd, run) < 0)
            return err_from_errno(err, "write the VM's memory");
    }
    return 0;
}

int ram_save(pid_t qemu, int base_fd, uint64_t ram_bytes, int image_fd, struct err *err)
{
    char path[32];
    snprintf(path, sizeof(path), "/proc/%d/pagemap", qemu);
    OWNED_FD pagemap_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (pagemap_fd < 0)
        return err_from_errno(err, "open qemu's map of pages");
    OWNED uint8_t *stretch = malloc(STRETCH_BYTES);
    if (!stretch)
        return err_no_memory(err);

    struct dump dump = {qemu, 0, pagemap_fd, base_fd, image_fd, .stretch = stretch};
    if (find_mapping(&dump, err) < 0)
        return -1;
    for (uint64_t offset = 0; offset < ram_bytes; offset += STRETCH_BYTES)
        if (save_stretch(&dump, offset, err) < 0)
            return -1;
    return 0;
}
