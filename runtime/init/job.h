/* One job's life: starting, running, being killed, ending, and whatever it leaves behind. */
#pragma once

#include "runtime/init/capture.h"
#include "runtime/init/input.h"
#include "runtime/init/keepers.h"

struct job;

/* What the jobs of a sandbox share. */
struct job_context {
    struct spool spool;
    int oom_fd; /* or -1 */
    bool clocks_paused;
    uint32_t last_command;  /* the numbers given so far */
    uint32_t last_file_job; /* those are above JOB_FILES_BASE */
    /* A job has ended, or has lost its last process. */
    void (*on_change)(struct job *job);
};

#define JOB_FILES_BASE ((uint32_t)1 << 31)

struct job {
    struct list link;
    struct job_context *context;
    struct request_id request;
    enum init_job_kind kind;
    bool is_transfer; /* a file job that streams, for one connection only */
    bool is_resident;
    uint32_t number;     /* 0 until it runs */
    struct err *failure; /* set if it never will */
    bool released;       /* no request can find it any more */
    uint32_t holds;      /* by requests that wait on it */

    enum init_job_state state;
    enum init_job_state imposed_state; /* why init is ending it, if it is */
    uint32_t exit_code;
    uint32_t signal;
    bool saw_oom_kill;
    int64_t started_us;
    int64_t ended_us;

    struct lease lease;
    pid_t pid;     /* of the first process, which also names its session */
    bool orphaned; /* its keeper was killed */
    bool exited;   /* the first process has */
    bool is_unrun;
    uint64_t oom_kills_before;
    uint64_t timeout_ms; /* what is left while the timer is stopped; 0 is none */
    struct timer timeout;
    uint32_t sweep_delay_ms;
    struct timer sweep; /* runs while all of its processes are being killed */

    int terminal_fd; /* the job's end, or -1 */
    struct input input;
    struct capture output;
    char summary[];
};

/* On success, the job is on its way: it will get a `number`, or a `failure`. */
int job_start(struct job_context *context, const struct init_start *start, struct job **out_job,
              struct err *err);
/* For one that is finished. */
void job_free(struct job *job);

/* Whether it runs, or is about to. */
bool job_is_running(const struct job *job);
/* Whether it has ended, and init is done with its processes. */
bool job_is_finished(const struct job *job);
uint64_t job_duration_us(const struct job *job);

/* Returns how many processes got the signal. SIGKILL is repeated until none is left. */
uint32_t job_signal(struct job *job, int signal);
/* Closes its pipes, so that it can remove what it has begun. If it stays, it is killed. */
void job_hang_up(struct job *job);
int job_resize(struct job *job, uint32_t rows, uint32_t columns, struct err *err);

/* Stops or restarts its timeout, to match `clocks_paused`. */
void job_update_clock(struct job *job);

/* For a child of init that has exited and is no keeper. Returns whether it was the job's first. */
bool job_on_child(struct job *job, pid_t pid, int wait_status);
