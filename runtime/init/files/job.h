/* One file operation under way. Each fills in `reply`, or fails. */
#pragma once

#include "runtime/base/clock.h"
#include "runtime/init/files/protocol.h"

struct files_job {
    struct files_request request;
    int64_t deadline_ms;
    int input_fd;
    int output_fd;
    uint64_t input_bytes; /* of content that is still to come */

    struct files_reply reply;
    struct buf data; /* what the reply points into */
};

int files_read(struct files_job *job, struct err *err);
int files_write(struct files_job *job, struct err *err);
int files_edit(struct files_job *job, struct err *err);
int files_list(struct files_job *job, struct err *err);
int files_search(struct files_job *job, struct err *err);
int files_stat(struct files_job *job, struct err *err);
int files_send(struct files_job *job, struct err *err);
int files_receive(struct files_job *job, struct err *err);
/* runtime/init/files/sync/ */
int files_sync(struct files_job *job, struct err *err);
int files_unapplied(struct files_job *job, struct err *err);

/* What an upload to `path` would go to. */
int files_stat_destination(const char *path, struct files_stat_reply *out_stat, struct err *err);

/* For a transfer: says that it has begun, and what it is about. */
int files_job_begin(struct files_job *job, const struct files_stat_reply *stat, struct err *err);

/* Appends up to `max_bytes` more of the content. Fails if the input ends before it does. */
int files_job_take_input(struct files_job *job, size_t max_bytes, struct buf *out, struct err *err);

static inline bool files_job_is_late(const struct files_job *job)
{
    return clock_monotonic_ms() >= job->deadline_ms;
}
