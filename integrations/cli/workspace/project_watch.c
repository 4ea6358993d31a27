#include "integrations/cli/workspace/project_watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "integrations/cli/workspace/place.h"
#include "runtime/base/fd.h"

/* Writes through a mapping show only when it is closed. */
#define EVENTS                                                                                   \
    (IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | \
     IN_MOVE_SELF | IN_EXCL_UNLINK)
#define ARRIVALS (IN_CREATE | IN_MOVED_TO)
/* Something that writes without a pause must not keep us reading. */
#define READS_MAX 256

struct firing {
    int id;
    bool is_claimed;
};

/* Another machine can change these, of which this kernel hears nothing. */
static const uint32_t shared_file_systems[] = {
    0x00006969, /* NFS */
    0x00c36400, /* Ceph */
    0x01021997, /* 9p: WSL2's drives, and Lima */
    0x01161970, /* GFS2 */
    0x0bd00bd0, /* Lustre */
    0x5346414f, /* OpenAFS */
    0x65735546, /* FUSE, with sshfs and virtiofs */
    0x6b414653, /* AFS */
    0x7461636f, /* OCFS2 */
    0x786f4256, /* VirtualBox */
    0x7c7c6673, /* Parallels */
    0xfe534d42, /* SMB2 */
    0xff534d42, /* CIFS */
};

void watch_start(struct watch *watch)
{
    watch->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watch->fd < 0)
        watch->obstacle = "no inotify instance is left (see fs.inotify.max_user_instances)";
}

void watch_free(struct watch *watch)
{
    fd_close(&watch->fd);
    buf_free(&watch->fired);
}

static bool is_shared(int fd)
{
    struct statfs status;
    if (fstatfs(fd, &status) < 0)
        return true;
    for (size_t i = 0; i < ARRAY_LENGTH(shared_file_systems); i++)
        if ((uint32_t)status.f_type == shared_file_systems[i])
            return true;
    return false;
}

/* Returns what is in the way, or NULL. */
static const char *try_add(const struct watch *watch, struct watch_set *set, int fd,
                           uint32_t events)
{
    if (is_shared(fd))
        return "it is on a shared file system";

    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    int id = inotify_add_watch(watch->fd, path, events | IN_MASK_ADD);
    if (id < 0 && errno == EACCES)
        return NULL; /* nor can it be read, and its folder hears if that changes */
    if (id < 0 && errno == ENOSPC)
        return "no inotify watch is left (see fs.inotify.max_user_watches)";
    buf_append(&set->ids, &id, sizeof(id));
    return id < 0 || set->ids.failed ? "inotify fails" : NULL;
}

static void add(struct watch *watch, struct watch_set *set, int fd, uint32_t events)
{
    const char *obstacle = watch->fd < 0 ? watch->obstacle : try_add(watch, set, fd, events);
    if (obstacle)
        watch->obstacle = obstacle;
    set->is_blind |= obstacle || watch->fd < 0;
}

void watch_add_fd(struct watch *watch, struct watch_set *set, int fd)
{
    add(watch, set, fd, EVENTS);
}

void watch_add_path(struct watch *watch, struct watch_set *set, const char *path)
{
    char nearest[PATH_MAX];
    snprintf(nearest, sizeof(nearest), "%s", path);
    for (uint32_t events = EVENTS; watch->fd >= 0; events = ARRIVALS) {
        OWNED_FD fd = open(nearest, O_PATH | O_CLOEXEC);
        if (fd >= 0)
            add(watch, set, fd, events);
        if (fd >= 0 || errno != ENOENT || !place_go_up(nearest))
            return;
    }
}

void watch_set_clear(struct watch_set *set)
{
    buf_free(&set->ids);
    set->is_blind = false;
}

static int compare_firings(const void *a, const void *b)
{
    int first = ((const struct firing *)a)->id;
    int second = ((const struct firing *)b)->id;
    return (first > second) - (first < second);
}

static void sort_uniquely(struct buf *fired)
{
    struct firing *firings = (struct firing *)fired->data;
    size_t count = fired->length / sizeof(*firings);
    size_t kept = 0;
    if (count > 0)
        qsort(firings, count, sizeof(*firings), compare_firings);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || firings[kept - 1].id != firings[i].id)
            firings[kept++] = firings[i];
    buf_truncate(fired, kept * sizeof(*firings));
}

bool watch_collect(struct watch *watch)
{
    buf_free(&watch->fired);
    watch->has_overflowed = false;
    for (int reads = 0; watch->fd >= 0; reads++) {
        _Alignas(struct inotify_event) char events[16 * KIB];
        ssize_t length = TEMP_FAILURE_RETRY(read(watch->fd, events, sizeof(events)));
        if (length < 0 && errno == EAGAIN)
            break;
        if (length <= 0 || reads == READS_MAX) {
            watch->has_overflowed = true;
            break;
        }
        for (const char *next = events; next < events + length;) {
            const struct inotify_event *event = (const void *)next;
            next += sizeof(*event) + event->len;
            watch->has_overflowed |= (event->mask & IN_Q_OVERFLOW) != 0;
            buf_append(&watch->fired, &(struct firing){.id = event->wd}, sizeof(struct firing));
        }
    }
    watch->has_overflowed |= watch->fired.failed;
    sort_uniquely(&watch->fired);
    return watch->has_overflowed || watch->fired.length > 0;
}

bool watch_has_fired(struct watch *watch, const struct watch_set *set)
{
    bool has_fired = set->is_blind || watch->has_overflowed;
    const int *ids = (const int *)set->ids.data;
    size_t count = watch->fired.length / sizeof(struct firing);
    for (size_t i = 0; count > 0 && i < set->ids.length / sizeof(*ids); i++) {
        struct firing *firing = bsearch(&(struct firing){.id = ids[i]}, watch->fired.data, count,
                                        sizeof(*firing), compare_firings);
        if (firing)
            has_fired = firing->is_claimed = true;
    }
    return has_fired;
}

void watch_sweep(struct watch *watch)
{
    const struct firing *firings = (const struct firing *)watch->fired.data;
    for (size_t i = 0; i < watch->fired.length / sizeof(*firings); i++)
        if (!firings[i].is_claimed)
            inotify_rm_watch(watch->fd, firings[i].id);
}
