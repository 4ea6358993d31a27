/*
 * Files that the host would run, or that steer its tools, without the user asking for anything but
 * to open the folder, enter it or use git. Applying one would let a sandbox out, so it takes
 * --insist. Names match in any case, and at any depth.
 */
#pragma once

#include "integrations/cli/workspace/project.h"

#define HELD_GIT_HOOK "a git hook"
#define HELD_GIT_CONFIG "git's config"
#define HELD_GIT_FOLDER "part of a git folder"
#define HELD_GIT_RUNS "git's config runs it"

/* What is held in one project beside the well-known names. A zeroed one knows only those. */
struct held {
    struct buf places;
};

void held_free(struct held *held);

/* Adds what the project's git config names, and where its held links lead. It has been refreshed.
 */
int held_learn(struct held *held, struct project *project, struct err *err);

/* Why `path` is held, in a few words such as "a git hook"; or NULL. */
const char *held_reason(const struct held *held, const char *path);

/* Whether a link at `path` in the project at `root` would lead out of it, or could come to. */
bool held_link_leaves(const char *root, const char *path, const char *target);

/*
 * Resolves `path` from the folder `start` like realpath(), but it need not exist. Each link on the
 * way is added to `held`, which may be NULL, and so is the end. Returns whether that is in `root`.
 */
bool held_follow(struct held *held, const char *root, const char *start, const char *path,
                 const char *reason);
