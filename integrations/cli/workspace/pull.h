/*
 * Pulling: the user's edits go into a sandbox. All merging happens here, so that an apply only ever
 * replaces a file that is still its base. Importing is pulling into a sandbox that has no bases.
 */
#pragma once

#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project.h"

#define PULL_DIGEST_SIZE (2 * sizeof(struct sync_hash) + 1)

/* Paths, each with a NUL. Start with a zeroed one. */
struct pull {
    struct buf pulled;    /* what it changed in the sandbox, unless that is fresh */
    struct buf conflicts; /* all that are in conflict now, old ones too */
    struct buf blocked;   /* those of them that have no copy, since something is in their way */
    bool has_moved_head;
    bool is_whole; /* until the project changes, another pull would do nothing */
};

void pull_free(struct pull *pull);
#define OWNED_PULL CLEANUP(pull_free) struct pull

/* The project has been refreshed. It commits, but doesn't finish the link. */
int pull_run(struct project *project, struct link *link, struct pull *out, struct err *err);

/* For link_finish(): "" unless the pull is whole. With no `pull`, the project's in any case. */
void pull_digest(const struct project *project, const struct pull *pull,
                 char out[static PULL_DIGEST_SIZE]);

/* A new array of the first `max` of such paths, and how many there are. */
json_t *pull_list(const struct buf *paths, size_t max, size_t *out_count);
