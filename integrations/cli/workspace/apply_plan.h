/* What an apply would do with each of a sandbox's changes. Making a plan writes nothing here. */
#pragma once

#include "integrations/cli/workspace/link.h"
#include "integrations/cli/workspace/project.h"

enum plan_fate {
    PLAN_TAKEN,
    PLAN_CONFLICT,
    PLAN_HELD,
    PLAN_SKIPPED,
    PLAN_FAILED,
    PLAN_FATE_COUNT
};

struct plan_item {
    char *path;
    struct sync_version from; /* a file, a link, an empty folder or nothing */
    struct sync_version to;   /* a file, a link or nothing */
    enum plan_fate fate;
    char *reason;        /* why it is not taken, or a remark; or NULL */
    bool is_forced;      /* `from` has an edit that the sandbox lacks */
    bool has_users_work; /* `from` has edits of theirs that are not committed */
    char *content;       /* of `to`, if that was read for planning. It is what must be written. */
};

struct plan_options {
    struct span paths; /* as from place_add_operands(). None means all. */
    bool forces;
    bool insists;
};

/* Start with a zeroed one. */
struct plan {
    struct plan_item *items; /* in strcmp()'s order */
    size_t count;
    size_t capacity;
};

void plan_free(struct plan *plan);
#define OWNED_PLAN CLEANUP(plan_free) struct plan

/* Refreshes the project and pulls first. ERR_NOT_FOUND for a named path that neither side has. */
int plan_make(struct project *project, struct link *link, const struct plan_options *options,
              struct plan *out, struct err *err);

/* The item is taken, and otherwise zeroed. It holds until the next. NULL if memory ran out. */
struct plan_item *plan_add(struct plan *plan, const char *path);
void plan_sort(struct plan *plan);
struct plan_item *plan_find(const struct plan *plan, const char *path);
size_t plan_count(const struct plan *plan, enum plan_fate fate);
void plan_refuse(struct plan_item *item, enum plan_fate fate, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* For the error of one path: a conflict or a failure. */
void plan_fail(struct plan_item *item, const struct err *err);

/* Gives the content of `to`. Returns 0, and refuses the item, if the sandbox no longer has it. */
int plan_read(struct plan_item *item, struct link *link, link_sink *sink, void *context,
              struct err *err);
