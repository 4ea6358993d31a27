/*
 * A stamp stands for a file's content. But times come from a clock that ticks, so a second write
 * within one tick may leave the status as it was. Content is read only once that tick is over.
 */
#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "integrations/cli/workspace/project.h"
#include "runtime/base/fd.h"

/* FAT has the coarsest times. */
#define COARSEST_SECONDS 2
#define PAUSE_US 1000
#define PAUSES_MAX 25

uint64_t project_stamp_of(struct span bytes)
{
    uint64_t stamp;
    struct sync_hash hash = sync_version_of(SYNC_FILE, bytes).hash;
    memcpy(&stamp, hash.bytes, sizeof(stamp));
    return stamp ?: 1;
}

uint64_t project_stamp(const struct stat *status)
{
    /* Not the device, whose number may differ after a restart. */
    const uint64_t parts[] = {
        status->st_ino,
        status->st_mode,
        (uint64_t)status->st_size,
        (uint64_t)status->st_mtim.tv_sec,
        (uint64_t)status->st_mtim.tv_nsec,
        (uint64_t)status->st_ctim.tv_sec,
        (uint64_t)status->st_ctim.tv_nsec,
    };
    return project_stamp_of(span_of(parts, sizeof(parts)));
}

bool project_stamp_is_racy(const struct stat *status)
{
    struct timespec now;
    const struct timespec *changed = &status->st_ctim;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (changed->tv_sec < now.tv_sec - COARSEST_SECONDS ||
        changed->tv_sec > now.tv_sec + COARSEST_SECONDS)
        return false;
    return changed->tv_nsec == 0 || changed->tv_sec > now.tv_sec ||
           (changed->tv_sec == now.tv_sec && changed->tv_nsec >= now.tv_nsec);
}

int project_open_file(const struct project *project, const char *path, int *out_fd,
                      struct stat *out_status, uint64_t *out_stamp, struct err *err)
{
    struct stat status = {0};
    OWNED_FD fd = sync_path_open(project_fd(project), path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    bool is_gone =
        fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENXIO);
    if (!is_gone && (fd < 0 || fstat(fd, &status) < 0))
        return err_from_errno(err, "read %s", path);
    if (!S_ISREG(status.st_mode))
        return err_set(err, ERR_NOT_FOUND, "%s is no file any more", path);

    /* A write during the pause changes the stamp, or else is there to be read. */
    bool is_racy = project_stamp_is_racy(&status);
    for (int i = 0; is_racy && status.st_ctim.tv_nsec != 0 && i < PAUSES_MAX; i++) {
        usleep(PAUSE_US);
        is_racy = project_stamp_is_racy(&status);
    }
    *out_stamp = is_racy ? 0 : project_stamp(&status);
    *out_status = status;
    *out_fd = fd_take(&fd);
    return 0;
}
