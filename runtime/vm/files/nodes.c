#include "runtime/vm/files/nodes.h"

#include <errno.h>
#include <search.h>
#include <sys/sysmacros.h>

#include "runtime/base/fd.h"

/*
 * The guest mounts its own filesystems on these, and would drop such a mount if the folder's id
 * changed. So their ids follow the root's, in this order, whatever the host has there.
 */
static const char *const covered_folders[] = {"dev", "proc", "sys"};

static int compare_ids(const void *a, const void *b)
{
    return compare_u64(&((const struct node *)a)->id, &((const struct node *)b)->id);
}

static int compare_identities(const void *a, const void *b)
{
    return memcmp(&((const struct node *)a)->identity, &((const struct node *)b)->identity,
                  sizeof(struct identity));
}

static int compare_names(const void *a, const void *b)
{
    const struct name *first = a, *second = b;
    int order = compare_ids(first->folder, second->folder);
    return order ? order : strcmp(first->text, second->text);
}

static void *tree_find(const void *key, void *const *tree,
                       int (*compare)(const void *, const void *))
{
    void **found = tfind(key, tree, compare);
    return found ? *found : NULL;
}

/* FNV-1a, between two rounds of SplitMix64's mixing. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

uint64_t nodes_hash(uint64_t seed, struct span bytes)
{
    uint64_t hash = mix(seed + 1);
    for (size_t i = 0; i < bytes.length; i++)
        hash = (hash ^ bytes.data[i]) * 0x100000001b3U;
    return mix(hash);
}

uint64_t nodes_free_id(const struct nodes *nodes, const struct node *folder, const char *text)
{
    /* Files that are made under one name and then moved away keep its ids taken. So only the first
     * few tries are the same each time, and the search stays short. */
    for (uint64_t attempt = 0;; attempt++) {
        uint64_t salt = attempt < 4 ? attempt * NODE_ID_END : mix(nodes->made + attempt);
        uint64_t id = nodes_hash(folder->id + salt, span_of_string(text)) % NODE_ID_END;
        if (id >= NODE_ID_FIRST && !node_find(nodes, id))
            return id;
    }
}

struct node *node_find(const struct nodes *nodes, uint64_t id)
{
    return tree_find(&(struct node){.id = id}, &nodes->by_id, compare_ids);
}

struct node *node_add(struct nodes *nodes, uint64_t id, uint32_t mode)
{
    OWNED struct node *node = malloc(sizeof(*node));
    if (!node)
        return NULL;
    *node = (struct node){.id = id, .mode = mode, .fd = -1};
    struct node **added = tsearch(node, &nodes->by_id, compare_ids);
    if (!added || *added != node)
        return NULL;

    nodes->made++;
    list_init(&node->names);
    list_append(&nodes->all, &node->in_all);
    list_append(&nodes->review, &node->in_review);
    return TAKE(node);
}

struct identity identity_of(const struct statx *status)
{
    /* The mount counts: one volume may be there twice, and read-only in one place. */
    return (struct identity){
        status->stx_mnt_id, makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_ino};
}

bool identity_equal(struct identity a, struct identity b)
{
    return a.mount == b.mount && a.device == b.device && a.inode == b.inode;
}

struct node *node_find_identity(const struct nodes *nodes, struct identity identity)
{
    return tree_find(&(struct node){.identity = identity}, &nodes->by_identity, compare_identities);
}

static void forget_identity(struct nodes *nodes, struct node *node)
{
    if (node->linkable && node_find_identity(nodes, node->identity) == node)
        tdelete(node, &nodes->by_identity, compare_identities);
}

