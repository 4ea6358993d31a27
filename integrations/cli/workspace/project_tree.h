/* What the files project*.c share: the folders as they were last read. */
#pragma once

#include <limits.h>

#include "integrations/cli/workspace/project.h"
#include "integrations/cli/workspace/project_watch.h"
#include "integrations/cli/workspace/repository.h"
#include "runtime/sync/ignore.h"

#define PROJECT_BLOCK_BYTES (4 * KIB)

/*
 * A folder that is entered has two items. "a" stands for it if it turns out empty, and "a/" for
 * what is in it. That way, strcmp()'s order of items is that of the project's files.
 */
enum item_role {
    ITEM_FILE,
    ITEM_IF_EMPTY,
    ITEM_FOLDER,
    ITEM_LEFT_OUT, /* a folder's path ends with a slash */
};

struct item {
    struct project_file file;
    enum item_role role;
    struct folder *folder; /* ITEM_FOLDER owns it, and ITEM_IF_EMPTY borrows it */
};

struct totals {
    size_t file_count;
    uint64_t bytes;   /* in a sandbox, which keeps a short file twice: see SYNC_MERGE_MAX_BYTES */
    uint64_t sums[2]; /* of the files' hashes */
};

struct folder {
    char *path;
    bool is_ignored;  /* and entered all the same, for what is tracked or included there */
    bool is_included; /* as a whole */
    bool is_unreadable;
    bool is_stale;
    bool has_stale_below;
    dev_t device;
    ino_t inode;
    struct watch_set watched;
    struct buf rules; /* its .gitignore */
    struct repository *repository;
    uint64_t repository_rules; /* repository_rules_stamp(), as the items have it */
    struct buf paths;          /* of the items */
    struct buf items;
    struct totals own;
    struct totals all;
};

struct project {
    char path[PATH_MAX];
    char key[33];
    int fd;
    bool watches;
    struct watch watch;
    bool is_current; /* unless the watch has fired */
    bool is_blind;

    struct buf paddocks; /* project_root_list_paddocks() */
    struct ignore includes;
    bool has_includes;
    struct buf excludes;
    struct repository *outer; /* one that the project is a subfolder of, or NULL */
    const char *outer_prefix; /* the project's path below that */
    bool is_within_outer;     /* or else that ignores it */
    uint64_t outer_rules;

    struct folder *top;
    size_t item_count;
    struct buf files;
    struct buf repositories;
    struct sync_hash digest;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `item` makes a declaration
#define for_each_item(item, folder)                                                       \
    for (struct item *item = (struct item *)(folder)->items.data,                         \
                     *end_ = item ? item + (folder)->items.length / sizeof(*item) : NULL; \
         item != end_; item++)
// NOLINTEND(bugprone-macro-parentheses)

/* project_tree.c */

/* Reads again what the watch says is stale, or with `reads_all` every folder. */
int tree_update(struct project *project, bool reads_all, struct err *err);
void tree_free(struct project *project, struct folder **folder);
/* By its whole path, which for a folder ends with a slash. */
struct item *tree_find_item(const struct folder *folder, const char *path);
/* Whether it is among the project's files itself, for want of any in it. */
bool tree_is_bare(const struct folder *folder);

/* project_rules.c */

/* The rules that hold in a folder. Each repository has its own, whatever is around it. */
struct scope {
    struct ignore ignore;
    const struct repository *repository; /* may be NULL */
};

void scope_free(struct scope *scope);
#define OWNED_SCOPE CLEANUP(scope_free) struct scope

/* Starts a zeroed scope at the top, or at a folder with a repository. No .gitignore is in it. */
int scope_start(struct scope *scope, const struct project *project, const struct folder *folder,
                struct err *err);
enum tracking scope_tracks(const struct scope *scope, const struct project *project,
                           const char *path);

int rules_set_includes(struct project *project, const char *const *globs, struct err *err);
/* Brings `excludes` and `outer` up to date, once the top's repository is. */
int rules_read_top(struct project *project, bool *out_have_changed, struct err *err);
