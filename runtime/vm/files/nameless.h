/*
 * Regular files that have no name. Without /proc, their descriptors can't be opened again, and
 * before Linux 6.10 not linked either. So where a guest asks for that, they are copied.
 */
#pragma once

#include "runtime/vm/files/places.h"

/* For a file that is there only within one request. */
struct spare_name {
    char text[32];
};
struct spare_name spare_name(void);

/* Sets a file's atime and mtime to those of `status`. "" is `fd` itself. */
int times_restore(int fd, const char *text, const struct statx *status);
/* Gives `fd` the size, owner, mode and times of `status`. */
int status_restore(int fd, const struct statx *status);

struct extent {
    uint64_t offset;
    uint64_t length;
};
/* Moves `extent`, which starts as zeroes, on to the next data below `size`. Returns 1, 0 at the
 * end. */
int extent_next(int fd, uint64_t size, struct extent *extent);
int extent_copy(int from_fd, struct extent from, int to_fd, uint64_t to_offset);

/* Returns a descriptor of a new one, on the filesystem of `folder_fd`. */
int nameless_create(int folder_fd, mode_t mode);
/* Replaces the read-only `node->fd`. */
int nameless_make_writable(struct nodes *nodes, struct node *node, bool empty);
/* Gives it a name on the host. It may replace `node->fd`. */
int nameless_link(struct node *node, const struct place *place);
