/*
 * What the daemon and a sandbox's init say to each other.
 *
 * Init listens, and serves one connection: a new one replaces the old. The stream is a series of
 * frames, in the encoding of runtime/base/wire.h:
 *
 *     u32 length of the payload | u32 tag | u8 type | payload
 *
 * Init's first frame is INIT_HELLO. The daemon may send requests without waiting for it, and may
 * have many open. Init answers each once, under its tag, with INIT_OK or INIT_ERROR, in any order.
 *
 * Inits outlive upgrades of the daemon. So a later version only adds types, or fields at the end of
 * a payload; and an init answers a type that it doesn't know with ERR_UNSUPPORTED.
 *
 * All work is a job: a channel with a queue of input and a log of output. A command is a job, and
 * so is each file operation. Jobs belong to init, not to the connection, which makes a reconnect
 * cheap: a repeated start finds its job by request id, a repeated write skips what was taken, and
 * a read names its cursor.
 *
 * Flow control is by pulling. Output moves only in answer to a read, and a write is answered once
 * its bytes fit the queue, so one busy job never holds up another.
 *
 * Only INIT_DIAL passes a descriptor, which spares a preview's bytes the way through here. It comes
 * with or before the last byte of its INIT_DESCRIPTOR, and several come in the order of those.
 *
 * The daemon distrusts all that it reads here.
 */
#pragma once

#include "runtime/base/id.h"
#include "runtime/base/wire.h"
#include "runtime/network/plan.h"

#define INIT_PROTOCOL_VERSION 1

#define INIT_HEADER_BYTES 9
/* The most data that one read or write carries. */
#define INIT_CHUNK_MAX (1 * MIB)
#define INIT_PAYLOAD_MAX (INIT_CHUNK_MAX + 64 * KIB)
/* The most input that waits for one job, and the most of its output that is kept. */
#define INIT_INPUT_MAX (32 * MIB)
#define INIT_OUTPUT_MAX (64 * MIB)
/* The most requests that the daemon has open on a connection. */
#define INIT_OPEN_REQUESTS_MAX 1024
/* The most descriptors that are ahead of their frames. */
#define INIT_DESCRIPTORS_MAX 64

/* For a job whose environment has none. */
#define INIT_DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* Init starts with these descriptors. Those that the host can't give are closed. */
enum init_fd {
    INIT_FD_LISTEN = 3,
    INIT_FD_SPOOL,   /* an empty file without a name, for jobs' input and output */
    INIT_FD_HOLD,    /* only to be kept open: it reserves the sandbox's ids */
    INIT_FD_CGROUP,  /* the cgroup v2 folder that jobs are born into */
    INIT_FD_OOM,     /* a file with the line "oom_kill N" */
    INIT_FD_HANDOUT, /* listens for the gateway */
    INIT_FD_STEERED, /* the first of the sockets for the gateway: enum plan_socket */
    /* The first of the cgroup v1 `tasks` files that jobs write "0" to. */
    INIT_FD_JOIN = INIT_FD_STEERED + PLAN_SOCKET_COUNT,
    /* If the sandbox may make containers: the user, mount and cgroup namespaces of its jobs. */
    INIT_FD_NEST = INIT_FD_JOIN + 5,
    INIT_FD_COUNT = INIT_FD_NEST + 3
};

enum init_type {
    INIT_HELLO = 1, /* tag 0: u32 version */
    INIT_OK = 2,
    INIT_ERROR = 3,      /* wire_put_err() */
    INIT_DESCRIPTOR = 4, /* as INIT_OK */

    INIT_START = 16,   /* init_start -> u32 job, once it runs */
    INIT_WRITE = 17,   /* init_write -> u32 how many bytes of `data` are now taken */
    INIT_READ = 18,    /* init_read -> init_output */
    INIT_KILL = 19,    /* init_kill -> u32 how many processes were signalled */
    INIT_RELEASE = 20, /* u32 job -> nothing. Kills what is left of it, and forgets it. */
    INIT_CANCEL = 21,  /* u32 tag -> nothing. That read or write gets an error now, and a read
                          moves no cursor. An unknown tag is no error. */
    INIT_STATUS = 22,  /* u8 whether to list jobs and ports -> init_status */
    INIT_PAUSE = 23,   /* u8 enum init_pause -> nothing. Safe to repeat. */
    INIT_END_ALL = 24, /* init_end_all -> nothing, once every process is gone */
    INIT_DIAL = 25, /* u32 port -> a TCP socket, connected or connecting. ERR_NOT_FOUND if nothing
                       listens. */
};

