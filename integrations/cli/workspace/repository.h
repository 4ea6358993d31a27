/*
 * A git repository in the project, and the git folder that sandboxes get for it: a plain one, even
 * for a worktree or a submodule, with its history but no credentials, hooks or reflogs.
 */
#pragma once

#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project_watch.h"

struct repository;
void repository_free(struct repository **repository);

/* `folder` is below the project's `root`, or "", and has a ".git". ERR_NOT_FOUND if that is none.
 */
int repository_open(const char *root, const char *folder, struct repository **out_repository,
                    struct err *err);
const char *repository_folder(const struct repository *repository);
/* Whether `folder` below `root` is its git folder, which need not be named .git. */
bool repository_is_stored_at(const struct repository *repository, const char *root,
                             const char *folder);

/*
 * Adds to `set` all in which a change calls for another refresh. It runs git only for what has
 * changed, and an index that is rewritten as it was, as editors do all the time, leaves the digest.
 * ERR_NOT_FOUND if it is no repository any more. All that follows needs a refresh.
 */
int repository_refresh(struct repository *repository, struct watch *watch, struct watch_set *set,
                       struct err *err);
struct sync_hash repository_digest(const struct repository *repository);
/* Why git can't read it, so that sandboxes get only its files; or NULL. */
const char *repository_problem(const struct repository *repository);
/* About what it takes in a sandbox. */
uint64_t repository_size(const struct repository *repository);

enum tracking {
    TRACKS_NONE,
    TRACKS_FILE,
    TRACKS_SUBMODULE,
    TRACKS_BELOW
};
/* What its index has for a path below its folder. */
enum tracking repository_tracks(const struct repository *repository, const char *path);
/* The rules of core.excludesFile, and then of info/exclude. */
struct span repository_excludes(const struct repository *repository);
/* Changes with the answers of those two. It is never 0. */
uint64_t repository_rules_stamp(const struct repository *repository);
/* Appends to an array, in a few words each, what sandboxes don't get of it. */
void repository_list_left_out(const struct repository *repository, json_t *list);

/*
 * Brings all the entries with SYNC_GITS up to date, and commits. The sandbox follows the user's
 * commits and branches, but keeps the agent's own. `out_has_moved` says whether a HEAD followed.
 */
int repositories_pull(struct repository *const *repositories, size_t count, struct link *link,
                      bool *out_has_moved, struct err *err);
