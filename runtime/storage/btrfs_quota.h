/*
 * The qgroup of a holder. Every subvolume that the holder has or had is a member, so it counts the
 * folder, the folders that a thaw replaced, and the frozen trees together.
 */
#pragma once

#include "runtime/storage/backend.h"

/* The name of its record, in the holder's folder in frozen/. */
#define HOLDER_QUOTA_NAME "qgroup"

/* Makes the holder's folder in frozen/ and its qgroup, unless they exist. */
int holder_quota_make(struct storage *storage, const struct sandbox_id *holder,
                      uint64_t *out_qgroup, struct err *err);
/* ERR_NOT_FOUND if it has none. */
int holder_quota_find(struct storage *storage, const struct sandbox_id *holder,
                      uint64_t *out_qgroup, struct err *err);
/* Leaves the qgroup to the sweep. A holder of the same id then gets a new one. */
void holder_quota_retire(struct storage *storage, const struct sandbox_id *holder);
/* Leaves to the sweep the qgroup of a subvolume that is no holder's, and is about to be removed. */
void holder_quota_retire_stray(struct storage *storage, uint64_t subvolume);

/* Call it after a subvolume with content has joined a qgroup. */
int holder_quota_settle(struct storage *storage, struct err *err);
/* Has the kernel free the removed members now, and waits some seconds at most. */
int holder_quota_reclaim(struct storage *storage, uint64_t qgroup, struct err *err);
/* Destroys the qgroups, of any holder, that will never count anything again. */
int holder_quota_sweep(struct storage *storage, struct err *err);
