/*
 * Requests that are answered later. Nothing calls back into them: after each turn of the loop,
 * every one looks at its job again, in the order in which they came.
 */
#pragma once

#include "runtime/init/job.h"

/* Each of these returns -1 if the request can't wait, and then the caller answers it. */
int waits_add_start(uint32_t tag, struct job *job, struct err *err);
int waits_add_read(uint32_t tag, struct job *job, const struct init_read *read, struct err *err);
int waits_add_write(uint32_t tag, struct job *job, const struct init_write *write, struct err *err);
int waits_add_end_all(uint32_t tag, struct err *err);

/* Answers those that are ready, as far as the connection takes the answers. */
void waits_advance(void);

/* Answers that read or write with an error, if it still waits. */
void waits_cancel(uint32_t tag);

/* The connection is gone: drops them all, unanswered. */
void waits_drop_all(void);
