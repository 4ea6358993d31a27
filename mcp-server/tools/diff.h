/* What sandbox_diff shares with the download of a patch. */
#pragma once

#include "mcp-server/tools/call.h"
#include "runtime/catalog/catalog.h"
#include "runtime/sandbox/layers_client.h"

/* What the arguments "since", "until" and "path" choose. Start with a zeroed one. */
struct diff {
    struct pin before;
    struct pin after;
    struct image_id image;
    struct entry_label snapshot; /* empty for a step */
    struct buf since;            /* in words: "step 3" */
    struct buf workdir;          /* as path_clean() leaves it */
    struct buf path;             /* as path_clean() leaves it; the workspace by default */
    const char *base;            /* of the patch's names */
};

/* It wakes nothing. `granted` is NULL, or the snapshot that a link's maker had the right to. */
int diff_open(struct call *call, const char *granted, struct diff *diff, struct err *err);
void diff_close(struct diff *diff);
#define OWNED_DIFF CLEANUP(diff_close) struct diff

int diff_open_patch(const struct call *call, const struct diff *diff, bool is_whole,
                    struct layers_reader **out_reader, struct err *err);

/* A new description of the download, as tool_files_describe() gives it. */
json_t *diff_description(const struct diff *diff);
