/*
 * What the files of this folder share.
 *
 * A trace is two series of files, which a reader merges by time. Each has its own part of every
 * limit, so no amount of traffic pushes out a call. A series is a row of numbered segments: the
 * last is appended to, and old ones are removed whole. A gap in the numbers is how a reader knows
 * of that.
 */
#pragma once

#include "runtime/base/mask.h"
#include "runtime/trace/format.h"
#include "runtime/trace/trace.h"

/* Far beyond any real one, and far from overflowing as a serial. */
#define SEGMENT_NUMBER_MAX (1U << 30)

enum series_kind {
    SERIES_CALLS, /* its segment 0 says whose trace it is and how that began, so it goes last */
    SERIES_TRAFFIC,
    SERIES_COUNT
};

struct segment {
    uint32_t number;
    uint64_t bytes;
};

struct series {
    struct trace *trace;
    enum series_kind kind;
    struct segment *segments; /* by number */
    size_t count;
    uint64_t bytes;

    /* writer.c */
    int fd; /* of the last segment, or -1 */
    struct list open_link;
    bool is_opening;
    bool wants_new_segment;
    struct buf pending; /* whole lines */
    uint64_t lost;      /* events that found no room there */
    char *failure;
    unsigned retries; /* the round in which it was last tried again */
};

static inline const char *series_name(const struct series *series)
{
    return series->kind == SERIES_CALLS ? "calls" : "traffic";
}

struct trace_owner {
    struct list link;
    char name[SANDBOX_OWNER_MAX + 1]; /* "" for traces whose header is unread or lost */
    struct list traces; /* the deleted ones are in about the order of their deletion */
    uint64_t bytes[SERIES_COUNT];
};

struct trace_state {
    char text[16];
};

struct trace {
    struct sandbox_id id; /* first, since it is the key */
    struct traces *all;
    struct trace_owner *owner;
    struct list link;
    char name[SANDBOX_NAME_MAX + 1];
    json_t *standing;
    int64_t deleted_ms; /* since the epoch; 0 while the sandbox exists */
    unsigned holders;   /* while it has any, it stays */
    struct series series[SERIES_COUNT];
    struct fiber_queue progressed; /* a file was opened, or a change or an end was added */

    /* events.c */
    uint64_t last_step;
    struct trace_state state; /* as last noted */
    json_t *secret_names;     /* all that the sandbox has had, as far as this daemon knows */

    /* commands.c */
    struct list followers;
    bool may_have_commands; /* from an earlier daemon's time */

    /* changes.c */
    struct list changes; /* the first is being listed */
};

struct traces {
    struct runtime *runtime;
    void *by_id;
    struct list owners;
    uint64_t bytes[SERIES_COUNT];
    bool is_loaded; /* every trace has its owner */
    struct fiber_queue loaded;

    struct list open_series; /* the one that was written longest ago is first */
    size_t open_count;
    size_t follower_count;
    int64_t last_us;
    bool has_failures;
    unsigned retries;
    struct fiber_queue review_wanted;
};

/* index.c */

struct trace *trace_find(struct traces *all, const struct sandbox_id *id);
/* Finds or starts the sandbox's, which then holds it. NULL if it can have none. */
struct trace *trace_of(struct sandbox *sandbox);
void trace_mark_deleted(struct trace *trace, int64_t wall_ms);
/* On a fiber: forgets one that nobody holds, and removes its files. */
void trace_remove(struct trace *trace);

struct trace *trace_hold(struct trace *trace);
void trace_let_go(struct trace **trace);
#define HELD_TRACE CLEANUP(trace_let_go) struct trace

/* segments.c */

/* The first that has this number or a higher one, or NULL. It is valid until the fiber waits. */
struct segment *segment_from(const struct series *series, uint32_t number);
struct segment *segment_add(struct series *series, uint32_t number);
void segment_resize(struct series *series, struct segment *segment, uint64_t bytes);
/* On a fiber. */
int segment_open(const struct series *series, uint32_t number, bool to_append, int *out_fd,
                 struct err *err);
void segment_remove(struct series *series, size_t index);

/* writer.c */

/* `members` is fit to keep. NULL counts as an event that was lost. */
void series_queue(struct series *series, uint64_t step, const char *kind, const json_t *members);
/* Writes what is queued, or has the file opened for that. */
void series_flush(struct series *series);
/* Has the file opened for events that are about to come. */
void series_prepare(struct series *series);
/* On a fiber: waits for what is queued to be written, unless writing fails at present. */
void series_await(struct series *series);
/* On a fiber: writes what is queued, also after a failure, and it waits for the outcome. */
void series_settle(struct series *series);
void series_close(struct series *series);

/* retention.c */

uint64_t series_limit_bytes(const struct series *series);
/* On a fiber: removes old segments until `room_bytes` more would fit the sandbox's limit. */
void retention_trim(struct series *series, uint64_t room_bytes);
/* After a series has grown. */
void retention_check(const struct series *series);
/* A fiber's whole life. */
void retention_run(struct traces *all);

/* events.c */

void trace_fill_mask(struct trace *trace, struct mask *mask);
struct trace_state trace_state_named(const char *name);
/* Unless it is the last that was noted. `failure` may be NULL. Returns whether it was news. */
bool trace_add_state(struct trace *trace, uint64_t step, const char *state,
                     const struct err *failure);

/* recovery.c */

/* On a fiber, for one that has its owner, and whose sandbox's record is a tombstone. */
int trace_recover_deletion(struct trace *trace, struct err *err);

/* commands.c */

/* Follows those that an earlier daemon started. */
void commands_adopt(struct sandbox *sandbox);
/* Whether the end of one is known, and not yet added. */
bool commands_are_ending(const struct trace *trace);
