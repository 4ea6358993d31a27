#include "integrations/cli/workspace/apply_ignores.h"

#include <fcntl.h>
#include <stdio.h>

#include "runtime/base/fd.h"
#include "runtime/sync/ignore.h"

static bool changes_rules(const struct plan_item *item)
{
    const char *slash = strrchr(item->path, '/');
    return item->fate == PLAN_TAKEN &&
           strcmp(slash ? slash + 1 : item->path, IGNORE_FILE_NAME) == 0;
}

static struct plan_item *find_rules(const struct plan *plan, const char *folder)
{
    char path[SYNC_PATH_MAX + sizeof(IGNORE_FILE_NAME)];
    snprintf(path, sizeof(path), "%s%s" IGNORE_FILE_NAME, folder, folder[0] ? "/" : "");
    struct plan_item *item = plan_find(plan, path);
    return item && item->fate == PLAN_TAKEN ? item : NULL;
}

static int read_rules(struct plan_item *item, struct link *link, struct err *err)
{
    if (!sync_kind_is_file(item->to.kind))
        return 0;
    if (item->to.size > IGNORE_FILE_MAX_BYTES) {
        plan_refuse(item, PLAN_HELD, "it has too many rules to check");
        return 0;
    }
    OWNED_BUF text = {0};
    int result = plan_read(item, link, link_sink_buf, &text, err);
    if (result > 0)
        item->content = (char *)TAKE(text.data);
    return MIN(result, 0);
}

static int push_rules(struct ignore *ignore, const struct project *project, const char *folder,
                      const struct plan_item *change, struct err *err)
{
    if (change) {
        size_t size = sync_kind_is_file(change->to.kind) ? change->to.size : 0;
        return ignore_push(ignore, folder, span_of(change->content ?: "", size), err);
    }
    OWNED_FD fd =
        sync_path_open(project_fd(project), folder[0] ? folder : ".", O_PATH | O_DIRECTORY, 0);
    return fd < 0 ? 0 : ignore_push_at(ignore, folder, fd, err);
}

/*
 * Returns 1 if `left_out`, as from project_left_out(), is ignored once `plan` is applied. Otherwise
 * `out_change` is the deepest of the plan's rules on the way, if there are any.
 */
static int stays_ignored(const struct plan *plan, const struct project *project,
                         const char *left_out, struct plan_item **out_change, struct err *err)
{
    OWNED_IGNORE ignore = {0};
    char path[SYNC_PATH_MAX] = "";
    if (ignore_push(&ignore, "", project_excludes(project), err) < 0)
        return -1;
    for (const char *rest = left_out; *rest; rest += strspn(rest, "/")) {
        struct plan_item *change = find_rules(plan, path);
        *out_change = change ?: *out_change;
        if (push_rules(&ignore, project, path, change, err) < 0)
            return -1;
        rest += strcspn(rest, "/");
        snprintf(path, sizeof(path), "%.*s", (int)(rest - left_out), left_out);
        if (ignore_matches(&ignore, path, *rest == '/'))
            return 1;
    }
    return 0;
}

/* Returns 1 if it has held one. */
static int check_path(struct plan *plan, const struct project *project, const char *left_out,
                      struct err *err)
{
    struct plan_item *change = NULL;
    struct plan_item *none = NULL;
    int result = stays_ignored(plan, project, left_out, &change, err);
    if (result != 0 || !change)
        return MIN(result, 0);
    /* It may be left out for another reason. */
    result = stays_ignored(&(struct plan){0}, project, left_out, &none, err);
    if (result > 0)
        plan_refuse(change, PLAN_HELD, "it stops ignoring %s, which sandboxes would then get",
                    left_out);
    return result;
}

int ignores_hold(struct plan *plan, struct project *project, struct link *link, struct err *err)
{
    bool needs_check = false;
    for (size_t i = 0; i < plan->count; i++) {
        if (!changes_rules(&plan->items[i]))
            continue;
        needs_check = true;
        if (read_rules(&plan->items[i], link, err) < 0)
            return -1;
    }

    OWNED_JSON *left_out = needs_check ? project_left_out(project) : json_array();
    if (!left_out)
        return err_no_memory(err);
    /* One that is held may have been what covered for another. */
    while (needs_check) {
        needs_check = false;
        for (size_t i = 0; i < json_array_size(left_out); i++) {
            const char *path = json_string_value(json_array_get(left_out, i));
            int result = check_path(plan, project, path ?: "", err);
            if (result < 0)
                return -1;
            needs_check |= result > 0;
        }
    }
    return 0;
}
