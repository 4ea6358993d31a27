/* Copies what a list names into an empty folder, in a child of tree_child.h. */
#pragma once

#include "runtime/storage/tree_list.h"

/* Files elsewhere that are equal to a list's, so that a link to one can stand for a copy. */
struct tree_twins {
    const struct tree_list *list;
    int top_fd;
    /* For each entry of the list to be copied: its twin's number in `list`, or TREE_NONE. */
    uint32_t *numbers;
};

struct tree_copy {
    /* Entries that change during the copy lose their trust, and those that go are left out. */
    struct tree_list *list;
    int from_fd;
    int to_fd;
    bool is_live;            /* if not, an entry that has gone is an error */
    struct tree_twins twins; /* optional */
};

/* `*out_bytes` is the cost of the new inodes. */
int tree_copy(const struct tree_copy *request, uint64_t *out_bytes, struct err *err);
