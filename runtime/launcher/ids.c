#include "runtime/launcher/ids.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/fd.h"

/* An empty file. A lock on its Nth byte takes the Nth range, and ends with the sandbox's init. */
#define LOCK_PATH "/run/paddock-ids.lock"

static int lock_byte(int fd, int command, short type, uint32_t index, short *out_type)
{
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
    int result = fcntl(fd, command, &lock);
    *out_type = lock.l_type;
    return result;
}

/*
 * A read lock, so that the descriptor that init holds is useless. Others can take the same one, so
 * we look for them afterwards. At worst, two of us both move on.
 */
static int take_range(int fd, uint32_t index, bool *out_taken)
{
    short other;
    if (lock_byte(fd, F_OFD_SETLK, F_RDLCK, index, &other) < 0 ||
        lock_byte(fd, F_OFD_GETLK, F_WRLCK, index, &other) < 0)
        return -1;
    *out_taken = other == F_UNLCK;
    return *out_taken ? 0 : lock_byte(fd, F_OFD_SETLK, F_UNLCK, index, &other);
}

int ids_reserve(const struct ids *ids, struct id_range *out_range, struct err *err)
{
    if (ids->scheme != IDS_OWN) {
        *out_range = (struct id_range){geteuid(), getegid(), -1};
        return 0;
    }

    OWNED_FD fd = open(LOCK_PATH, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return err_from_errno(err, "open %s", LOCK_PATH);

    uint32_t start;
    id_random_bytes(&start, sizeof(start));
    for (uint32_t step = 0; step < IDS_RANGE_COUNT; step++) {
        uint32_t index = (start % IDS_RANGE_COUNT + step) % IDS_RANGE_COUNT;
        bool taken;
        if (take_range(fd, index, &taken) < 0)
            return err_from_errno(err, "lock %s", LOCK_PATH);
        if (taken) {
            uint32_t first = IDS_FIRST + index * IDS_PER_SANDBOX;
            *out_range = (struct id_range){first, first, fd_take(&fd)};
            return 0;
        }
    }
    return err_set(err, ERR_LIMIT,
                   "This host runs %u sandboxes, which is all that it has user ids "
                   "for. Stop or delete some.",
                   IDS_RANGE_COUNT);
}

void id_range_release(struct id_range *range)
{
    fd_close(&range->hold_fd);
}

static int write_map(const struct ids *ids, pid_t pid, const char *name, uint32_t root,
                     struct id_span others, struct err *err)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
    if (ids->scheme == IDS_SHARED)
        return file_printf_at(AT_FDCWD, path, err, "0 %u 1\n1 %u %u", root, others.first,
                              others.count);
    return file_printf_at(AT_FDCWD, path, err, "0 %u %u", root,
                          ids->scheme == IDS_OWN ? IDS_PER_SANDBOX : 1);
}

int ids_map(const struct ids *ids, const struct id_range *range, pid_t pid, struct err *err)
{
    if (write_map(ids, pid, "uid_map", range->root_uid, ids->subuids, err) < 0)
        return -1;
    return write_map(ids, pid, "gid_map", range->root_gid, ids->subgids, err);
}
