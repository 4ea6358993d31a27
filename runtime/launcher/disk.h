/*
 * Keeps the storage open. When the disk below a pool fills up, btrfs gives up on it, and takes no
 * more writes until it is mounted anew. For the pool that is a power cut, and is handled like one:
 * all instances end, and it comes back as of its last commit. Without room for that, the daemon is
 * told why no sandbox can run, until there is.
 */
#pragma once

#include <limits.h>

#include "runtime/launcher/arguments.h"

struct launcher;

struct disk {
    char path[PATH_MAX];
    struct storage_options options;
    bool wants_opening;
    int64_t due_ms;
};

/* Also succeeds, without `launcher->storage`, if disk_mend() may yet open it. */
int disk_open(struct launcher *launcher, const struct arguments *arguments, const char *state_path,
              struct err *err);

/* While there is no daemon and no worker: mounts a pool anew if it needs that. */
void disk_mend(struct launcher *launcher);

/* While there are. Returns when to call again, and says if they must end for the storage's sake. */
int64_t disk_tend(struct launcher *launcher, bool *out_needs_restart);
