/* A plan or its outcome, as people, models and the trace get it. All text is safe for a terminal.
 */
#pragma once

#include "integrations/cli/workspace/apply_plan.h"

/* Like text_append_printable(), but it keeps tabs, and shows the marks that reorder text. */
void report_append_visible(struct buf *out, struct span text);
/* Appends `prefix` and `path` as one name, in quotes as git has them if it needs any. */
void report_append_path(struct buf *out, const char *prefix, const char *path);

/* Appends the line for one item, such as "held      .envrc: a shell runs it". */
void report_append_item(struct buf *out, const struct plan_item *item);
/* Appends those lines by fate, at most `max` of each. */
void report_append_items(struct buf *out, const struct plan *plan, size_t max);
/* Appends the lines, a sum, and what can be done about the rest. */
void report_append_applied(struct buf *out, const struct plan *plan, bool is_for_agent);

/* Appends a line that names the project's other sandboxes, if it has any. */
void report_append_others(struct buf *out, const struct link *link);

/* The result of workspace_apply. NULL if memory ran out. */
json_t *report_for_tool(const struct plan *plan);
/* For link_finish(). NULL if nothing was taken. */
json_t *report_event(const struct plan *plan, const char *action);

static inline const char *report_plural(size_t count)
{
    return count == 1 ? "" : "s";
}
