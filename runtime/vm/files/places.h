/*
 * Finding a node's file on the host, by its names, with no symlink on the way.
 *
 * Others change shared folders, and the host may be upgraded beneath the private ones. A name that
 * no longer leads to its node is dropped, and a node that can't be reached is ESTALE, upon which
 * the guest's kernel looks the path up afresh.
 */
#pragma once

#include <errno.h>

#include "runtime/base/fd.h"
#include "runtime/vm/files/nodes.h"

/* The result of a system call, as 0 or a negative errno. */
static inline int checked(long result)
{
    return result < 0 ? -errno : 0;
}

struct place {
    int folder_fd; /* O_PATH */
    char text[NAME_MAX + 1];
    struct statx status;
};

static inline void place_close(struct place *place)
{
    fd_close(&place->folder_fd);
}
#define OWNED_PLACE(variable) CLEANUP(place_close) struct place variable = {.folder_fd = -1}

void place_set_text(struct place *place, const char *text);

/* Follows no symlink. "" is `fd` itself. */
int status_at(int fd, const char *text, struct statx *out_status);
/* Returns a descriptor of a new regular file. */
int create_at(int folder_fd, const char *text, mode_t mode);
/* What `node->stamp` is for the file at `place`. */
uint64_t place_stamp(const struct place *place);
/* What `node->birth` is for this file. Unlike its identity, it outlasts a reboot. */
uint64_t status_birth(const struct statx *status);
/* Whether the file at `place`, where one of its names leads, is still this node. */
bool place_holds(const struct place *place, const struct node *node);

/* The place of a name that may not exist. Leaves `status` alone. */
int place_in(struct nodes *nodes, struct node *folder, const char *text, struct place *out_place);
/* ESTALE if it no longer leads to its node. */
int place_of_name(struct nodes *nodes, const struct name *name, struct place *out_place);
/* The place of the first of a node's names that still leads to it. */
int place_of(struct nodes *nodes, struct node *node, struct place *out_place);

int node_status(struct nodes *nodes, struct node *node, struct statx *out_status);

/*
 * Returns `node->fd` of a regular file, after opening it if need be. `flags` is O_RDONLY, O_RDWR or
 * O_RDWR | O_TRUNC. It is good until the next call for this node.
 */
int node_open_file(struct nodes *nodes, struct node *node, int flags);
/* Returns a new descriptor of either, for its attributes. Other kinds are EOPNOTSUPP. */
int node_open_any(struct nodes *nodes, struct node *node);
