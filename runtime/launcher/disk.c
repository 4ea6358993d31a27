#include "runtime/launcher/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/fd.h"
#include "runtime/base/log.h"
#include "runtime/launcher/instance.h"

#define LOOK_INTERVAL_MS 1000
/* For the last mounts of a failed pool to go. */
#define RELEASE_WAIT_MS 20000
#define RELEASE_POLL_US 100000

static int open_storage(struct launcher *launcher, struct err *err)
{
    struct launcher_facts *facts = &launcher->facts;
    if (storage_open(&launcher->disk.options, &launcher->storage, err) < 0)
        return -1;
    facts->btrfs = launcher->storage->backend->kind == STORAGE_BTRFS;
    facts->limits_disk = launcher->storage->backend->enforces_limit;
    facts->freezes_trees_slowly = launcher->storage->freezes_slowly;
    snprintf(facts->storage_note, sizeof(facts->storage_note), "%s",
             launcher->storage->fallback_reason);
    return 0;
}

int disk_open(struct launcher *launcher, const struct arguments *arguments, const char *state_path,
              struct err *err)
{
    struct disk *disk = &launcher->disk;
    snprintf(disk->path, sizeof(disk->path), "%s/" STATE_STORAGE, state_path);
    disk->options = (struct storage_options){.kind = arguments->storage,
                                             .path = disk->path,
                                             .rootless = launcher->facts.rootless,
                                             .pool_mb = arguments->pool_mb};

    OWNED_FD fd = -1;
    if (folder_make_at(AT_FDCWD, STATE_STORAGE, 0700, &fd, err) < 0)
        return -1;
    if (open_storage(launcher, err) == 0)
        return 0;
    disk->wants_opening = err->errnum == ENOSPC || err->errnum == ESTALE;
    return disk->wants_opening ? 0 : -1;
}

static void end_instances(struct launcher *launcher)
{
    struct err err;
    struct sandbox_id id;
    OWNED_DIR *sockets = folder_list(launcher->instances_fd);
    for (const struct dirent *entry; sockets && (entry = folder_next(sockets));) {
        if (sandbox_id_parse(entry->d_name, &id) < 0)
            continue;
        launcher->facts.has_lost_writes = true;
        if (instance_stop(launcher, &id, true, &err) < 0)
            log_line("stop %s: %s", id.text, err.message);
    }
}

/* Returns whether that has changed what the daemon is to be told. */
static bool open_again(struct launcher *launcher)
{
    struct err err;
    int64_t deadline_ms = clock_monotonic_ms() + RELEASE_WAIT_MS;
    int result;
    while ((result = open_storage(launcher, &err)) < 0 && err.errnum == ESTALE) {
        end_instances(launcher);
        if (!launcher->facts.has_lost_writes || clock_monotonic_ms() > deadline_ms)
            break;
        usleep(RELEASE_POLL_US);
    }

    char *blocker = launcher->facts.blocker;
    const char *reason = result == 0 ? "" : err.message;
    launcher->disk.wants_opening = result < 0 && err.errnum == ENOSPC;
    if (strcmp(blocker, reason) == 0)
        return false;
    snprintf(blocker, sizeof(launcher->facts.blocker), "%s", reason);
    log_line("%s%s", result == 0 ? "sandboxes can run again" : "no sandbox can run: ", reason);
    return true;
}

void disk_mend(struct launcher *launcher)
{
    if (launcher->storage && storage_has_failed(launcher->storage)) {
        log_line("the pool has failed, as when the disk below it is full; mounting it anew");
        launcher->facts.has_lost_writes = true;
        end_instances(launcher);
        storage_abandon(TAKE(launcher->storage), &launcher->disk.options);
        launcher->disk.wants_opening = true;
    }
    if (launcher->disk.wants_opening)
        open_again(launcher);
}

int64_t disk_tend(struct launcher *launcher, bool *out_needs_restart)
{
    struct disk *disk = &launcher->disk;
    if (!disk->wants_opening && !(launcher->storage && launcher->facts.btrfs))
        return INT64_MAX;
    if (clock_monotonic_ms() >= disk->due_ms) {
        *out_needs_restart =
            disk->wants_opening ? open_again(launcher) : storage_has_failed(launcher->storage);
        disk->due_ms = clock_monotonic_ms() + LOOK_INTERVAL_MS;
    }
    return disk->due_ms;
}
