/*
 * The copies that the folders back end makes, each in a confined child. The caller holds the lock
 * of `holder_fd`. A copy is made as STAGED_NAME there, for the caller to publish or remove.
 * A `tree_fd` of -1 stands for empty layers.
 */
#pragma once

#include "runtime/storage/tree_child.h"

#define STAGED_NAME "staged"

struct tree_name {
    char text[16];
};

struct tree_name folders_tree_name(uint32_t serial);
/* Returns -1 with errno set. */
int folders_open_tree(int holder_fd, uint32_t serial);

/*
 * Makes nothing if the live folder is surely equal to the tree `previous`. With a copy it
 * writes a new index. `bytes` is the cost of what the copy does not share with that tree.
 */
int folders_copy_live(int holder_fd, int live_fd, uint32_t previous, uint32_t serial,
                      struct tree_result *out_result, struct err *err);
/* New folders, with links to the tree's files. */
int folders_copy_linked(int holder_fd, int tree_fd, struct err *err);
/* Shares no inode with any tree. It takes over the files of `live_fd`, if any, that are right. */
int folders_copy_thawed(int holder_fd, int tree_fd, int live_fd, struct err *err);

/* Writes a new index for a live folder that was just thawed, and in which nothing runs. */
int folders_index_thawed(int holder_fd, int live_fd, uint32_t serial, struct err *err);
