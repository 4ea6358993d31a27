#include "runtime/storage/folders_copy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "runtime/base/fd.h"
#include "runtime/storage/folders_index.h"
#include "runtime/storage/tree_inodes.h"

#define COPY_CPU_SECONDS 600

/* The child's descriptors. */
enum {
    SOURCE_FD,
    HOLDER_FD,
    REPLACED_FD,
    FD_COUNT
};

struct order {
    uint32_t previous;
    uint32_t serial;
    bool has_replaced;
    struct boot_id boot;
};

/* A scan of the live folder, matched with the tree that the index is about. */
struct comparison {
    struct tree_list live;
    struct tree_list index;
    struct tree_twins twins;
    struct index_subject subject;
    struct index_match match;
};

static void comparison_free(struct comparison *comparison)
{
    tree_list_free(&comparison->live);
    tree_list_free(&comparison->index);
    fd_close(&comparison->twins.top_fd);
    free(comparison->twins.numbers);
}

#define OWNED_COMPARISON CLEANUP(comparison_free) struct comparison

struct tree_name folders_tree_name(uint32_t serial)
{
    struct tree_name name;
    snprintf(name.text, sizeof(name.text), "%" PRIu32, serial);
    return name;
}

int folders_open_tree(int holder_fd, uint32_t serial)
{
    return openat(holder_fd, folders_tree_name(serial).text,
                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static struct index_subject subject_of(const struct order *order, uint32_t serial, int tree_fd)
{
    struct stat status;
    return (struct index_subject){serial, fstat(tree_fd, &status) < 0 ? 0 : status.st_ino,
                                  order->boot};
}

static int compare(struct comparison *self, const struct order *order, int live_fd, struct err *err)
{
    if (tree_list_scan(&self->live, live_fd, true, err) < 0)
        return -1;
    self->twins.list = &self->index;
    self->twins.numbers = calloc(tree_list_count(&self->live), sizeof(uint32_t));
    if (!self->twins.numbers)
        return err_no_memory(err);

    self->twins.top_fd = folders_open_tree(HOLDER_FD, order->previous);
    if (self->twins.top_fd < 0)
        return 0;
    self->subject = subject_of(order, order->previous, self->twins.top_fd);
    folders_index_read(HOLDER_FD, &self->subject, &self->index);
    return folders_index_match(&self->live, live_fd, &self->twins, &self->match, err);
}

static int run_live(const void *context, struct tree_result *result, struct err *err)
{
    const struct order *order = context;
    OWNED_COMPARISON found = {.twins.top_fd = -1};
    if (compare(&found, order, SOURCE_FD, err) < 0)
        return -1;
    if (found.match.is_unchanged) {
        if (found.match.trusts_more &&
            folders_index_write(HOLDER_FD, &found.subject, &found.live, err) == 0)
            folders_index_publish(HOLDER_FD);
        return 0;
    }

    OWNED_FD to_fd = -1;
    if (folder_make_at(HOLDER_FD, STAGED_NAME, 0700, &to_fd, err) < 0)
        return -1;
    struct tree_copy copy = {&found.live, SOURCE_FD, to_fd, .is_live = true, .twins = found.twins};
    struct index_subject subject = subject_of(order, order->serial, to_fd);
    result->made = true;
    if (tree_copy(&copy, &result->bytes, err) < 0)
        return -1;
    return folders_index_write(HOLDER_FD, &subject, &found.live, err);
}

static int stage(struct tree_list *list, struct tree_twins twins, struct tree_result *result,
                 struct err *err)
{
    OWNED_FD to_fd = -1;
    if (folder_make_at(HOLDER_FD, STAGED_NAME, 0700, &to_fd, err) < 0)
        return -1;
    return tree_copy(&(struct tree_copy){list, SOURCE_FD, to_fd, .twins = twins}, &result->bytes,
                     err);
}

static int run_linked(UNUSED const void *context, struct tree_result *result, struct err *err)
{
    OWNED_TREE_LIST list = {0};
    if (tree_list_scan(&list, SOURCE_FD, false, err) < 0)
        return -1;
    OWNED uint32_t *numbers = calloc(tree_list_count(&list), sizeof(*numbers));
    if (!numbers)
        return err_no_memory(err);
    for (uint32_t number = 0; number < tree_list_count(&list); number++)
        numbers[number] = number;
    return stage(&list, (struct tree_twins){&list, SOURCE_FD, numbers}, result, err);
}

/* Maps each frozen inode that a live file is equal to, to that file's entry. */
static int map_live_files(const struct comparison *found, struct tree_inodes *table,
                          struct err *err)
{
    OWNED_TREE_CURSOR cursor = tree_cursor_of(&found->index, found->twins.top_fd);
    for (uint32_t number = 1; number < tree_list_count(&found->live); number++) {
        uint32_t twin = found->twins.numbers[number];
        struct stat status;
        if (twin != TREE_NONE && S_ISREG(tree_list_at(&found->live, number)->mode) &&
            tree_cursor_stat(&cursor, twin, &status) == 0 &&
            tree_inodes_set(table, status.st_ino, number, err) < 0)
            return -1;
    }
    return 0;
}

static int run_thawed(const void *context, struct tree_result *result, struct err *err)
{
    const struct order *order = context;
    OWNED_TREE_LIST list = {0};
    if (tree_list_scan(&list, SOURCE_FD, false, err) < 0)
        return -1;

    /* A live folder that can't even be listed must still be replaceable. */
    OWNED_COMPARISON found = {.twins.top_fd = -1};
    OWNED_TREE_INODES live_files = {0};
    if (!order->has_replaced || compare(&found, order, REPLACED_FD, err) < 0 ||
        map_live_files(&found, &live_files, err) < 0)
        return stage(&list, (struct tree_twins){0}, result, err);

    OWNED uint32_t *numbers = calloc(tree_list_count(&list), sizeof(*numbers));
    if (!numbers)
        return err_no_memory(err);
    for (uint32_t number = 1; number < tree_list_count(&list); number++)
        numbers[number] = tree_inodes_get(&live_files, tree_list_at(&list, number)->inode);
    return stage(&list, (struct tree_twins){&found.live, REPLACED_FD, numbers}, result, err);
}

static int run_index(const void *context, UNUSED struct tree_result *result, struct err *err)
{
    const struct order *order = context;
    OWNED_TREE_LIST list = {0};
    OWNED_FD tree_fd = folders_open_tree(HOLDER_FD, order->serial);
    struct statfs filesystem;
    if (tree_fd < 0 || fstatfs(SOURCE_FD, &filesystem) < 0)
        return err_from_errno(err, "open the tree");
    if (tree_list_scan(&list, SOURCE_FD, true, err) < 0)
        return -1;
    if (filesystem.f_type == TMPFS_MAGIC) /* see tree_file_may_change_unseen() */
        folders_index_doubt_contents(&list);

    struct index_subject subject = subject_of(order, order->serial, tree_fd);
    return folders_index_write(HOLDER_FD, &subject, &list, err);
}

static int run_job(struct tree_job job, struct order order, struct tree_result *out_result,
                   struct err *err)
{
    struct tree_result unused;
    order.boot = folders_index_boot();
    job.context = &order;
    job.fd_count = order.has_replaced ? FD_COUNT : REPLACED_FD;
    job.cpu_seconds = COPY_CPU_SECONDS;
    return tree_child_run(&job, out_result ? out_result : &unused, err);
}

int folders_copy_live(int holder_fd, int live_fd, uint32_t previous, uint32_t serial,
                      struct tree_result *out_result, struct err *err)
{
    struct tree_job job = {.run = run_live, .fds = {live_fd, holder_fd}, .copies = true};
    return run_job(job, (struct order){.previous = previous, .serial = serial}, out_result, err);
}

static int stage_empty(int holder_fd, struct err *err)
{
    return mkdirat(holder_fd, STAGED_NAME, 0700) < 0 ? err_from_errno(err, "create a folder") : 0;
}

int folders_copy_linked(int holder_fd, int tree_fd, struct err *err)
{
    if (tree_fd < 0)
        return stage_empty(holder_fd, err);
    struct tree_job job = {.run = run_linked, .fds = {tree_fd, holder_fd}, .copies = true};
    return run_job(job, (struct order){0}, NULL, err);
}

int folders_copy_thawed(int holder_fd, int tree_fd, int live_fd, struct err *err)
{
    if (tree_fd < 0)
        return stage_empty(holder_fd, err);
    struct tree_job job = {.run = run_thawed, .fds = {tree_fd, holder_fd, live_fd}, .copies = true};
    struct order order = {.previous = folders_index_serial(holder_fd),
                          .has_replaced = live_fd >= 0};
    return run_job(job, order, NULL, err);
}

int folders_index_thawed(int holder_fd, int live_fd, uint32_t serial, struct err *err)
{
    struct tree_job job = {.run = run_index, .fds = {live_fd, holder_fd}};
    return run_job(job, (struct order){.serial = serial}, NULL, err);
}
