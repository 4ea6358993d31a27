/* A table from inode numbers to numbers other than 0. A zeroed table is empty. */
#pragma once

#include "runtime/base/err.h"

struct tree_inodes {
    struct tree_inode_slot *slots;
    size_t capacity;
    size_t count;
};

void tree_inodes_free(struct tree_inodes *table);
#define OWNED_TREE_INODES CLEANUP(tree_inodes_free) struct tree_inodes

/* 0 if it is not there. */
uint32_t tree_inodes_get(const struct tree_inodes *table, uint64_t inode);
int tree_inodes_set(struct tree_inodes *table, uint64_t inode, uint32_t value, struct err *err);
