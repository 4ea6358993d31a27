/* Joins our stdin, stdout, stderr, terminal and signals to a command in a sandbox. */
#pragma once

#include "integrations/cli/daemon.h"

#define EXIT_TIMED_OUT 124

struct stream_request {
    const char *policy; /* may be NULL */
    json_t *exec;       /* arguments of the tool */
    json_t *create;     /* of sandbox_create, for a throwaway sandbox; or NULL */
    bool passes_stdin;
};

/* Runs the command to its end. Returns the code that we should exit with, or -1. */
int stream_run(const struct daemon *daemon, const struct stream_request *request, struct err *err);
