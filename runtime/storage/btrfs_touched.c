/*
 * btrfs never changes a block of a tree in place, and each block has the number of the transaction
 * that wrote it. So if two subvolumes were the same at some transaction, all that differs is in
 * blocks that are newer, and the kernel can search those alone.
 *
 * The kernel knows only a subvolume's parent. Earlier ancestors are in an attribute of its top
 * folder, which snapshots inherit and sandboxes can't reach. What it says stays true of every
 * descendant, so one that is missing or old only makes the answer longer.
 */
#include "runtime/storage/btrfs_touched.h"

#include <endian.h>
#include <linux/btrfs_tree.h>
#include <sys/ioctl.h>
#include <sys/xattr.h>

#include "runtime/storage/tree_inodes.h"

/* The name ends in the format's version. */
#define ANCESTORS_NAME "trusted.paddock.ancestors.1"
#define ANCESTORS_MAX 64
/* With more, a walk of everything costs about as much. */
#define TOUCHED_MAX 100000
#define SEARCH_BYTES (128 * KIB)

/* "This descends from that subvolume, as it was at that transaction." */
struct ancestor {
    uint8_t uuid[BTRFS_UUID_SIZE];
    uint64_t transaction_le;
};

struct ancestry {
    struct ancestor items[2 + ANCESTORS_MAX]; /* itself, its parent, and then the nearest first */
    size_t count;
};

struct touched {
    struct tree_inodes seen;
    struct buf inodes; /* uint64_t, in the order of their finding */
};

static void read_ancestry(const struct subvolume *tree, struct ancestry *out)
{
    memcpy(out->items[0].uuid, tree->info.uuid, BTRFS_UUID_SIZE);
    memcpy(out->items[1].uuid, tree->info.parent_uuid, BTRFS_UUID_SIZE);
    out->items[0].transaction_le = out->items[1].transaction_le = htole64(tree->info.ctransid);
    ssize_t length = fgetxattr(tree->fd, ANCESTORS_NAME, out->items + 2,
                               ANCESTORS_MAX * sizeof(struct ancestor));
    out->count = 2 + (size_t)MAX(length, 0) / sizeof(struct ancestor);
}

void touched_note_source(const struct subvolume *live, const struct subvolume *source)
{
    struct ancestry ancestry;
    read_ancestry(source, &ancestry);
    fsetxattr(live->fd, ANCESTORS_NAME, ancestry.items,
              MIN(ancestry.count, ANCESTORS_MAX) * sizeof(struct ancestor), 0);
}

/* The latest transaction at which the two were the same, or 0 if none is known. */
static uint64_t find_parting(const struct subvolume *a, const struct subvolume *b)
{
    static const uint8_t no_uuid[BTRFS_UUID_SIZE];
    struct ancestry of_a, of_b;
    read_ancestry(a, &of_a);
    read_ancestry(b, &of_b);

    uint64_t parting = 0;
    for (const struct ancestor *x = of_a.items; x < of_a.items + of_a.count; x++)
        for (const struct ancestor *y = of_b.items; y < of_b.items + of_b.count; y++)
            if (memcmp(x->uuid, y->uuid, BTRFS_UUID_SIZE) == 0 &&
                memcmp(x->uuid, no_uuid, BTRFS_UUID_SIZE) != 0)
                parting = MAX(parting, MIN(le64toh(x->transaction_le), le64toh(y->transaction_le)));
    return parting;
}

static int add(struct touched *touched, uint64_t inode, struct err *err)
{
    if (tree_inodes_get(&touched->seen, inode) != 0)
        return 0;
    if (touched->seen.count == TOUCHED_MAX)
        return err_set(err, ERR_UNSUPPORTED, "too much differs");
    buf_append(&touched->inodes, &inode, sizeof(inode));
    return touched->inodes.failed ? err_no_memory(err)
                                  : tree_inodes_set(&touched->seen, inode, 1, err);
}

typedef int item_visit(struct touched *touched, const struct btrfs_ioctl_search_header *header,
                       const uint8_t *item, struct err *err);

static int add_owner(struct touched *touched, const struct btrfs_ioctl_search_header *header,
                     const uint8_t *item UNUSED, struct err *err)
{
    return add(touched, header->objectid, err);
}