enum init_job_kind {
    INIT_JOB_COMMAND = 1,
    /* runtime/init/files/files.h; it is not listed in the status. With INIT_START_LOSSLESS it is a
     * transfer: its input has no queue, and it ends with the connection. */
    INIT_JOB_FILES = 2,
};

enum init_start_flag {
    INIT_START_TTY = 1 << 0,         /* all output is then stdout */
    INIT_START_LOGIN = 1 << 1,       /* a login shell */
    INIT_START_CLOSE_INPUT = 1 << 2, /* the input ends after `input` */
    INIT_START_LOSSLESS = 1 << 3,    /* rather than drop output that is unread, hold the job up */
    INIT_START_RESIDENT = 1 << 4,    /* a server: it is not among `running_jobs`, and is remembered
    until it is released */
};

/* Strings in a row, each with its NUL. */
struct init_strings {
    struct span packed;
};

/* Init applies these to each job, beside what the cgroups enforce. 0 is no limit. */
struct init_job_limits {
    uint32_t cpu_count;  /* the size of its CPU affinity mask */
    uint32_t processes;  /* RLIMIT_NPROC */
    uint64_t data_bytes; /* RLIMIT_DATA */
    uint64_t file_bytes; /* RLIMIT_FSIZE */
};

/* An absent string is "". */
struct init_start {
    struct request_id request; /* a job that has this one is returned, not run again */
    uint8_t kind;
    uint32_t flags;
    uint64_t timeout_ms; /* 0 is none. Time in a pause doesn't count. */
    struct init_job_limits limits;
    const char *user;              /* NAME, UID, or either with :GROUP; root if absent */
    const char *workdir;           /* absolute; the default for `cwd`, and its base */
    const char *cwd;               /* with `shell`, the default and base is that shell's */
    const char *shell;             /* a name, whose state the command starts from and leaves */
    const char *command;           /* for bash -c, or sh -c; used if `argv` is empty */
    struct init_strings argv;      /* argv[0] is looked up in the job's PATH */
    struct init_strings env;       /* NAME=value. HOME, USER and LOGNAME are added if absent. */
    struct init_strings overrides; /* NAME=value, over `env` and over a named shell's state */
    uint32_t rows;
    uint32_t columns;
    struct span input; /* counts as a write by `request` at offset 0 */
};

struct init_write {
    uint32_t job;
    struct request_id request;
    uint64_t offset;  /* of `data` in all that `request` writes: what was taken is skipped */
    uint32_t wait_ms; /* for room in the queue; then the answer says how much was taken */
    bool close;       /* if all is taken, the input ends there (on a terminal, with its EOF key) */
    uint32_t rows;    /* 0 keeps the terminal's size */
    uint32_t columns;
    struct span data;
};

/* Stands for where the last read of the job ended. */
#define INIT_CURSOR_UNREAD UINT64_MAX
#define INIT_WAIT_FOR_MAX 1024

enum init_read_flag {
    /* Read up to the log's end, and leave out the middle of what exceeds `max_bytes`, which the
     * two streams share fairly. Without it, a read stops at `max_bytes`, and stops waiting too. */
    INIT_READ_ENDS = 1 << 0,
    INIT_READ_TEXT = 1 << 1, /* cut only between UTF-8 characters */
    INIT_READ_ANY = 1 << 2,  /* stop waiting as soon as there is any output */
    INIT_READ_PEEK = 1 << 3, /* leave it unread. With `max_bytes` 0, this only waits for the end. */
    INIT_READ_ONE_STREAM = 1 << 4, /* without INIT_READ_ENDS: stop where the other stream starts */
};

/* Waits until the job ends, `wait_ms` pass, or `wait_for` appears at or after the cursor. */
struct init_read {
    uint32_t job;
    uint32_t flags;
    uint64_t cursor; /* counts the bytes of both streams, in the order in which they came */
    uint32_t max_bytes;
    uint32_t wait_ms;
    struct span wait_for;
};

