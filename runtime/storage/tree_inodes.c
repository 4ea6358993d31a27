#include "runtime/storage/tree_inodes.h"

#define FIRST_CAPACITY 256
#define GOLDEN_RATIO 0x9e3779b97f4a7c15ULL

struct tree_inode_slot {
    uint64_t inode;
    uint32_t value;
};

void tree_inodes_free(struct tree_inodes *table)
{
    free(table->slots);
    *table = (struct tree_inodes){0};
}

/* The slot that has the inode, or else the free one where it belongs. */
static struct tree_inode_slot *slot_of(const struct tree_inodes *table, uint64_t inode)
{
    for (size_t place = inode * GOLDEN_RATIO >> 32;; place++) {
        struct tree_inode_slot *slot = &table->slots[place & (table->capacity - 1)];
        if (slot->value == 0 || slot->inode == inode)
            return slot;
    }
}

uint32_t tree_inodes_get(const struct tree_inodes *table, uint64_t inode)
{
    return table->count == 0 ? 0 : slot_of(table, inode)->value;
}

static int grow(struct tree_inodes *table, struct err *err)
{
    struct tree_inodes larger = {.capacity = MAX(table->capacity * 2, FIRST_CAPACITY),
                                 .count = table->count};
    larger.slots = calloc(larger.capacity, sizeof(*larger.slots));
    if (!larger.slots)
        return err_no_memory(err);
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].value != 0)
            *slot_of(&larger, table->slots[i].inode) = table->slots[i];
    free(table->slots);
    *table = larger;
    return 0;
}

int tree_inodes_set(struct tree_inodes *table, uint64_t inode, uint32_t value, struct err *err)
{
    if (table->count >= table->capacity / 2 && grow(table, err) < 0)
        return -1;
    struct tree_inode_slot *slot = slot_of(table, inode);
    table->count += slot->value == 0;
    *slot = (struct tree_inode_slot){inode, value};
    return 0;
}
