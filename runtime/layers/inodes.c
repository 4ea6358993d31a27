#include "runtime/layers/inodes.h"

#include <search.h>
#include <string.h>

struct inode {
    struct inode_key key;
    char name[];
};

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct inode_key));
}

void inodes_free(struct inodes *inodes)
{
    tdestroy(TAKE(inodes->root), free);
}

int inodes_add(struct inodes *inodes, struct inode_key key, const char *name, struct err *err)
{
    size_t size = strlen(name) + 1;
    struct inode *inode = malloc(sizeof(*inode) + size);
    if (!inode)
        return err_no_memory(err);
    inode->key = key;
    memcpy(inode->name, name, size);

    struct inode **found = tsearch(inode, &inodes->root, compare);
    if (!found || *found != inode)
        free(inode);
    return found ? 0 : err_no_memory(err);
}

const char *inodes_find(const struct inodes *inodes, struct inode_key key)
{
    struct inode **found = tfind(&key, &inodes->root, compare);
    return found ? (*found)->name : NULL;
}
