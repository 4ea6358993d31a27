/*
 * Pulling: the user's edits go into a sandbox. All merging happens here, so that an apply only ever
 * replaces a file that is still its base. Importing is pulling into a sandbox that has no bases.
 */
#pragma once

#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project.h"

/* Paths, each with a NUL. Start with a zeroed one. */
struct pull {
    struct buf pulled;    /* what it changed in the sandbox */
    struct buf conflicts; /* all that are in conflict now, old ones too */
    bool has_moved_head;
    bool is_whole; /* until the project changes, another pull would do nothing */
};

void pull_free(struct pull *pull);
#define OWNED_PULL CLEANUP(pull_free) struct pull

/* The project has been refreshed. It commits, but doesn't finish the link. */
int pull_run(struct project *project, struct link *link, struct pull *out, struct err *err);

/* A new array of the first `max` of such paths, and how many there are. */
json_t *pull_list(const struct buf *paths, size_t max, size_t *out_count);