static int add_parents(struct touched *touched, const struct btrfs_ioctl_search_header *header,
                       const uint8_t *item, struct err *err)
{
    if (header->type == BTRFS_INODE_REF_KEY)
        return add(touched, header->offset, err);

    struct btrfs_inode_extref link;
    for (size_t at = 0; at + sizeof(link) <= header->len;
         at += sizeof(link) + le16toh(link.name_len)) {
        memcpy(&link, item + at, sizeof(link));
        if (add(touched, le64toh(link.parent_objectid), err) < 0)
            return -1;
    }
    return 0;
}

/* Visits the items from the key's minimum to its maximum, in the order of their whole keys. */
static int search(const struct subvolume *tree, struct btrfs_ioctl_search_key key,
                  item_visit *visit, struct touched *touched, struct err *err)
{
    OWNED struct btrfs_ioctl_search_args_v2 *found = malloc(sizeof(*found) + SEARCH_BYTES);
    if (!found)
        return err_no_memory(err);
    key.max_offset = key.max_transid = UINT64_MAX;
    key.nr_items = UINT32_MAX; /* as many as fit */

    for (;;) {
        *found = (struct btrfs_ioctl_search_args_v2){.key = key, .buf_size = SEARCH_BYTES};
        if (ioctl(tree->fd, BTRFS_IOC_TREE_SEARCH_V2, found) < 0)
            return err_from_errno(err, "search a subvolume");
        if (found->key.nr_items == 0)
            return 0;

        struct btrfs_ioctl_search_header header;
        const uint8_t *next = (const uint8_t *)found->buf;
        for (size_t i = 0; i < found->key.nr_items; i++, next += sizeof(header) + header.len) {
            memcpy(&header, next, sizeof(header));
            if (visit(touched, &header, next + sizeof(header), err) < 0)
                return -1;
        }
        key.min_objectid = header.objectid;
        key.min_offset = header.offset + 1;
        key.min_type = header.type + (key.min_offset == 0);
    }
}

static uint64_t *inodes_of(const struct buf *inodes)
{
    return (uint64_t *)inodes->data;
}

static int add_newer(const struct subvolume *tree, uint64_t transaction, struct touched *touched,
                     struct err *err)
{
    struct btrfs_ioctl_search_key newer = {.min_objectid = BTRFS_FIRST_FREE_OBJECTID,
                                           .max_objectid = BTRFS_LAST_FREE_OBJECTID,
                                           .max_type = UINT8_MAX,
                                           .min_transid = transaction + 1};
    return search(tree, newer, add_owner, touched, err);
}

static int add_folders_of(const struct subvolume *tree, uint64_t inode, struct touched *touched,
                          struct err *err)
{
    struct btrfs_ioctl_search_key links = {.min_objectid = inode,
                                           .max_objectid = inode,
                                           .min_type = BTRFS_INODE_REF_KEY,
                                           .max_type = BTRFS_INODE_EXTREF_KEY};
    return search(tree, links, add_parents, touched, err);
}

static void touched_free(struct touched *touched)
{
    tree_inodes_free(&touched->seen);
    buf_free(&touched->inodes);
}

int touched_list(const struct subvolume *a, const struct subvolume *b, struct buf *out_inodes,
                 struct err *err)
{
    uint64_t parting = find_parting(a, b);
    if (parting == 0)
        return err_set(err, ERR_UNSUPPORTED, "the trees have no known ancestor in common");

    CLEANUP(touched_free) struct touched touched = {0};
    if (add(&touched, BTRFS_FIRST_FREE_OBJECTID, err) < 0 ||
        add_newer(a, parting, &touched, err) < 0 || add_newer(b, parting, &touched, err) < 0)
        return -1;
    /* The list grows as we go, up to the top. */
    for (size_t i = 0; i < touched.seen.count; i++)
        if (add_folders_of(a, inodes_of(&touched.inodes)[i], &touched, err) < 0 ||
            add_folders_of(b, inodes_of(&touched.inodes)[i], &touched, err) < 0)
            return -1;

    if (touched.inodes.data)
        qsort(touched.inodes.data, touched.seen.count, sizeof(uint64_t), compare_u64);
    buf_append_span(out_inodes, buf_span(&touched.inodes));
    return out_inodes->failed ? err_no_memory(err) : 0;
}
