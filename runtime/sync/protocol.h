/*
 * What a client and the workspace job in a sandbox say to each other, through the daemon's stream
 * "workspace". The client decides everything. The job keeps, for each path, its *base*: the version
 * that the host and the sandbox last had in common. Bases are among the sandbox's own files, so
 * they follow it through rollbacks, forks, snapshots and archives. And so the client distrusts
 * them.
 *
 * A message is u32 length | u8 type | fields, in the encoding of runtime/base/wire.h. Requests that
 * have an answer get any number of SYNC_PIECE, and then SYNC_DONE or SYNC_FAILED. The others either
 * succeed, or end the job. A later version only adds types, or fields at the end.
 */
#pragma once

#include "runtime/base/wire.h"
#include "runtime/sync/version.h"

#define SYNC_STATE_FOLDER "/var/lib/paddock"
/* Has the host's version of each path in conflict, or an empty file where that is no file. */
#define SYNC_THEIRS_FOLDER SYNC_STATE_FOLDER "/theirs"
/* A base's content is kept, for merging, if it is a file of text that is no longer than this. */
#define SYNC_MERGE_MAX_BYTES MIB
#define SYNC_ENTRIES_MAX 2000000
#define SYNC_ROWS_MAX_BYTES (512 * MIB)
/* Of content in one message. A file that may be merged needs only one. */
#define SYNC_CONTENT_MAX_BYTES SYNC_MERGE_MAX_BYTES
#define SYNC_MESSAGE_MAX_BYTES (SYNC_CONTENT_MAX_BYTES + SYNC_PATH_MAX + KIB)

enum sync_message {
    SYNC_LIST = 1,     /* answer: entries */
    SYNC_READ = 2,     /* path | u8 side | u64 max_bytes | u8 with content. Done: version */
    SYNC_CHANGES = 3,  /* answer: changes. Done: u64 how many paths are ignored */
    SYNC_COMMIT = 4,   /* answer: the refused, as changes. Done: u8 the entries have changed */
    SYNC_PUT = 5,      /* struct sync_put */
    SYNC_MORE = 6,     /* u8 has_more | content: the rest of a put */
    SYNC_RESTAMP = 7,  /* path | u8 flags | u64 stamp */
    SYNC_RESOLVE = 8,  /* path */
    SYNC_EXCLUDES = 9, /* rules */

    SYNC_PIECE = 64, /* the rest is a part of the answer */
    SYNC_DONE = 65,
    SYNC_FAILED = 66, /* an error, after which the job goes on */
};

/* integrations/cli/workspace/link.h explains these two. */
enum sync_side {
    SYNC_SANDBOX = 0,
    SYNC_BASE = 1,
    SYNC_THEIRS = 2,
};

enum sync_effect {
    SYNC_WRITES = 1 << 0,
    SYNC_SETS_BASE = 1 << 1,
    SYNC_SETS_THEIRS = 1 << 2,
};

enum sync_flag {
    SYNC_IGNORED = 1 << 0, /* by git, and there by --include: it is pulled, but never applied */
    SYNC_GITS = 1 << 1,    /* part of a git folder: no content is kept, and changes are not work */
    SYNC_AGENTS = 1 << 2,  /* applied, and with no uncommitted work of the user's in it */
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

struct sync_put {
    const char *path;
    uint8_t effects;
    uint8_t flags;
    uint8_t kind;
    bool has_expected;
    struct sync_version expected;
    uint64_t stamp;
    int64_t mtime_ns;
    bool has_more;
    struct span content;
};

/* A message is what is appended between these. */
size_t sync_message_begin(struct buf *out, enum sync_message type);
void sync_message_end(struct buf *out, size_t start);

/* A `_get` that meets a path which isn't plain, or an impossible version, fails the wire. */
const char *sync_path_get(struct wire *wire);
void sync_version_put(struct buf *out, const struct sync_version *version);
struct sync_version sync_version_get(struct wire *wire);
void sync_entry_put(struct buf *out, const struct sync_entry *entry);
struct sync_entry sync_entry_get(struct wire *wire);
void sync_change_put(struct buf *out, const struct sync_change *change);
/* All but the content, which is the rest of the message. */
void sync_put_put(struct buf *out, const struct sync_put *put);
struct sync_put sync_put_get(struct wire *wire);

/*
 * These append arrays of their structs, which point into `rows`. They return -1 if a row is
 * malformed, there are too many, or they should be in order and are not.
 */
int sync_entries_parse(struct span rows, struct buf *out_entries);
int sync_changes_parse(struct span rows, bool is_ordered, struct buf *out_changes);
