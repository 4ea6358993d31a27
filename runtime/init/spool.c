#include "runtime/init/spool.h"

#include <fcntl.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

#define DISK_RESERVE_BYTES (256 * MIB)

void spool_init(struct spool *spool, int fd)
{
    *spool = (struct spool){.fd = fd, .free_slots = SPOOL_SLOTS, .stale_slot = -1};
}

static off_t offset_of(uint32_t slot)
{
    return (off_t)(slot * SPOOL_BLOCK_BYTES);
}

static uint64_t bit_of(uint32_t slot)
{
    return (uint64_t)1 << (slot % 64);
}

static uint32_t lowest_free_slot(const struct spool *spool)
{
    uint32_t word = 0;
    while (spool->taken[word] == UINT64_MAX)
        word++;
    return word * 64 + (uint32_t)__builtin_ctzll(~spool->taken[word]);
}

int spool_block_open(struct spool *spool, struct spool_block *out_block)
{
    if (spool->free_slots == 0)
        return -1;

    uint32_t slot = spool->stale_slot >= 0 ? (uint32_t)spool->stale_slot : lowest_free_slot(spool);
    *out_block =
        (struct spool_block){.slot = (uint16_t)slot, .takes_space = spool->stale_slot >= 0};
    spool->stale_slot = -1;
    spool->taken[slot / 64] |= bit_of(slot);
    spool->free_slots--;
    return 0;
}

static bool is_in_file(const struct spool_block *block)
{
    return !block->memory && block->length > 0;
}

static void free_memory(struct spool *spool, struct spool_block *block)
{
    if (block->memory)
        spool->memory_bytes -= block->length;
    free(TAKE(block->memory));
}

void spool_block_close(struct spool *spool, struct spool_block *block)
{
    /* A full log closes one block for each that it opens, and so never waits for a hole. */
    if (block->takes_space && spool->stale_slot < 0)
        spool->stale_slot = (int)block->slot;
    else if (block->takes_space)
        fallocate(spool->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(block->slot),
                  SPOOL_BLOCK_BYTES);

    free_memory(spool, block);
    spool->taken[block->slot / 64] &= ~bit_of(block->slot);
    spool->free_slots++;
}

int spool_append_to_memory(struct spool *spool, struct spool_block *block, struct span header,
                           struct span data)
{
    size_t added = header.length + data.length;
    uint8_t *memory = is_in_file(block) ? NULL : realloc(block->memory, block->length + added);
    if (!memory)
        return -1;

    memcpy(memory + block->length, header.data, header.length);
    memcpy(memory + block->length + header.length, data.data, data.length);
    block->memory = memory;
    block->length += (uint32_t)added;
    spool->memory_bytes += added;
    return 0;
}

/* The file lies on the host's disk, outside any quota, and must not be what fills that. */
static bool has_room(const struct spool *spool)
{
    struct statfs disk;
    return fstatfs(spool->fd, &disk) < 0 || disk.f_blocks == 0 ||
           (uint64_t)disk.f_bavail * (uint64_t)disk.f_bsize >= DISK_RESERVE_BYTES;
}

int spool_append_to_file(struct spool *spool, struct spool_block *block, struct span header,
                         struct span data)
{
    size_t unwritten = block->memory ? block->length : 0;
    size_t added = header.length + data.length;
    const struct iovec parts[] = {
        {block->memory, unwritten},
        {(void *)header.data, header.length},
        {(void *)data.data, data.length},
    };
    off_t offset = offset_of(block->slot) + (off_t)(block->length - unwritten);
    if (!block->takes_space && !has_room(spool))
        return -1;
    block->takes_space = true;
    if (pwritev(spool->fd, parts, ARRAY_LENGTH(parts), offset) != (ssize_t)(unwritten + added))
        return -1;

    free_memory(spool, block);
    block->length += (uint32_t)added;
    return 0;
}

int spool_move_to_file(struct spool *spool, struct spool_block *block)
{
    return block->memory ? spool_append_to_file(spool, block, span_of("", 0), span_of("", 0)) : 0;
}

struct span spool_load(const struct spool *spool, const struct spool_block *block)
{
    static uint8_t loaded[SPOOL_BLOCK_BYTES];
    if (block->memory)
        return span_of(block->memory, block->length);

    ssize_t length = pread(spool->fd, loaded, block->length, offset_of(block->slot));
    return span_of(loaded, length == block->length ? block->length : 0);
}
