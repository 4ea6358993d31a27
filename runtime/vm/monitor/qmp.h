/* qemu's machine protocol, one command at a time. Each call blocks, until a deadline. */
#pragma once

#include "runtime/base/buf.h"
#include "runtime/base/err.h"

struct qmp {
    int fd;
    struct buf received;
};

/* Awaits the greeting, with the version and the distribution's build of it. */
int qmp_greet(struct qmp *qmp, char *out_version, size_t size, struct err *err);
/*
 * `arguments` is the text of a JSON object, or NULL. A refusal is ERR_INTERNAL, and silence is
 * ERR_UNAVAILABLE.
 */
int qmp_execute(struct qmp *qmp, const char *command, const char *arguments, struct err *err);
/* Only one that comes after the last answer counts. */
int qmp_await_event(struct qmp *qmp, const char *name, struct err *err);
void qmp_close(struct qmp *qmp);
