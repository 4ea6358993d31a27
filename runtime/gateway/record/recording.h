/*
 * The recordings in the gateway's folder, and the room that they take. Nothing here waits for
 * another fiber, and nothing is flushed: after a power cut, a recording may be shorter.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/base/list.h"
#include "runtime/gateway/record/format.h"
#include "runtime/json/json.h"

/* These bound the memory of one that is open. */
#define RECORDING_RESPONSES_MAX 100000
#define RECORDING_PLACES_MAX 1024

struct recording_entry {
    struct request_key key;
    uint64_t offset;
};

struct recording {
    struct list link; /* the one that was used longest ago is first */
    struct sandbox_id id;
    char *owner;
    uint64_t bytes;
    bool is_removed;

    /* While it has users. */
    unsigned users;
    int fd;
    struct buf entries;   /* of struct recording_entry, in the order of their ends */
    json_t *places;       /* an object: for each "host:port", the host */
    uint64_t sound_bytes; /* up to the end of the last response */
    unsigned writers;     /* responses that are under way */
    bool is_stuck;        /* waste could not be cut off, so nothing can follow it */
};

/* Once, in the working folder. `evicted` hears of each that has to go for want of room. */
int recordings_open(void (*evicted)(const struct sandbox_id *id), struct err *err);
void recordings_set_limits(uint64_t sandbox_bytes, uint64_t total_bytes);
/* A new array of the ids of the sandboxes that have a recording, or a place in one. */
json_t *recordings_list(void);
/* Removes both. Safe to repeat. Those who use the recording can go on reading it. */
void recordings_remove(const struct sandbox_id *id);

/* Opens the file in which a sandbox keeps its place in a playback. Returns -1 with errno set. */
int recordings_open_place(const struct sandbox_id *id);

/* The error is ERR_NOT_FOUND if the owner has none of that sandbox. */
int recording_check(const struct sandbox_id *id, const char *owner, struct err *err);
int recording_open(const struct sandbox_id *id, const char *owner, struct recording **out_recording,
                   struct err *err);
int recording_open_or_create(const struct sandbox_id *id, const char *owner,
                             struct recording **out_recording, struct err *err);
/* Accepts a NULL recording. */
void recording_close(struct recording **recording);

/*
 * A writer's appends lie between these two. Pieces that no response names are dropped, where
 * nothing else follows them.
 */
void recording_begin_writing(struct recording *recording);
void recording_end_writing(struct recording *recording);

/* These return NULL, or an UNRECORDED_* of runtime/gateway/protocol.h. */

/* Whether that much more is within one sandbox's limit. */
const char *recording_check_size(const struct recording *recording, uint64_t more_bytes);
const char *recording_add_piece(struct recording *recording, struct span piece,
                                uint64_t *out_offset);
const char *recording_add_response(struct recording *recording,
                                   const struct kept_response *response);
