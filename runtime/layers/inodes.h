/* The files that have been seen so far, for hard links. */
#pragma once

#include "runtime/base/err.h"

struct inode_key {
    uint64_t device, number;
    uint64_t changed_ns; /* or 0 */
};

/* Start with a zeroed one. */
struct inodes {
    void *root;
};

void inodes_free(struct inodes *inodes);
int inodes_add(struct inodes *inodes, struct inode_key key, const char *name, struct err *err);
/* The name that it was first added with, or NULL. */
const char *inodes_find(const struct inodes *inodes, struct inode_key key);
