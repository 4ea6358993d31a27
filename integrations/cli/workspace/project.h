/*
 * The user's folder, as sandboxes get it: all that git doesn't ignore, and what --include adds. Git
 * folders are not among its files: see repository.h. It never writes there, and follows no link.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/json/json.h"
#include "runtime/sync/version.h"

struct project_file {
    const char *path;
    uint8_t kind;
    bool is_included; /* git ignores it */
    uint64_t size;
    uint64_t stamp;
};

struct project_options {
    const char *folder;          /* "~" and relative ones too */
    const char *const *includes; /* ends with NULL; may be NULL */
    bool watches;                /* it will be refreshed often */
};

struct project;
void project_free(struct project **project);
#define OWNED_PROJECT CLEANUP(project_free) struct project

/* It reads no file yet. A home folder, one above that, and the like are refused. */
int project_open(const struct project_options *options, struct project **out_project,
                 struct err *err);

const char *project_path(const struct project *project); /* absolute, with no links */
int project_fd(const struct project *project);
/* 32 hex digits that are the same for this folder of this machine, and for no other. */
const char *project_key(const struct project *project);
/* The same for a folder that is not open, and may be anything. */
int project_key_of(const char *folder, char out_key[static 33], struct err *err);

/*
 * Brings the rest up to date with all that was written before this call. With `watches`, that takes
 * three system calls if nothing has changed, and otherwise time for what has. Where changes can't
 * be watched, each call looks at all files, and a warning says so.
 */
int project_refresh(struct project *project, struct err *err);

/* In strcmp()'s order. They hold until the next refresh. */
const struct project_file *project_files(const struct project *project, size_t *out_count);
const struct project_file *project_find(const struct project *project, const char *path);
/* Over the files' paths, kinds and stamps, the excludes and the repositories' digests. */
struct sync_hash project_digest(const struct project *project);
/* The repositories at its top and below it, outermost first. */
struct repository *const *project_repositories(const struct project *project, size_t *out_count);

/* By the host's rules alone, whatever --include says, and whether or not it exists. */
bool project_ignores(struct project *project, const char *path, bool is_folder);
/* The text to take for the .gitignore in `folder`. */
typedef struct span project_rules(void *context, const char *folder, struct span present);
/* Returns 1 if the rules alone ignore it, whatever git tracks, and 0 if not. `rules` may be NULL.
 */
int project_rules_match(const struct project *project, const char *path, bool is_folder,
                        project_rules *rules, void *context, struct err *err);
/* Whether it is in Paddock's own state or config, as when PADDOCK_HOME is in the project. */
bool project_is_paddocks(const struct project *project, const char *path);
/* Whether it exists, and is not a file of the project since it is ignored or can't be read. */
bool project_leaves_out(struct project *project, const char *path);
/* The rules that hold at the top beside .gitignore. */
struct span project_excludes(const struct project *project);

/* A new array of all that is left out: paths, those of folders with a slash at their end. */
json_t *project_left_out(const struct project *project);
/*
 * Appends the very bytes of what is left out, or would be but for --include: paths with a NUL,
 * those of folders with a slash before that.
 */
void project_list_withheld(const struct project *project, struct buf *out_paths);
/* A new array of sentences. */
json_t *project_warnings(const struct project *project);
/* ERR_LIMIT, naming the largest folders, if files and repositories would take more of a disk. */
int project_check_size(const struct project *project, uint64_t limit_bytes, struct err *err);

/* Changes whenever the file may have. It is never 0. */
uint64_t project_stamp(const struct stat *status);
uint64_t project_stamp_of(struct span bytes);
/* Whether a write could still follow without changing it. */
bool project_stamp_is_racy(const struct stat *status);
/*
 * Opens a file for reading, by no link. It waits a moment if a write could still follow without
 * changing `out_status`, or else sets `out_stamp` to 0. ERR_NOT_FOUND if it is no file any more.
 */
int project_open_file(const struct project *project, const char *path, int *out_fd,
                      struct stat *out_status, uint64_t *out_stamp, struct err *err);
