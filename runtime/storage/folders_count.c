/* The file has the lines "version 1" and "bytes N". */
#include "runtime/storage/folders_count.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/storage/folders_copy.h"
#include "runtime/storage/tree_inodes.h"
#include "runtime/storage/tree_list.h"
#include "runtime/storage/tree_walk.h"

#define COUNT_NAME "count"
#define COUNT_VERSION 1
#define COUNT_MAX_BYTES 64
#define COUNT_CPU_SECONDS 600
#define HOLDER_FD 0
/* In place of a number of links: the inode has been dealt with. */
#define DECIDED UINT32_MAX

struct order {
    struct span serials;
    uint32_t serial;
};

bool folders_count_read(int holder_fd, uint64_t *out_bytes)
{
    OWNED_BUF text = {0};
    struct err ignored;
    uint64_t version;
    return file_read_at(holder_fd, COUNT_NAME, COUNT_MAX_BYTES, &text, &ignored) == 0 &&
           text.length > 0 && text.data[text.length - 1] == '\n' &&
           text_find_u64(buf_string(&text), "version", &version) == 0 && version == COUNT_VERSION &&
           text_find_u64(buf_string(&text), "bytes", out_bytes) == 0;
}

void folders_count_forget(int holder_fd)
{
    unlinkat(holder_fd, COUNT_NAME, 0);
}

void folders_count_write(int holder_fd, uint64_t bytes)
{
    folders_count_forget(holder_fd);
    OWNED_FD fd = openat(holder_fd, COUNT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && dprintf(fd, "version %d\nbytes %" PRIu64 "\n", COUNT_VERSION, bytes) < 0)
        folders_count_forget(holder_fd);
}

static int list_tree(uint32_t serial, struct tree_list *list, struct err *err)
{
    OWNED_FD fd = folders_open_tree(HOLDER_FD, serial);
    if (fd < 0)
        return err_from_errno(err, "open tree %" PRIu32, serial);
    return tree_list_scan(list, fd, false, err);
}

static int run_all(const void *context, struct tree_result *result, struct err *err)
{
    const struct order *order = context;
    const uint32_t *serials = (const void *)order->serials.data;
    OWNED_TREE_INODES seen = {0};
    for (size_t i = 0; i < order->serials.length / sizeof(*serials); i++) {
        OWNED_TREE_LIST list = {0};
        if (list_tree(serials[i], &list, err) < 0)
            return -1;
        for (uint32_t number = 0; number < tree_list_count(&list); number++) {
            const struct tree_entry *entry = tree_list_at(&list, number);
            if (tree_inodes_get(&seen, entry->inode) != 0)
                continue;
            if (!S_ISDIR(entry->mode) && entry->links > 1 &&
                tree_inodes_set(&seen, entry->inode, DECIDED, err) < 0)
                return -1;
            result->bytes += tree_walk_cost(entry->blocks);
        }
    }
    return 0;
}

/* What one tree may be alone in having. */
struct candidates {
    struct tree_list list;
    struct tree_inodes open; /* those with links outside the tree: the number of an entry */
    size_t open_count;
    uint64_t bytes;
};

static void candidates_free(struct candidates *candidates)
{
    tree_list_free(&candidates->list);
    tree_inodes_free(&candidates->open);
}

static int find_candidates(struct candidates *self, struct err *err)
{
    OWNED_TREE_INODES links = {0};
    for (uint32_t number = 0; number < tree_list_count(&self->list); number++) {
        const struct tree_entry *entry = tree_list_at(&self->list, number);
        uint32_t seen = tree_inodes_get(&links, entry->inode) + 1;
        if (seen == 1)
            self->bytes += tree_walk_cost(entry->blocks);
        if (S_ISDIR(entry->mode) || (seen == 1 && entry->links == 1))
            continue;

        bool was_open = seen > 1 && tree_inodes_get(&self->open, entry->inode) != DECIDED;
        bool is_open = seen < entry->links;
        self->open_count = self->open_count - was_open + is_open;
        if (tree_inodes_set(&links, entry->inode, seen, err) < 0 ||
            tree_inodes_set(&self->open, entry->inode, is_open ? number : DECIDED, err) < 0)
            return -1;
    }
    return 0;
}

static int strike_out(struct candidates *self, uint32_t serial, struct err *err)
{
    OWNED_TREE_LIST other = {0};
    if (list_tree(serial, &other, err) < 0)
        return -1;
    for (uint32_t i = 1; i < tree_list_count(&other); i++) {
        uint64_t inode = tree_list_at(&other, i)->inode;
        uint32_t number = tree_inodes_get(&self->open, inode);
        if (number == TREE_NONE || number == DECIDED)
            continue;
        self->bytes -= tree_walk_cost(tree_list_at(&self->list, number)->blocks);
        self->open_count--;
        if (tree_inodes_set(&self->open, inode, DECIDED, err) < 0)
            return -1;
    }
    return 0;
}

static int compare_distances(const void *a, const void *b, void *origin)
{
    int64_t serial = *(const uint32_t *)origin;
    int64_t difference =
        llabs(*(const uint32_t *)a - serial) - llabs(*(const uint32_t *)b - serial);
    return (difference > 0) - (difference < 0);
}

/* A file with links elsewhere is nearly always in a neighbour, so few trees are walked. */
static int run_own(const void *context, struct tree_result *result, struct err *err)
{
    const struct order *order = context;
    uint32_t serial = order->serial;
    CLEANUP(candidates_free) struct candidates candidates = {0};
    if (list_tree(serial, &candidates.list, err) < 0 || find_candidates(&candidates, err) < 0)
        return -1;

    OWNED_BUF sorted = {0};
    buf_append_span(&sorted, order->serials);
    uint32_t *others = (void *)sorted.data;
    size_t count = sorted.length / sizeof(*others);
    if (sorted.failed)
        return err_no_memory(err);
    if (count > 1)
        qsort_r(others, count, sizeof(*others), compare_distances, &serial);
    for (size_t i = 0; i < count && candidates.open_count > 0; i++)
        if (others[i] != serial && strike_out(&candidates, others[i], err) < 0)
            return -1;
    result->bytes = candidates.bytes;
    return 0;
}

static int run_job(struct tree_job job, int holder_fd, uint64_t *out_bytes, struct err *err)
{
    struct tree_result result;
    job.fds[HOLDER_FD] = holder_fd;
    job.fd_count = 1;
    job.cpu_seconds = COUNT_CPU_SECONDS;
    if (tree_child_run(&job, &result, err) < 0)
        return -1;
    *out_bytes = result.bytes;
    return 0;
}

int folders_count_all(int holder_fd, struct span serials, uint64_t *out_bytes, struct err *err)
{
    struct order order = {.serials = serials};
    return run_job((struct tree_job){.run = run_all, .context = &order}, holder_fd, out_bytes, err);
}

int folders_count_own(int holder_fd, struct span serials, uint32_t serial, uint64_t *out_bytes,
                      struct err *err)
{
    struct order order = {serials, serial};
    return run_job((struct tree_job){.run = run_own, .context = &order}, holder_fd, out_bytes, err);
}
