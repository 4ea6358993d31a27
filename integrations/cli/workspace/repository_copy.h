/* A repository's git folder in a sandbox. Names here are below that folder. */
#pragma once

#include "integrations/cli/workspace/repository_state.h"

/* Lists the commits and tags whose history was sent. Its entry's stamp is of the whole copy. */
#define COPY_SENT_NAME "paddock-sent"

struct copy {
    const struct repository *repository;
    struct link *link;
    bool is_ours; /* nothing in it is the agent's */
    bool has_packed_refs;
    struct buf packed_refs;
    struct buf path;
};

void copy_free(struct copy *copy);
#define OWNED_COPY CLEANUP(copy_free) struct copy

/* repository_copy.c */

/* From the project's top. It holds until the next call with this copy. */
const char *copy_path(struct copy *copy, const char *name);
const struct sync_entry *copy_find(struct copy *copy, const char *name);
/* Whether the base is a file with this content, or for an empty one nothing. */
bool copy_has_base(struct copy *copy, const char *name, struct span content);
/* Returns 1 if anything is there. */
int copy_has(struct copy *copy, const char *name, struct err *err);
/* Replaces `out` with a file's content. Anything else, or one that is too long, reads as "?". */
int copy_read(struct copy *copy, const char *name, size_t max_bytes, struct buf *out,
              struct err *err);
/* Writes a file and its base. Empty content deletes both. `expected` is optional. */
int copy_write(struct copy *copy, const char *name, struct span content,
               const struct sync_version *expected, uint64_t stamp, struct err *err);
/* For the agent's next result. It names the repository, unless that is at the top. */
void copy_warn(struct copy *copy, const char *sentence);
/* The version of a file with this content, or for an empty one nothing. */
struct sync_version copy_version_of(struct span content);

/* Takes an OID from a line that holds nothing else. */
bool oid_parse(struct span line, char out_oid[static OID_SIZE]);

/* repository_objects.c */

/* Appends those OIDs whose history the sandbox claims to have got, and which the host has. */
int copy_list_sent(struct copy *copy, struct buf *out_lines, struct err *err);
/* Sends all objects that the host's refs and index need, and gives that index. */
int copy_send_objects(struct copy *copy, struct buf *out_index, struct err *err);
/* After that, and the rest. */
int copy_mark_sent(struct copy *copy, uint64_t stamp, struct err *err);

/* repository_refs.c */

/* Updates refs, HEAD and the index. It sets `out_has_moved` if HEAD now is another. */
int copy_follow(struct copy *copy, struct span index, bool *out_has_moved, struct err *err);

/* repository_staging.c */

/* For a HEAD that is the user's, or `has_moved` to be. */
int copy_follow_index(struct copy *copy, struct span index, bool has_moved, struct err *err);
