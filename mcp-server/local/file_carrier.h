/* Carries bytes to and from a file job that is a transfer. Two fibers may each take one way. */
#pragma once

#include "mcp-server/local/file.h"

#define CARRIER_LOCK_WAIT_MS 30000
#define CARRIER_RETRY_MS 20

/* Start with `{.transfer = ...}`. */
struct carrier {
    struct transfer *transfer;
    uint8_t operation;
    uint64_t cursor;
    uint64_t written_bytes;
    uint64_t room_bytes;     /* for an upload, and those beside it */
    uint64_t uploaded_bytes; /* without their framing */
    struct buf beginning;    /* what the job said first */
    struct buf reply;        /* init's latest */
    struct span data;        /* what that had of stdout, and is not yet taken */
    struct buf end_bytes;    /* stderr */
    bool has_ended;
    bool is_silent; /* the latest read brought nothing */
};

void carrier_free(struct carrier *carrier);
#define OWNED_CARRIER CLEANUP(carrier_free) struct carrier

/* Starts the job, and waits until it has begun. `out_stat` holds as long as the carrier does. */
int carrier_begin(struct carrier *carrier, struct files_request request,
                  struct files_stat_reply *out_stat, struct err *err);
/* Replaces `data`. It fails if the job is killed, or stays silent for that long. */
int carrier_read(struct carrier *carrier, uint32_t wait_ms, struct err *err);
/* ERR_CONFLICT if the job takes no more. */
int carrier_write(struct carrier *carrier, struct span data, struct err *err);
/* Once it has ended: sets the transfer's `end`, or fails with the job's error. */
int carrier_take_end(struct carrier *carrier, struct err *err);
