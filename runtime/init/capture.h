/* A job's output, on its way from the pipes or the terminal to its log. */
#pragma once

#include "runtime/init/tape.h"
#include "runtime/pid1/events.h"

struct capture_source {
    struct watch watch;
    struct capture *capture;
    enum stream stream;
};

struct capture {
    struct tape log;
    struct capture_source sources[STREAM_COUNT];
    bool lossless;
    uint64_t window_bytes; /* how far a lossless job may get ahead of its reader */
    uint64_t acknowledged; /* a lossless reader has all before this */
    uint64_t unread;       /* where the last read ended */
};

/* Takes `fds`, which may be -1. Returns -1 with errno set; capture_free() is due either way. */
int capture_open(struct capture *capture, struct spool *spool, int fds[STREAM_COUNT],
                 bool lossless);
void capture_free(struct capture *capture);

/* Logs no more. Whoever writes on gets EPIPE. */
void capture_close(struct capture *capture);

/* Logs all that has been written so far. */
void capture_drain(struct capture *capture);

/* A read from `cursor` has come, so its reader has what is before that. */
void capture_acknowledge(struct capture *capture, uint64_t cursor);

/* Whether the job is held up until a read comes. */
bool capture_is_full(const struct capture *capture);
/* Whether some process could still write to it. */
bool capture_is_open(const struct capture *capture);
