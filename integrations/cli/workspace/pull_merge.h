/* Settles a path that has changed both on the host and in the sandbox. */
#pragma once

#include "integrations/cli/workspace/pull_source.h"

enum merge_outcome {
    MERGE_AGREED,   /* the sandbox's file stays, and there is no conflict */
    MERGE_WRITTEN,  /* it now has the user's edit too */
    MERGE_CONFLICT, /* it stays, and the user's version is in SYNC_THEIRS_FOLDER */
    MERGE_BLOCKED,  /* a folder is at the path, or a file among its parents. Nothing is queued. */
};

/* `host` is hashed. The outcome holds if the next commit refuses no put of this path. */
int merge_settle(struct link *link, const struct source *host, enum merge_outcome *out_outcome,
                 struct err *err);
