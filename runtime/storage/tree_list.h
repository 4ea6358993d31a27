/*
 * A list of all that is in a sandbox's layers, or in a frozen copy of them, and a way back to each
 * entry. The content is hostile, so this is for a child of tree_child.h.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

#define TREE_ENTRIES_MAX (8U << 20)
#define TREE_NAMES_MAX_BYTES (512 * MIB)
/* Entry 0 is the top folder. Nothing is recorded about it, so its number also stands for none. */
#define TREE_TOP 0
#define TREE_NONE 0

/* What it proves if a file is found as its entry describes it. */
enum tree_trust {
    TRUST_NOTHING = 0,
    TRUST_ATTRIBUTES = 1, /* but its content could change without a trace */
    TRUST_ALL = 2,
};

/* Indexes store it as it is. */
struct tree_entry {
    uint64_t inode;
    uint64_t size;
    uint64_t blocks;
    uint64_t mtime_ns;
    uint64_t ctime_ns;
    uint32_t parent; /* an earlier entry */
    uint32_t name;   /* an offset in `names` */
    uint32_t links;
    uint16_t mode;
    uint16_t trust;
};

/* Breadth first: a folder's entries are together, and in the order of the folders themselves. */
struct tree_list {
    struct buf entries;
    struct buf names; /* each ends with a NUL */
};

void tree_list_free(struct tree_list *list);
#define OWNED_TREE_LIST CLEANUP(tree_list_free) struct tree_list

static inline uint32_t tree_list_count(const struct tree_list *list)
{
    return (uint32_t)(list->entries.length / sizeof(struct tree_entry));
}

static inline struct tree_entry *tree_list_at(const struct tree_list *list, uint32_t number)
{
    return (struct tree_entry *)(void *)list->entries.data + number;
}

static inline const char *tree_list_name(const struct tree_list *list, uint32_t number)
{
    return buf_string(&list->names) + tree_list_at(list, number)->name;
}

/* Whether a name in the top folder is a layer, and not an overlay's work folder. */
bool tree_is_layer(const char *name);

/*
 * Fills an empty list. With `is_live` it may wait for a few ticks of the clock, so that any change
 * to a trusted entry from then on gives it another ctime.
 */
int tree_list_scan(struct tree_list *list, int top_fd, bool is_live, struct err *err);

/* The part of an entry that comes from the inode. */
struct tree_entry tree_entry_of(const struct stat *status);
/* Whether it is the same inode, with no sign of a change. */
bool tree_entry_is_same(const struct tree_entry *a, const struct tree_entry *b);

/* Whether an errno means that an entry has gone, or has become something else. */
bool tree_means_changed(int errnum);

/* Opens the folders of a list, in the tree that was listed or in a copy. It holds one at a time. */
struct tree_cursor {
    const struct tree_list *list;
    int top_fd; /* borrowed */
    int fd;
    uint32_t folder;
};

static inline struct tree_cursor tree_cursor_of(const struct tree_list *list, int top_fd)
{
    return (struct tree_cursor){.list = list, .top_fd = top_fd, .fd = -1};
}

void tree_cursor_close(struct tree_cursor *cursor);
#define OWNED_TREE_CURSOR CLEANUP(tree_cursor_close) struct tree_cursor

/* These return -1 with errno set. They follow no link and enter no mount. */

/* The descriptor is the cursor's, and is valid until it moves. */
int tree_cursor_enter(struct tree_cursor *cursor, uint32_t folder);
/* Enters the folder that holds an entry. */
int tree_cursor_approach(struct tree_cursor *cursor, uint32_t number);
int tree_cursor_stat(struct tree_cursor *cursor, uint32_t number, struct stat *out_status);
/* Opens a regular file for reading. The descriptor is the caller's. */
int tree_cursor_open(struct tree_cursor *cursor, uint32_t number, struct stat *out_status);
