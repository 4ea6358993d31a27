/*
 * Blocks of bytes that only grow. Each has a slot in one file, and lives either there or in
 * memory, as its owner chooses. The number of slots bounds both the file and the bookkeeping.
 */
#pragma once

#include "runtime/base/buf.h"

#define SPOOL_BLOCK_BYTES ((size_t)(64 * KIB))
#define SPOOL_SLOTS 4096

struct spool {
    int fd; /* borrowed. With -1, every write to the file fails. */
    uint32_t free_slots;
    size_t memory_bytes; /* in all blocks that are in memory */
    int stale_slot;      /* free, but its space is kept for the next block; or -1 */
    uint64_t taken[SPOOL_SLOTS / 64];
};

struct spool_block {
    uint8_t *memory; /* NULL if the block is empty or in the file */
    uint32_t length;
    uint16_t slot;
    bool takes_space; /* in the file, even if only for a failed write or an earlier block */
};

void spool_init(struct spool *spool, int fd);

/* Returns -1 if no slot is free. */
int spool_block_open(struct spool *spool, struct spool_block *out_block);
void spool_block_close(struct spool *spool, struct spool_block *block);

/*
 * These append `header` and `data`, which must fit, or return -1 and keep the contents as they
 * are. A block moves from memory to the file, and never back.
 */
int spool_append_to_memory(struct spool *spool, struct spool_block *block, struct span header,
                           struct span data);
int spool_append_to_file(struct spool *spool, struct spool_block *block, struct span header,
                         struct span data);
int spool_move_to_file(struct spool *spool, struct spool_block *block);

/* The contents, until the next call on any spool. They are empty if the file can't be read. */
struct span spool_load(const struct spool *spool, const struct spool_block *block);
