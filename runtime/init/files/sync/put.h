/* Carries out the client's puts: integrations/cli/workspace/link.h says what they do. */
#pragma once

#include "runtime/init/files/sync/bases.h"

#define THEIRS_NAME "theirs"

/* Start with `.parent_fd = -1`, and the first four. */
struct putter {
    int root_fd; /* borrowed, as is the next */
    struct bases *bases;
    bool is_fresh;
    uint64_t room_bytes;

    struct buf refused; /* changes, which the owner takes */
    struct buf removed; /* paths whose folders may have become empty, each with a NUL */
    struct buf parent;  /* the latest file's folder, in a fresh sandbox */
    int parent_fd;
};

void putter_free(struct putter *putter);

/* Gives the next part of a put that `has_more`. */
typedef int put_source(void *context, struct span *out_content, bool *out_has_more,
                       struct err *err);

int putter_put(struct putter *putter, const struct sync_put *put, put_source *source, void *context,
               struct err *err);

/* Removes the folders that deletions have emptied. It waits for this, since others may refill them.
 */
void putter_prune(struct putter *putter);
