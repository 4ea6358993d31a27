/* An apply can be cut short, and each file can fail. So any part of the new rules must be safe. */
#include "integrations/cli/workspace/apply_ignores.h"

#include <stdio.h>

#include "integrations/cli/workspace/place.h"
#include "runtime/sync/ignore.h"

#define WAY_CHANGES_MAX 6
#define UNCHECKED "it has too many rules to check"

/* The plan's rules on the way to one path, from the top down. */
struct way {
    struct plan_item *changes[WAY_CHANGES_MAX];
    size_t count;
    unsigned applied; /* a bit for each */
};

static bool changes_rules(const struct plan_item *item)
{
    return item && item->fate == PLAN_TAKEN && strcmp(basename(item->path), IGNORE_FILE_NAME) == 0;
}

static size_t rules_size(const struct plan_item *item)
{
    return sync_kind_is_file(item->to.kind) ? item->to.size : 0;
}

static int read_rules(struct plan_item *item, struct link *link, struct err *err)
{
    if (item->content || rules_size(item) == 0)
        return 0;
    OWNED_BUF text = {0};
    int result = plan_read(item, link, link_sink_buf, &text, err);
    if (result > 0)
        item->content = (char *)TAKE(text.data);
    return MIN(result, 0);
}

/* Only these are read, so it is the user's folders that bound the memory, not the sandbox's. */
static int find_way(struct plan *plan, struct link *link, const char *path, struct way *out,
                    struct err *err)
{
    for (const char *rest = path; *rest; rest += *rest == '/') {
        char name[SYNC_PATH_MAX + sizeof(IGNORE_FILE_NAME)];
        snprintf(name, sizeof(name), "%.*s" IGNORE_FILE_NAME, (int)(rest - path), path);
        rest += strcspn(rest, "/");
        struct plan_item *item = plan_find(plan, name);
        if (!changes_rules(item))
            continue;
        if (out->count == WAY_CHANGES_MAX)
            plan_refuse(item, PLAN_HELD, UNCHECKED);
        else if (read_rules(item, link, err) < 0)
            return -1;
        if (item->fate == PLAN_TAKEN)
            out->changes[out->count++] = item;
    }
    return 0;
}

static struct span rules_on_way(void *context, const char *folder, struct span present)
{
    const struct way *way = context;
    size_t length = strlen(folder) + (folder[0] != '\0');
    for (size_t i = 0; i < way->count; i++) {
        const struct plan_item *item = way->changes[i];
        if ((way->applied & 1U << i) && item->fate == PLAN_TAKEN &&
            strlen(item->path) == length + strlen(IGNORE_FILE_NAME))
            return span_of(item->content ?: "", rules_size(item));
    }
    return present;
}

/* `listed` is as from project_list_withheld(). */
static int check_path(struct plan *plan, const struct project *project, struct link *link,
                      const char *listed, struct err *err)
{
    struct way way = {0};
    bool is_folder = basename(listed)[0] == '\0';
    OWNED char *path = strndup(listed, strlen(listed) - is_folder);
    if (!path)
        return err_no_memory(err);
    if (find_way(plan, link, path, &way, err) < 0)
        return -1;

    for (; way.count > 0 && way.applied < 1U << way.count; way.applied++) {
        int result = project_rules_match(project, path, is_folder, rules_on_way, &way, err);
        if (result > 0)
            continue;
        /* With none applied, it is left out for another reason. */
        if (result < 0 || way.applied == 0)
            return result;

        /* Without the deepest, it is a part that has passed. */
        size_t deepest = way.count - 1;
        while (!(way.applied & 1U << deepest))
            deepest--;
        plan_refuse(way.changes[deepest], PLAN_HELD,
                    "it stops ignoring %s, which sandboxes would then get", listed);
    }
    return 0;
}

int ignores_hold(struct plan *plan, struct project *project, struct link *link, struct err *err)
{
    bool needs_check = false;
    for (struct plan_item *item = plan->items; item < plan->items + plan->count; item++) {
        if (changes_rules(item) && rules_size(item) > IGNORE_FILE_MAX_BYTES)
            plan_refuse(item, PLAN_HELD, UNCHECKED);
        needs_check |= changes_rules(item);
    }
    if (!needs_check)
        return 0;

    OWNED_BUF paths = {0};
    project_list_withheld(project, &paths);
    if (paths.failed)
        return err_no_memory(err);
    for_each_path(path, buf_span(&paths))
        if (check_path(plan, project, link, path, err) < 0)
            return -1;
    return 0;
}
