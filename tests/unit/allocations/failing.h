/* Makes allocations fail: those of our own code and of jansson, but not those of other libraries.
 */
#pragma once

#include "runtime/json/json.h"
#include "tests/unit/unit.h"

/* Does some work, and describes all of its result in `out`. A failed `out` counts as an error. */
typedef int failing_job(struct buf *out, struct err *err);

/*
 * Runs the job with enough memory, where its result must contain `expected`. Then runs it in a
 * child for each allocation that it makes, with that one failing. The child must get the same
 * result, or an error that blames memory, or end by out_of_memory(). Under ASan, it must also leak
 * nothing.
 */
void failing_check(failing_job *job, const char *expected);

/* A job calls these around what only prepares its work, or describes the result. */
void failing_suspend(void);
void failing_resume(void);
/* Suspends, and describes `value`. */
int failing_describe(struct buf *out, const json_t *value);
