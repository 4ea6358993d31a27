/*
 * What the guest knows of the files: nodes, and the names that lead to them. Nothing here looks at
 * the host. Throughout this folder, a function without a `struct err` fails with a negative errno.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/base/buf.h"
#include "runtime/base/list.h"

#define NODE_ID_ROOT 1
/* Lower ids are fixed: the root's, and those of the covered folders. */
#define NODE_ID_FIRST 16
#define NODE_ID_END ((uint64_t)1 << 48)

/* Which file the host means. It holds only for a while: a copy-up or a load changes it. */
struct identity {
    uint64_t mount;
    uint64_t device;
    uint64_t inode;
};

struct node {
    uint64_t id;       /* also its st_ino */
    uint64_t lookups;  /* that the guest has yet to forget */
    uint64_t opens;    /* that the guest has yet to release */
    size_t children;   /* names in this folder */
    struct list names; /* a folder has one at most */
    struct list in_all;
    struct list in_review;

    /* Of a regular file, while it is open or has no name. Otherwise -1 between requests. */
    int fd;
    bool writable;

    /* Tells a symlink, or a private file that the guest hasn't changed, from a successor. Or 0. */
    uint64_t stamp;
    /* Does that for a shared file that was open at a save, until it is seen again. Or 0. */
    uint64_t birth;
    bool removed; /* the guest took its last name away */
    bool covered; /* /dev, /proc or /sys: an empty folder that the host is never asked about */
    bool joined;  /* its names are known to outlast a copy-up */

    /* As last seen. */
    uint32_t mode, uid, gid;
    bool is_private;          /* only this guest changes it, so the guest may cache it */
    bool linkable;            /* a new name may turn out to be this file's */
    struct identity identity; /* zeroes until it is seen, also after a load */
};

struct name {
    struct node *folder;
    struct node *node;
    const char *text;
    struct list in_node;
};

struct nodes {
    struct node *root;
    int root_fd;
    uint64_t private_mounts[2];
    size_t private_mount_count;

    void *by_id, *by_name, *by_identity; /* tsearch() trees, which no choice of names slows */
    struct list all;
    struct list review;
    bool identities_lost; /* by a load, and not yet found again */
    uint64_t made;        /* nodes, so far */
};

/* Makes the root and the covered folders. nodes_free() is due even if it fails. */
int nodes_init(struct nodes *nodes);
void nodes_free(struct nodes *nodes);

/* Ids, listings' cookies and stamps are made of this, so it is part of the saved state's format. */
uint64_t nodes_hash(uint64_t seed, struct span bytes);
/* The id that a new node of this name would get. */
uint64_t nodes_free_id(const struct nodes *nodes, const struct node *folder, const char *text);

struct node *node_find(const struct nodes *nodes, uint64_t id);
/* NULL without memory, or if the id is taken. */
struct node *node_add(struct nodes *nodes, uint64_t id, uint32_t mode);

/*
 * Nodes are freed, and spare descriptors closed, only by nodes_sweep(), between requests. So
 * whatever a guest sends, a pointer to a node is good for the whole request.
 */
void node_review(struct nodes *nodes, struct node *node);
void nodes_sweep(struct nodes *nodes);

struct identity identity_of(const struct statx *status);
bool identity_equal(struct identity a, struct identity b);
/* Records what the host says of it. */
void node_note(struct nodes *nodes, struct node *node, const struct statx *status);
/* The linkable node that was last seen to be this file, or NULL. */
struct node *node_find_identity(const struct nodes *nodes, struct identity identity);

/* One part of a path, and neither "." nor "..". */
bool name_is_valid(const char *text);
struct name *name_find(const struct nodes *nodes, const struct node *folder, const char *text);
/* Replaces what had that name. The caller sees to it that `node` is not above `folder`. */
int name_add(struct nodes *nodes, struct node *folder, const char *text, struct node *node);
void name_remove(struct nodes *nodes, struct name *name);

static inline struct name *node_name(const struct node *node)
{
    return list_first(&node->names, struct name, in_node);
}

static inline bool node_has_several_names(const struct node *node)
{
    return node->names.next != node->names.previous;
}

/* Whether `node` is `folder`, or on the way to it. */
bool node_is_above(const struct node *node, const struct node *folder);
