/*
 * A holder's index lists its live folder as it was when it last equalled one of its frozen trees.
 * A file that is still as the index describes it is equal to the one at that path in the tree.
 */
#pragma once

#include "runtime/storage/tree_copy.h"

#define INDEX_NAME "index"
#define NEW_INDEX_NAME "index.new"

struct boot_id {
    char text[40];
};

/* It reads /proc, so it is not for a confined child. */
struct boot_id folders_index_boot(void);

/* Which tree an index is about, and when. */
struct index_subject {
    uint32_t serial;
    uint64_t inode;
    struct boot_id boot;
};

/* Writes NEW_INDEX_NAME. */
int folders_index_write(int holder_fd, const struct index_subject *subject,
                        const struct tree_list *list, struct err *err);
/* Puts that in place, if it is there. A failure only loses the index. */
void folders_index_publish(int holder_fd);

/* The serial of the tree that the index claims to be about, or FROZEN_EMPTY. */
uint32_t folders_index_serial(int holder_fd);
/* Leaves the list empty if the index is missing, damaged, or about another tree. */
void folders_index_read(int holder_fd, const struct index_subject *subject,
                        struct tree_list *out_list);
void folders_index_doubt_contents(struct tree_list *list);
/* Whether the list is safe to use with a cursor. */
bool folders_index_is_sound(const struct tree_list *list);

struct index_match {
    bool is_unchanged;
    bool trusts_more; /* than the index does, which is worth saving */
};

/*
 * Fills `twins->numbers`, which starts as zeros, for a scan of the live folder. The twins' list is
 * the index, and their top is its tree. Files are read only where the index is in doubt.
 */
int folders_index_match(struct tree_list *live, int live_fd, const struct tree_twins *twins,
                        struct index_match *out_match, struct err *err);
