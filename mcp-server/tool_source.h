/* sandbox_create's `source`: the files that another sandbox had at one of its steps. */
#pragma once

#include "mcp-server/call.h"
#include "runtime/history/history.h"

/* Start with a zeroed one, which stays so if the call names no source. */
struct call_source {
    struct pin files;
    struct image_id first_image;
    json_t *lineage;
};

void call_source_release(struct call_source *source);
#define OWNED_SOURCE CLEANUP(call_source_release) struct call_source

/* On a fiber. Unlike a fork, this is no activity of the source, and shares none of its volumes. */
int call_pin_source(const struct call *call, const json_t *arguments, struct call_source *source,
                    struct err *err);
