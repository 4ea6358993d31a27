/* The stream "file": one download or upload. file.c opens it, and hands it to one of these.
 */
#pragma once

#include "mcp-server/local/frames.h"
#include "mcp-server/tools/files.h"
#include "runtime/sandbox/job.h"

/* The most that is asked of init at once. */
#define TRANSFER_CHUNK_BYTES (256 * KIB)

struct transfer {
    struct list link;
    struct local_client *client;
    struct call call; /* its arguments have "direction", and "path", "process" or "since" */
    struct job job;
    struct local_frames frames;
    bool is_accepted;
    json_t *end; /* the last frame of one that succeeds */

    /* Uploads, where the kernel has no quota. */
    uint64_t staked_bytes;    /* its stated size, or what has come if that is more */
    uint64_t overtaken_bytes; /* by those that have succeeded since it began */
    bool is_unpacking;
};

/* What the sandbox's other uploads take of the room that there was when this one began. */
uint64_t transfer_others_bytes(const struct transfer *transfer);
bool transfer_is_other_unpacking(const struct transfer *transfer);

/* Answers the hello with `description`, which it takes, and opens `frames`. */
void transfer_accept(struct transfer *transfer, json_t *description);

/* file_job.c */
int transfer_download(struct transfer *transfer, struct err *err);
int transfer_upload(struct transfer *transfer, struct err *err);
/* file_log.c */
int transfer_log(struct transfer *transfer, struct err *err);
/* file_patch.c */
int transfer_patch(struct transfer *transfer, struct err *err);
