/* Runs the walks of tree_walk.c in a confined child. */
#include "runtime/storage/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/tree_child.h"
#include "runtime/storage/tree_walk.h"

#define MEASURE_CPU_SECONDS 120

static int run_empty(UNUSED const void *context, UNUSED struct tree_result *result, struct err *err)
{
    return tree_walk_empty(0, err);
}

static int run_measure(UNUSED const void *context, struct tree_result *result, struct err *err)
{
    return tree_walk_measure(0, &result->bytes, err);
}

static int open_top(int dir_fd, const char *name, int *out_fd, struct statx *out_status,
                    struct err *err)
{
    OWNED_FD fd = openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "it does not exist");
    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, out_status) < 0)
        return err_from_errno(err, "open it");
    if (out_status->stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return err_set(err, ERR_CONFLICT, "something is mounted there");
    *out_fd = fd_take(&fd);
    return 0;
}

int tree_remove(int dir_fd, const char *name, struct err *err)
{
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT ||
        (errno == ENOTDIR && unlinkat(dir_fd, name, 0) == 0))
        return 0;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return err_from_errno(err, "remove %s", name);

    OWNED_FD top_fd = -1;
    struct statx status;
    if (open_top(dir_fd, name, &top_fd, &status, err) < 0)
        return err_wrap(err, "remove %s", name);
    if (tree_walk_make_writable(dir_fd, name) < 0)
        return err_from_errno(err, "remove %s", name);

    struct tree_job job = {.run = run_empty, .fds = {top_fd}, .fd_count = 1};
    struct tree_result unused;
    if (tree_child_run(&job, &unused, err) < 0)
        return err_wrap(err, "remove %s", name);
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return err_from_errno(err, "remove %s", name);
    return 0;
}

int tree_measure(int dir_fd, const char *name, uint64_t *out_bytes, struct err *err)
{
    OWNED_FD top_fd = -1;
    struct statx status;
    if (open_top(dir_fd, name, &top_fd, &status, err) < 0)
        return err_wrap(err, "measure %s", name);

    struct tree_job job = {
        .run = run_measure, .fds = {top_fd}, .fd_count = 1, .cpu_seconds = MEASURE_CPU_SECONDS};
    struct tree_result below = {0};
    if (S_ISDIR(status.stx_mode) && tree_child_run(&job, &below, err) < 0)
        return err_wrap(err, "measure %s", name);

    *out_bytes = tree_walk_cost(status.stx_blocks) + below.bytes;
    return 0;
}
