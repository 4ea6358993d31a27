/* What a new sandbox starts from: an image, a template, a snapshot, or another sandbox's step. */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/catalog/catalog.h"

/* Start with a zeroed one. */
struct call_source {
    /* What call_find_source() may wait for, in a cluster. With less, `files` may be empty. */
    enum {
        SOURCE_FETCH,
        SOURCE_LOOK,
        SOURCE_NO_WAIT
    } patience;
    json_t *machine;
    struct catalog_entry *entry; /* the snapshot or the template, if it is one */
    json_t *lineage;             /* NULL for an image, which has none of the following */
    struct pin files;
    struct image_id first_image;
    struct memory_image *memory; /* the snapshot's, if the sandbox is to go on from that */
};

void call_source_release(struct call_source *source);
#define OWNED_SOURCE CLEANUP(call_source_release) struct call_source

/*
 * On a fiber, from sandbox_create's arguments, or else the policy's defaults. Unlike a fork, taking
 * another sandbox's files is no activity of that one, and shares none of its volumes.
 */
int call_find_source(struct call *call, const json_t *arguments, struct call_source *source,
                     struct err *err);

/* A default gives way to the policy's ceiling. Only what the caller asks for can be too much. */
struct limits call_default_limits(const struct call *call, const struct call_source *source,
                                  bool has_workspace);

static inline bool call_source_has_repos(const struct call_source *source)
{
    return source->entry &&
           json_array_size(json_object_get(source->entry->snapshot.definition, "repos")) > 0;
}

/* Whether it has its own files in the working folder, so that no repository belongs there. */
static inline bool call_source_has_files(const struct call_source *source)
{
    bool is_template = source->entry && source->entry->kind == ENTRY_TEMPLATE;
    return is_template ? call_source_has_repos(source) : source->lineage != NULL;
}
