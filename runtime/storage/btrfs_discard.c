#include "runtime/storage/btrfs_discard.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"
#include "runtime/storage/backend.h"
#include "runtime/storage/quota.h"
#include "runtime/storage/subvolume.h"

#define INNER_NAME "folder"

struct bin_name {
    char text[24];
};

static struct bin_name bin_of(uint64_t subvolume)
{
    struct bin_name name;
    snprintf(name.text, sizeof(name.text), "%" PRIu64, subvolume);
    return name;
}

/* The move fails on a full filesystem, and if another worker has just removed the empty bin. */
int discard_move(struct storage *storage, int dir_fd, const char *name, struct err *err)
{
    OWNED_SUBVOLUME subvolume = {.fd = -1};
    OWNED_FD bin_fd = -1;
    if (subvolume_open(dir_fd, name, &subvolume, err) == 0 &&
        folder_make_at(storage_private_of(storage)->discarded_fd,
                       bin_of(subvolume.info.treeid).text, 0700, &bin_fd, err) == 0 &&
        renameat(dir_fd, name, bin_fd, INNER_NAME) == 0)
        return 0;
    return subvolume_remove(dir_fd, name, err);
}

static int remove_bin(int discarded_fd, const char *name, struct err *err)
{
    OWNED_FD bin_fd = openat(discarded_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (bin_fd < 0)
        return errno == ENOENT ? 0 : err_from_errno(err, "open " DISCARDED_NAME "/%s", name);
    if (subvolume_remove(bin_fd, INNER_NAME, err) < 0)
        return -1;
    unlinkat(discarded_fd, name, AT_REMOVEDIR);
    return 0;
}

int discard_finish(struct storage *storage, uint64_t qgroup, struct err *err)
{
    int discarded_fd = storage_private_of(storage)->discarded_fd;
    OWNED_BUF members = {0};
    if (quota_list_members(discarded_fd, qgroup, &members, err) < 0)
        return -1;
    for (size_t i = 0; i < members.length / sizeof(uint64_t); i++)
        if (remove_bin(discarded_fd, bin_of(((const uint64_t *)members.data)[i]).text, err) < 0)
            return -1;
    return 0;
}

int discard_finish_all(struct storage *storage, struct err *err)
{
    int discarded_fd = storage_private_of(storage)->discarded_fd;
    OWNED_DIR *bins = folder_list(discarded_fd);
    if (!bins)
        return err_from_errno(err, "list " DISCARDED_NAME);
    for (const struct dirent *entry; (entry = folder_next(bins));)
        if (remove_bin(discarded_fd, entry->d_name, err) < 0)
            return -1;
    return 0;
}
