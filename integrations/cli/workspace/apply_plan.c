#include "integrations/cli/workspace/apply_plan.h"

#include <stdarg.h>
#include <stdio.h>

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++) {
        free(plan->items[i].path);
        free(plan->items[i].reason);
        free(plan->items[i].content);
    }
    free(plan->items);
    *plan = (struct plan){0};
}

struct plan_item *plan_add(struct plan *plan, const char *path)
{
    if (plan->count == plan->capacity) {
        size_t capacity = MAX(2 * plan->capacity, 64);
        struct plan_item *items = reallocarray(plan->items, capacity, sizeof(*items));
        if (!items)
            return NULL;
        plan->items = items;
        plan->capacity = capacity;
    }
    plan->items[plan->count] = (struct plan_item){.path = strdup(path)};
    return plan->items[plan->count].path ? &plan->items[plan->count++] : NULL;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct plan_item *)a)->path, ((const struct plan_item *)b)->path);
}

void plan_sort(struct plan *plan)
{
    if (plan->count > 0)
        qsort(plan->items, plan->count, sizeof(*plan->items), compare_items);
}

static int compare_with_item(const void *path, const void *item)
{
    return strcmp(path, ((const struct plan_item *)item)->path);
}

struct plan_item *plan_find(const struct plan *plan, const char *path)
{
    return plan->count == 0
               ? NULL
               : bsearch(path, plan->items, plan->count, sizeof(*plan->items), compare_with_item);
}

size_t plan_count(const struct plan *plan, enum plan_fate fate)
{
    size_t count = 0;
    for (size_t i = 0; i < plan->count; i++)
        count += plan->items[i].fate == fate;
    return count;
}

void plan_refuse(struct plan_item *item, enum plan_fate fate, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    free(item->reason);
    if (vasprintf(&item->reason, format, arguments) < 0)
        item->reason = NULL;
    va_end(arguments);
    item->fate = fate;
}

void plan_fail(struct plan_item *item, const struct err *err)
{
    plan_refuse(item, err->code == ERR_CONFLICT ? PLAN_CONFLICT : PLAN_FAILED, "%s", err->message);
}

int plan_read(struct plan_item *item, struct link *link, link_sink *sink, void *context,
              struct err *err)
{
    if (item->content)
        return sink(context, span_of(item->content, item->to.size), err) < 0 ? -1 : 1;
    if (item->to.kind == SYNC_NONE)
        return 1;

    struct sync_version found = {0};
    if (link_read(link, item->path, LINK_SANDBOX, item->to.size, sink, context, &found, err) < 0 &&
        err->code != ERR_NOT_FOUND && err->code != ERR_LIMIT)
        return -1;
    if (sync_version_equal(&found, &item->to))
        return 1;
    plan_refuse(item, PLAN_FAILED, "it is changing in the sandbox. Try again");
    return 0;
}
