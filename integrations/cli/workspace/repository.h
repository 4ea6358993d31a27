/*
 * A git repository in the project, and the git folder that sandboxes get for it: a plain one, even
 * for a worktree or a submodule, with its history but no credentials, hooks or reflogs.
 */
#pragma once

#include "integrations/cli/workspace/link.h"

struct repository;
void repository_free(struct repository **repository);

/* `folder` is below the project's `root`, or "", and has a ".git". ERR_NOT_FOUND if that is none.
 */
int repository_open(const char *root, const char *folder, struct repository **out_repository,
                    struct err *err);
const char *repository_folder(const struct repository *repository);

/* Appends the host's folders in which a change calls for a refresh: absolute, each with a NUL. */
void repository_list_watched(const struct repository *repository, struct buf *out_folders);
/* Cheap if only its index was rewritten, as editors do all the time. That leaves the digest too. */
int repository_refresh(struct repository *repository, struct err *err);
struct sync_hash repository_digest(const struct repository *repository);
/* What it takes in a sandbox. It needs no refresh first. */
uint64_t repository_size(struct repository *repository);

/* Appends what it tracks though its rules ignore it: paths below its folder, each with a NUL. */
int repository_list_forced(const struct repository *repository, struct buf *out_paths,
                           struct err *err);
/* Appends the rules of core.excludesFile, and then of info/exclude. */
int repository_read_excludes(const struct repository *repository, struct buf *out_rules,
                             struct err *err);
/* Appends to an array, in a few words each, what sandboxes don't get of it. */
void repository_list_left_out(const struct repository *repository, json_t *list);

/*
 * Brings all the entries with SYNC_GITS up to date, and commits. The sandbox follows the user's
 * commits and branches, but keeps the agent's own. `out_has_moved` says whether a HEAD followed.
 */
int repositories_pull(struct repository *const *repositories, size_t count, struct link *link,
                      bool *out_has_moved, struct err *err);
