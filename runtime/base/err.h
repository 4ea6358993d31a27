/*
 * Errors. A function that can fail returns -1 and fills a `struct err`; its callers add context
 * with err_wrap(), and only the top reports it. Messages are read by people and models, so they
 * name the cause and the fix.
 */
#pragma once

#include "runtime/base/macros.h"

/* Clients see these by name, and they cross the launcher's and init's sockets by number. */
enum err_code {
    ERR_INTERNAL = 0,
    ERR_INVALID_ARGUMENT = 1,
    ERR_NOT_FOUND = 2,
    ERR_CONFLICT = 3,
    ERR_DENIED = 4,
    ERR_LIMIT = 5,
    ERR_UNSUPPORTED = 6,
    ERR_UNAVAILABLE = 7,
    ERR_CODE_COUNT
};

#define ERR_MESSAGE_MAX 2048

struct err {
    enum err_code code;
    int errnum;                   /* the errno behind it, or 0 */
    unsigned retry_after_seconds; /* 0 where waiting doesn't help */
    char message[ERR_MESSAGE_MAX];
};

/* All of these evaluate to -1. They are macros so that static analysis can see that. */

/* err_set(err, code, format, ...) */
#define err_set(...) (err_record(__VA_ARGS__), err_failure())
/* err_set_retry(err, code, retry_after_seconds, format, ...): for a failure that passes. */
#define err_set_retry(...) (err_record_retry(__VA_ARGS__), err_failure())
/* err_from_errno(err, format, ...): "what: strerror". Lack of a resource is ERR_LIMIT. */
#define err_from_errno(...) (err_record_errno(__VA_ARGS__), err_failure())
/* err_wrap(err, format, ...): puts "context: " in front. */
#define err_wrap(...) (err_prepend(__VA_ARGS__), err_failure())
/* err_reword(err, format, ...): changes the message alone. The old one may be an argument. */
#define err_reword(...) (err_record_message(__VA_ARGS__), err_failure())
#define err_no_memory(err) err_set(err, ERR_LIMIT, "Out of memory.")

void err_record(struct err *err, enum err_code code, const char *format, ...) PRINTF_LIKE(3, 4);
void err_record_retry(struct err *err, enum err_code code, unsigned retry_after_seconds,
                      const char *format, ...) PRINTF_LIKE(4, 5);
void err_record_errno(struct err *err, const char *format, ...) PRINTF_LIKE(2, 3);
void err_record_message(struct err *err, const char *format, ...) PRINTF_LIKE(2, 3);
void err_prepend(struct err *err, const char *format, ...) PRINTF_LIKE(2, 3);

static inline int err_failure(void)
{
    return -1;
}

/* "not_found" and so on. An unknown name is ERR_INTERNAL. */
const char *err_code_name(enum err_code code);
enum err_code err_code_from_name(const char *name);
