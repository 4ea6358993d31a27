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

/* Returns a descriptor of a new one, on the filesystem of `folder_fd`. */
int nameless_create(int folder_fd, mode_t mode);
/* Replaces the read-only `node->fd`. */
int nameless_make_writable(struct nodes *nodes, struct node *node, bool empty);
/* Gives it a name on the host. It may replace `node->fd`. */
int nameless_link(struct node *node, const struct place *place);