void node_note(struct nodes *nodes, struct node *node, const struct statx *status)
{
    node->mode = status->stx_mode;
    node->uid = status->stx_uid;
    node->gid = status->stx_gid;
    node->birth = 0;
    node->is_private = false;
    for (size_t i = 0; i < nodes->private_mount_count; i++)
        node->is_private |= status->stx_mnt_id == nodes->private_mounts[i];

    forget_identity(nodes, node);
    node->identity = identity_of(status);
    bool has_other_names = status->stx_nlink > (node->removed ? 0 : 1);
    node->linkable = !S_ISDIR(node->mode) && (has_other_names || !node->is_private);
    if (node->linkable) {
        struct node **place = tsearch(node, &nodes->by_identity, compare_identities);
        if (place)
            *place = node; /* inode numbers are used again, and the latest word counts */
    }
}

bool name_is_valid(const char *text)
{
    return text[0] && strlen(text) <= NAME_MAX && !strchr(text, '/') && strcmp(text, ".") != 0 &&
           strcmp(text, "..") != 0;
}

struct name *name_find(const struct nodes *nodes, const struct node *folder, const char *text)
{
    struct name key = {.folder = (struct node *)folder, .text = text};
    return tree_find(&key, &nodes->by_name, compare_names);
}

int name_add(struct nodes *nodes, struct node *folder, const char *text, struct node *node)
{
    size_t size = strlen(text) + 1;
    OWNED struct name *name = malloc(sizeof(*name) + size);
    if (!name)
        return -ENOMEM;
    *name = (struct name){.folder = folder, .node = node, .text = memcpy(name + 1, text, size)};

    struct name *former = name_find(nodes, folder, text);
    if (former)
        name_remove(nodes, former);
    if (!tsearch(name, &nodes->by_name, compare_names))
        return -ENOMEM;
    folder->children++;
    node->removed = false;
    node_review(nodes, node);
    list_append(&node->names, &TAKE(name)->in_node);
    return 0;
}

void name_remove(struct nodes *nodes, struct name *name)
{
    tdelete(name, &nodes->by_name, compare_names);
    list_remove(&name->in_node);
    name->folder->children--;
    node_review(nodes, name->folder);
    free(name);
}

bool node_is_above(const struct node *node, const struct node *folder)
{
    while (folder != node) {
        const struct name *name = node_name(folder);
        if (!name)
            return false;
        folder = name->folder;
    }
    return true;
}

void node_review(struct nodes *nodes, struct node *node)
{
    list_remove(&node->in_review);
    list_append(&nodes->review, &node->in_review);
}

static void node_free(struct nodes *nodes, struct node *node)
{
    list_for_each(struct name, name, &node->names, in_node)
        name_remove(nodes, name);
    forget_identity(nodes, node);
    tdelete(node, &nodes->by_id, compare_ids);
    list_remove(&node->in_all);
    fd_close(&node->fd);
    free(node);
}

void nodes_sweep(struct nodes *nodes)
{
    struct node *node;
    while ((node = list_first(&nodes->review, struct node, in_review))) {
        list_remove(&node->in_review);
        if (node->opens > 0 || node->id < NODE_ID_FIRST)
            continue;
        if (node->lookups == 0 && node->children == 0)
            node_free(nodes, node);
        else if (node_name(node))
            fd_close(&node->fd);
    }
}

int nodes_init(struct nodes *nodes)
{
    list_init(&nodes->all);
    list_init(&nodes->review);
    nodes->root = node_add(nodes, NODE_ID_ROOT, S_IFDIR);
    if (!nodes->root)
        return -ENOMEM;

    for (size_t i = 0; i < ARRAY_LENGTH(covered_folders); i++) {
        struct node *node = node_add(nodes, NODE_ID_ROOT + 1 + i, S_IFDIR | 0755);
        if (!node || name_add(nodes, nodes->root, covered_folders[i], node) < 0)
            return -ENOMEM;
        node->covered = node->is_private = true;
    }
    return 0;
}

static void keep(UNUSED void *item)
{
}

void nodes_free(struct nodes *nodes)
{
    list_for_each(struct node, node, &nodes->all, in_all)
        fd_close(&node->fd);
    tdestroy(nodes->by_identity, keep);
    tdestroy(nodes->by_name, free);
    tdestroy(nodes->by_id, free);
    fd_close(&nodes->root_fd);
}
