/* The table of jobs, and the bounds on what they take together. */
#pragma once

#include "runtime/init/job.h"

/* Both descriptors may be -1. */
void jobs_open(int spool_fd, int oom_fd);

/* Starts a job, or finds the one that `start->request` has started. */
int jobs_start(const struct init_start *start, struct job **out_job, struct err *err);
int jobs_find(uint32_t number, struct job **out_job, struct err *err);

/* Kills what is left of it. It is freed later, once it is finished and nothing holds it. */
void jobs_release(struct job *job);
/* The connection is lost, and no later one takes up a transfer. */
void jobs_release_transfers(void);
void jobs_hold(struct job *job);
void jobs_unhold(struct job *job);

/* Every job, by `link`. Of those that have ended, the latest comes last. */
const struct list *jobs_all(void);

void jobs_pause(enum init_pause pause);

/* For what waitpid() says of a child of init that is no keeper. */
void jobs_on_child(pid_t pid, int wait_status);

/* For between turns of the loop: forgets old jobs, and makes room in the spool. */
void jobs_tidy(void);
