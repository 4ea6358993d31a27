/*
 * The stream "workspace": the client's hands in one sandbox. While it is open no other is, and the
 * sandbox takes no step and no checkpoint, so don't keep it open for a person. Processes there may
 * still write. All that it returns is checked for form, and is worth no more than the sandbox's
 * word.
 */
#pragma once

#include "integrations/cli/daemon.h"
#include "runtime/sync/protocol.h"

/* Where the streams of one command go. */
struct link_target {
    const struct daemon *daemon;
    const char *policy; /* the value of --policy, or NULL */
    const char *key;    /* project_key() */
};

/* Of puts that are not committed, some may take effect, each as a whole. Accepts NULL. */
struct link;
void link_close(struct link **link);
#define OWNED_LINK CLEANUP(link_close) struct link

/* `sandbox` is an id, a name, or NULL for the daemon to choose among the project's. It is woken. */
int link_open(const struct link_target *target, const char *sandbox, struct link **out_link,
              struct err *err);
const char *link_sandbox_id(const struct link *link);
const char *link_sandbox_name(const struct link *link);
/* An array of the names of the project's other sandboxes. */
const json_t *link_others(const struct link *link);
/* Nothing has run there yet, so its files are their bases, and may become a base for others. */
bool link_is_fresh(const struct link *link);

/* As of the opening or the last commit, in strcmp()'s order. They hold until the next commit. */
const struct sync_entry *link_entries(const struct link *link, size_t *out_count);
const struct sync_entry *link_find(const struct link *link, const char *path);

/* Reading. Each waits for its answer, and sees the puts before it. */

enum link_side {
    LINK_SANDBOX = SYNC_SANDBOX,
    LINK_BASE = SYNC_BASE,     /* ERR_NOT_FOUND if its content is not kept */
    LINK_THEIRS = SYNC_THEIRS, /* the copy in SYNC_THEIRS_FOLDER */
};
typedef int link_sink(void *context, struct span piece, struct err *err);
/*
 * `out_version` is that of the bytes which came, as hashed here. With no `sink` none come, and it
 * is the sandbox's word. More than `max_bytes` is ERR_LIMIT. After that error or ERR_NOT_FOUND, the
 * link is still good.
 */
int link_read(struct link *link, const char *path, enum link_side side, uint64_t max_bytes,
              link_sink *sink, void *context, struct sync_version *out_version, struct err *err);
/* The sandbox's word on what is there, which may be nothing. */
int link_look(struct link *link, const char *path, enum link_side side,
              struct sync_version *out_version, struct err *err);
/* A sink whose context is a struct buf. */
int link_sink_buf(void *buf, struct span piece, struct err *err);

/*
 * What differs from its base, in strcmp()'s order; they hold until the link is closed. A path with
 * no base is left out if it is a folder, or the sandbox's own .gitignore files or `excludes` ignore
 * it. Of git folders, only the top one's config and hooks are listed. `out_ignored_count` is
 * optional.
 */
int link_changes(struct link *link, const struct sync_change **out_changes, size_t *out_count,
                 uint64_t *out_ignored_count, struct err *err);

/* Changing. These only queue, so that thousands need no more round trips than one. */

enum link_effect {
    /* The sandbox's file becomes it. Folders that this empties go too. */
    LINK_WRITES = SYNC_WRITES,
    /* This ends any conflict. A base of nothing removes the entry. */
    LINK_SETS_BASE = SYNC_SETS_BASE,
    /* The path is in conflict, and this is the host's version. */
    LINK_SETS_THEIRS = SYNC_SETS_THEIRS,
};

struct link_put {
    const char *path;
    unsigned effects;
    uint8_t flags;
    /* If given, the put is refused unless the sandbox's file is this, or already is the new one. */
    const struct sync_version *expected;
    enum sync_kind kind;
    struct span content; /* a link's target; or a file's content, if `content_fd` is -1 */
    int content_fd;      /* read from its start to its end, before link_put() returns */
    uint64_t stamp;
    int64_t mtime_ns; /* or 0 for now, which is what makes a build notice it */
};

/* Parents are made. Nothing is written through a link, and a file is replaced whole or not at all.
 */
int link_put(struct link *link, const struct link_put *put, struct err *err);
/* For an entry whose versions stay. */
int link_restamp(struct link *link, const char *path, uint8_t flags, uint64_t stamp,
                 struct err *err);
/* Ends a conflict that the agent has resolved: `theirs` becomes the base. */
int link_resolve(struct link *link, const char *path, struct err *err);
/* Rules for the top, below those of .gitignore files. They are kept with the bases. */
int link_set_excludes(struct link *link, struct span rules, struct err *err);

/*
 * Waits for all that is queued, and then stores the entries. Gives the puts that were
 * refused, with what the sandbox has there; those hold until the link is closed.
 */
int link_commit(struct link *link, const struct sync_change **out_refused, size_t *out_count,
                struct err *err);

/* For the agent's next result, once the link is finished. Each path has a NUL. */
void link_note_pulled(struct link *link, const struct buf *paths, bool has_moved_head);
void link_warn(struct link *link, struct span sentence);

/*
 * After the last commit. `digest` says what of the host the sandbox now has all of. It
 * is "" if the next call is to pull again. `event`, an object or NULL, is added to the trace.
 */
int link_finish(struct link *link, const char *digest, const json_t *event, struct err *err);
