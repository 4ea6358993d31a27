/* What this host gives and lacks, in words: for `paddock doctor`, and for a sandbox's warnings. */
#pragma once

#include "runtime/sandbox/sandbox.h"

/* Each returns a new value, or NULL if memory ran out. */

/* On a fiber. [{name, status, detail, fix}], as docs/local-socket.md describes it. */
json_t *checks_of_host(struct runtime *runtime, const struct policy *policy);

/* Strings: what is special about this sandbox, then (if asked for) what the host lacks. */
json_t *checks_warnings(const struct sandbox *sandbox, bool with_host);

/* What enforces each of the sandbox's limits. */
json_t *checks_protections(const struct sandbox *sandbox);
