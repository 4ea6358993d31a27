#include "runtime/trace/trace.h"

void trace_add(struct sandbox *sandbox UNUSED, uint64_t step UNUSED, const char *kind UNUSED,
               json_t *members)
{
    json_decref(members);
}

void trace_add_changes(struct sandbox *sandbox UNUSED, uint64_t step UNUSED,
                       struct pin *before UNUSED, struct pin *after UNUSED)
{
}

int trace_last_step(struct sandbox *sandbox UNUSED, uint64_t *out_step, struct err *err UNUSED)
{
    *out_step = 0;
    return 0;
}

int trace_start(struct runtime *runtime UNUSED, struct err *err UNUSED)
{
    return 0;
}

void trace_release(struct sandbox *sandbox UNUSED)
{
}
