/* The traces' files, which the launcher opens for the daemon and never reads. */
#pragma once

#include "runtime/base/id.h"

/* In the state folder. Its files are named SANDBOX.SERIAL.jsonl. */
#define STATE_TRACES "traces"

/* What LAUNCHER_TRACE_LIST gives a row of. */
struct trace_file {
    struct sandbox_id sandbox;
    uint32_t serial;
    uint64_t bytes;
    int64_t modified_ms; /* since the epoch */
};