enum init_job_state {
    INIT_JOB_RUNNING = 0,
    INIT_JOB_EXITED = 1,
    INIT_JOB_TIMED_OUT = 2,
    INIT_JOB_KILLED = 3, /* by a signal */
    INIT_JOB_OUT_OF_MEMORY = 4,
    INIT_JOB_DISK_FULL = 5, /* by INIT_END_ALL, which gave this reason */
    INIT_JOB_STATE_COUNT
};

struct init_stream_output {
    struct span head;
    uint64_t omitted_bytes; /* between the two, whether kept or dropped */
    struct span tail;       /* empty unless something is omitted */
};

/* A job ends when its first process does. What the others write later is still logged. */
struct init_output {
    uint8_t state;
    uint32_t exit_code; /* once ended; 128 + `signal` if a signal ended it */
    uint32_t signal;
    bool saw_oom_kill;      /* it failed, and the kernel killed some process for memory meanwhile */
    bool matched;           /* `wait_for` appeared */
    uint64_t duration_us;   /* 0 if it lacked its program, and so had ended when it was started */
    uint64_t total_bytes;   /* that the job has written */
    uint64_t dropped_bytes; /* that this read passed over because they are no longer kept */
    uint64_t cursor;        /* where this read ended */
    struct init_stream_output out;
    struct init_stream_output err;
};

/* Signals every process that descends from the job, whatever its session. */
struct init_kill {
    uint32_t job;
    uint32_t signal;
};

enum init_pause {
    INIT_RESUME = 0,
    INIT_PAUSE_CLOCKS = 1,  /* the host freezes the jobs; init only holds their timeouts */
    INIT_PAUSE_SIGNALS = 2, /* the host can't, so init stops them too */
};

/* SIGTERM to all, and SIGKILL after `grace_ms`. */
struct init_end_all {
    uint32_t grace_ms;
    uint8_t state; /* for the jobs that this ends */
};

#define INIT_STATUS_JOBS_MAX 64
#define INIT_STATUS_PORTS_MAX 64
#define INIT_SUMMARY_MAX 200

struct init_job_summary {
    uint32_t job;
    uint8_t state;
    uint32_t exit_code;
    uint64_t duration_us;
    const char *command; /* its first INIT_SUMMARY_MAX bytes */
};

struct init_status {
    uint32_t running_jobs;
    uint32_t processes;      /* but for init's own */
    uint64_t cpu_us;         /* used by those, living and dead */
    uint64_t resident_bytes; /* their sum, for hosts that have no memory cgroup */
    uint32_t job_count;      /* running ones first, then the latest that ended */
    struct init_job_summary jobs[INIT_STATUS_JOBS_MAX];
    uint32_t port_count; /* TCP ports that something listens on, ascending */
    uint16_t ports[INIT_STATUS_PORTS_MAX];
};

struct init_frame {
    uint32_t tag;
    uint8_t type;
    struct span payload;
};

void init_frame_put(struct buf *out, const struct init_frame *frame);
/* The length of the frame that starts `bytes`: 0 if more must come, -1 if it is too long. */
long init_frame_get(struct span bytes, struct init_frame *out_frame);

void init_strings_add(struct buf *packed, const char *string);
/* Returns the first string and moves on, or NULL at the end. */
const char *init_strings_next(struct init_strings *strings);

/* Each `_get` returns -1 if the payload is malformed. What it fills in points into the payload. */
void init_start_put(struct buf *out, const struct init_start *start);
int init_start_get(struct span payload, struct init_start *out_start);
void init_write_put(struct buf *out, const struct init_write *write);
int init_write_get(struct span payload, struct init_write *out_write);
void init_read_put(struct buf *out, const struct init_read *read);
int init_read_get(struct span payload, struct init_read *out_read);
void init_output_put(struct buf *out, const struct init_output *output);
int init_output_get(struct span payload, struct init_output *out_output);
void init_kill_put(struct buf *out, const struct init_kill *kill);
int init_kill_get(struct span payload, struct init_kill *out_kill);
void init_end_all_put(struct buf *out, const struct init_end_all *end_all);
int init_end_all_get(struct span payload, struct init_end_all *out_end_all);
void init_status_put(struct buf *out, const struct init_status *status);
int init_status_get(struct span payload, struct init_status *out_status);
