/* What the files of this folder share. */
#pragma once

#include "runtime/archive/archive.h"

struct archives {
    struct list jobs;
    bool has_garbage;
    struct fiber_queue wanted;
    struct fiber_queue job_ended;
};

/* Archiving or restoring one sandbox. Its fiber and each that waits for it hold a reference. */
struct archive_job {
    struct list link;
    unsigned holders;
    struct sandbox *sandbox;
    struct fiber *fiber;
    bool is_restore;
    bool is_interrupted;
    bool has_turn;         /* to archive. A restore needs none */
    struct object_key key; /* which is in use for as long as this runs */
    json_t *description;   /* what a restore found */

    bool is_done;
    bool has_failed;
    struct err failure;
    struct fiber_queue done;
};

/* moves.c */

int move_out(struct archive_job *job, struct err *err);
int move_in(struct archive_job *job, struct err *err);

/* objects.c */

/* Before the object is written: makes it this Paddock's to delete. */
int object_claim(struct runtime *runtime, const struct object_key *key, struct err *err);
/* Leaves it to the operator, for good. */
int object_disclaim(struct runtime *runtime, const struct object_key *key, struct err *err);
/* Fails if the archive is out of reach, or refuses us. It changes nothing there. */
int objects_probe(struct sandbox *sandbox, int64_t deadline_ms, struct err *err);
