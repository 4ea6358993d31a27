/*
 * What a client and the workspace job in a sandbox say to each other, through the daemon's stream
 * "workspace". The client decides everything. The job keeps, for each path, its *base*: the version
 * that the host and the sandbox last had in common. Bases are among the sandbox's own files, so
 * they follow it through rollbacks, forks, snapshots and archives. And so the client distrusts
 * them.
 */
#pragma once

#include "runtime/sync/version.h"

#define SYNC_STATE_FOLDER "/var/lib/paddock"
/* Has the host's version of each path in conflict, or an empty file where that is no file. */
#define SYNC_THEIRS_FOLDER SYNC_STATE_FOLDER "/theirs"
/* A base's content is kept, for merging, if it is a file of text that is no longer than this. */
#define SYNC_MERGE_MAX_BYTES MIB
#define SYNC_ENTRIES_MAX 2000000

enum sync_flag {
    SYNC_IGNORED = 1 << 0, /* by git, and there by --include: it is pulled, but never applied */
    SYNC_GITS = 1 << 1,    /* part of a git folder: no content is kept, and changes are not work */
};

struct sync_entry {
    const char *path;
    uint8_t flags;
    struct sync_version base; /* may be nothing, if it is in conflict */
    uint64_t stamp; /* of the host's file when it was `theirs`, or else `base`; 0 if unknown */
    bool has_conflict;
    struct sync_version theirs; /* what the host had at the conflict */
};

/* A path whose file in the sandbox is not its base. */
struct sync_change {
    const char *path;
    struct sync_version version;
};
