/* Commits that come from a sandbox, on their way into the user's repository. */
#pragma once

#include "integrations/cli/workspace/repository_scratch.h"

/* Fails unless that is a name for a branch which may be made or moved. */
int receive_check_branch(const struct repository *repository, const char *branch, struct err *err);

/*
 * Checks the untrusted pack in `pack_fd`, in `scratch`, and then gives the repository those of its
 * objects that the commit `oid` needs. `out_count` is the number of commits that no ref has.
 */
int receive_objects(const struct repository *repository, const struct scratch *scratch, int pack_fd,
                    const char *oid, uint64_t max_bytes, uint64_t *out_count, struct err *err);

/* Makes the branch, or moves it forward. Returns 0 if it has that commit already. */
int receive_branch(const struct repository *repository, const char *branch, const char *oid,
                   struct err *err);
