#include "runtime/base/err.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const code_names[ERR_CODE_COUNT] = {
    [ERR_INTERNAL] = "internal",       [ERR_INVALID_ARGUMENT] = "invalid_argument",
    [ERR_NOT_FOUND] = "not_found",     [ERR_CONFLICT] = "conflict",
    [ERR_DENIED] = "denied",           [ERR_LIMIT] = "limit",
    [ERR_UNSUPPORTED] = "unsupported", [ERR_UNAVAILABLE] = "unavailable",
};

/* Formats aside first, because an argument may be the old message. */
PRINTF_LIKE(3, 0)
static void set_message(struct err *err, const char *tail, const char *format, va_list arguments)
{
    char message[ERR_MESSAGE_MAX];
    int length = vsnprintf(message, sizeof(message), format, arguments);
    if (tail && length >= 0 && (size_t)length < sizeof(message))
        snprintf(message + length, sizeof(message) - (size_t)length, ": %s", tail);
    snprintf(err->message, sizeof(err->message), "%s", message);
}

void err_record(struct err *err, enum err_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(err, NULL, format, arguments);
    va_end(arguments);
    err->code = code;
    err->errnum = 0;
    err->retry_after_seconds = 0;
}

void err_record_retry(struct err *err, enum err_code code, unsigned retry_after_seconds,
                      const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(err, NULL, format, arguments);
    va_end(arguments);
    err->code = code;
    err->errnum = 0;
    err->retry_after_seconds = retry_after_seconds;
}

static enum err_code code_of_errno(int errnum)
{
    switch (errnum) {
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
        return ERR_LIMIT;
    default:
        return ERR_INTERNAL;
    }
}

void err_record_errno(struct err *err, const char *format, ...)
{
    int errnum = errno;
    char cause[256];
    if (errnum == EMFILE)
        snprintf(cause, sizeof(cause),
                 "%s in %s (stop sandboxes or clients, or restart Paddock with a higher "
                 "LimitNOFILE or `ulimit -Hn`)",
                 strerror(errnum), program_invocation_short_name);
    else
        snprintf(cause, sizeof(cause), "%s", strerror(errnum));

    va_list arguments;
    va_start(arguments, format);
    set_message(err, cause, format, arguments);
    va_end(arguments);
    err->code = code_of_errno(errnum);
    err->errnum = errnum;
    err->retry_after_seconds = 0;
}

void err_record_message(struct err *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(err, NULL, format, arguments);
    va_end(arguments);
}

void err_prepend(struct err *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(err, err->message, format, arguments);
    va_end(arguments);
}

const char *err_code_name(enum err_code code)
{
    return code_names[(unsigned)code < ERR_CODE_COUNT ? code : ERR_INTERNAL];
}

enum err_code err_code_from_name(const char *name)
{
    for (int code = 0; name && code < ERR_CODE_COUNT; code++)
        if (strcmp(name, code_names[code]) == 0)
            return (enum err_code)code;
    return ERR_INTERNAL;
}
