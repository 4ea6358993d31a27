/* Jobs in a sandbox, as the daemon asks init for them. These run on fibers. */
#pragma once

#include "runtime/sandbox/sandbox.h"

struct job {
    struct init_link *init;
    uint32_t instance;
    uint32_t number;
};

void job_release(struct job *job);
#define OWNED_JOB CLEANUP(job_release) struct job

/*
 * How users name a job: "p2.7-wt4s" is the seventh of the second instance of the sandbox whose id
 * ends in those letters. With them, a call that names the wrong sandbox can't hit another process.
 */
struct job_name {
    char text[32];
};
struct job_name job_name(const struct sandbox *sandbox, uint32_t instance, uint32_t number);
int job_find(const struct sandbox *sandbox, const char *name, struct job *out_job, struct err *err);

/* "exited" and so on. */
const char *command_status(uint8_t state);

/* Appends an object of strings as NAME=value. */
void job_pack_env(struct buf *packed, json_t *env);

/* Adds the sandbox's limits, environment and working folder to `start`. Its input may be long. */
int job_start(struct sandbox *sandbox, struct init_start start, struct job *out_job,
              struct err *err);

/* The same without the owner's variables and secrets, which a sandbox in the pool doesn't have. */
int job_start_for_machine(struct sandbox *sandbox, struct init_start start, struct job *out_job,
                          struct err *err);
/* For a job of which an instance has one at most: starting it again finds it, until job_forget().
 */
struct request_id job_request_named(const char *kind, const char *name);

/* Whether a job that starts under either gets the same affinity and rlimits, which it then keeps.
 */
bool job_limits_equal(const struct runtime *runtime, const json_t *machine, const struct limits *a,
                      const struct limits *b);

static inline bool job_succeeded(const struct init_output *output)
{
    return output->state == INIT_JOB_EXITED && output->exit_code == 0;
}
/* Appends sentences on what has become of `command`, with the end of its output. */
void job_describe_end(struct buf *out, const struct job *job, const char *command);

/* The data may be long. If there is no room for it within `wait_ms`, it takes less than all. */
int job_write(const struct job *job, struct init_write write, size_t *out_taken, struct err *err);

/* `out_output` points into `reply`. */
int job_read(const struct job *job, struct init_read read, struct buf *reply,
             struct init_output *out_output, struct err *err);

/* `out_count` is optional. */
int job_kill(const struct job *job, int signal, uint32_t *out_count, struct err *err);
/* Has init kill it and drop all that it keeps of it. */
void job_forget(const struct job *job);

/* For all the jobs of an instance. `init` may be NULL, which fails. */
int job_status(struct init_link *init, bool with_lists, struct buf *reply,
               struct init_status *out_status, struct err *err);
/* A stream socket to whatever listens on that port. ERR_NOT_FOUND if nothing does. */
int job_dial(struct sandbox *sandbox, uint16_t port, int *out_fd, struct err *err);
int job_pause_all(struct init_link *init, enum init_pause how, struct err *err);
/* Cancelling the fiber ends the wait only for a grace that is longer than this. */
#define JOB_SHORT_GRACE_MS 10000
int job_end_all(struct init_link *init, uint32_t grace_ms, enum init_job_state state,
                struct err *err);
