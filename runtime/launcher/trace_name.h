/* The names of the traces' files. */
#pragma once

#include <stdbool.h>

#include "runtime/launcher/traces.h"

struct trace_name {
    char text[SANDBOX_ID_LENGTH + sizeof(".4294967295.jsonl")];
};

struct trace_name trace_name_of(const struct sandbox_id *sandbox, uint32_t serial);
/* Sets `sandbox` and `serial`. It takes only what trace_name_of() gives. */
bool trace_name_parse(const char *text, struct trace_file *out_file);
