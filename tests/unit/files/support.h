/* Runs file jobs as init would, in a scratch folder that is each test's working folder. */
#pragma once

#include "runtime/init/files/protocol.h"
#include "tests/unit/unit.h"

#define BYTES(literal) span_of(literal, sizeof(literal) - 1)

int scratch_enter(void **state);
int scratch_leave(void **state);
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_enter, scratch_leave)

/* Makes the file's folders too. */
void put_file(const char *path, struct span bytes);
void assert_file(const char *path, struct span expected);
void assert_bytes(struct span actual, struct span expected);
size_t count_entries(const char *folder);

/* `reply` holds until the next job. */
struct outcome {
    int result;
    struct err err;
    struct files_reply reply;
};

/* A `time_ms` of 0 becomes ample time. A late job has none from the start. */
struct outcome run_job(struct files_request request, struct span content);
struct outcome run_late_job(struct files_request request);

#define assert_job_ok(outcome) assert_ok((outcome).result, (outcome).err)
void assert_job_fails(struct outcome outcome, enum err_code code, const char *part);
