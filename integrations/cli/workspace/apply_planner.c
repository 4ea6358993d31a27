/* plan_make(): decides the fate of each change. All that the sandbox says may be forged. */
#include "integrations/cli/workspace/apply_plan.h"
#include <errno.h>
#include <stdio.h>
#include <strings.h>

#include "integrations/cli/workspace/apply_git_config.h"
#include "integrations/cli/workspace/apply_ignores.h"
#include "integrations/cli/workspace/apply_swap.h"
#include "integrations/cli/workspace/apply_uncommitted.h"
#include "integrations/cli/workspace/held.h"
#include "integrations/cli/workspace/place.h"
#include "integrations/cli/workspace/pull.h"

static const struct sync_version nothing;

struct planner {
    struct project *project;
    struct link *link;
    const struct plan_options *options;
    struct plan *plan;
    struct held held;
    struct pull pull;
};

static void planner_free(struct planner *self)
{
    held_free(&self->held);
    pull_free(&self->pull);
}

static bool is_selected(const struct planner *self, const char *path)
{
    for_each_path(named, self->options->paths)
        if (place_contains(named, path))
            return true;
    return self->options->paths.length == 0;
}

/* A slip must not pass for "no changes". */
static int check_named_paths(const struct planner *self, struct err *err)
{
    for_each_path(named, self->options->paths) {
        struct sync_version version = {0};
        bool is_known = named[0] == '\0';
        for (size_t i = 0; i < self->plan->count && !is_known; i++)
            is_known = place_contains(named, self->plan->items[i].path);
        if (is_known || sync_version_at(project_fd(self->project), named, &version) < 0)
            continue;
        if (project_ignores(self->project, named, false) ||
            (version.kind != SYNC_FILE && version.kind != SYNC_PROGRAM &&
             project_ignores(self->project, named, true)))
            return err_set(err, ERR_INVALID_ARGUMENT,
                           "git ignores %s, so it is never applied. To copy it out, see: paddock "
                           "call file_link --help",
                           named);
        if (version.kind == SYNC_NONE &&
            link_look(self->link, named, LINK_SANDBOX, &version, err) < 0)
            return -1;
        if (version.kind == SYNC_NONE)
            return err_set(err, ERR_NOT_FOUND,
                           "%s is neither in the project nor in the sandbox. For the changes, see: "
                           "paddock diff --stat",
                           named);
    }
    return 0;
}

static const char *why_never_in_git(const struct planner *self, const char *path)
{
    struct sync_version git;
    const char *hook = strncmp(path, ".git/hooks/", strlen(".git/hooks/")) == 0
                           ? path + strlen(".git/hooks/")
                           : NULL;
    if (hook ? sync_path_is_gits(hook) : strcmp(path, GIT_CONFIG_PATH) != 0)
        return "part of a git folder. For commits, see: paddock fetch";
    if (sync_version_at(project_fd(self->project), ".git", &git) < 0 || git.kind != SYNC_FOLDER)
        return "the project has no git folder of its own";
    return NULL;
}

/* Why no flag would have it written, or NULL. */
static const char *why_never(const struct planner *self, const char *path)
{
    if (!sync_path_is_plain(path) || strcasestr(path, SWAP_PREFIX))
        return "its name is reserved";
    if (project_is_paddocks(self->project, path))
        return "Paddock keeps its own files there";
    if (sync_path_is_gits(path))
        return why_never_in_git(self, path);

    /* What git tracks in spite of its rules is among the project's files. */
    const struct project_file *file = project_find(self->project, path);
    if (file ? file->is_included : project_ignores(self->project, path, false))
        return "git ignores it";
    return NULL;
}

/* A folder is only made for its files, and what lies behind a file or a link is gone. */
static int settle_target(struct planner *self, struct plan_item *item, struct err *err)
{
    if (strcmp(item->path, GIT_CONFIG_PATH) == 0)
        return git_config_plan(item, self->project, self->link, err);

    const char *slash = strrchr(item->path, '/');
    if (item->to.kind == SYNC_OTHER) {
        struct sync_version parent = {.kind = SYNC_FOLDER};
        char path[SYNC_PATH_MAX];
        snprintf(path, sizeof(path), "%.*s", slash ? (int)(slash - item->path) : 0, item->path);
        if (slash && link_look(self->link, path, LINK_SANDBOX, &parent, err) < 0)
            return -1;
        if (parent.kind == SYNC_FOLDER)
            plan_refuse(item, PLAN_SKIPPED, "it is neither a file nor a link");
    }
    if (item->to.kind == SYNC_OTHER || item->to.kind == SYNC_FOLDER)
        item->to = nothing;
    if (item->to.kind != SYNC_LINK)
        return 0;

    OWNED_BUF target = {0};
    int result = item->to.size < SYNC_PATH_MAX
                     ? plan_read(item, self->link, link_sink_buf, &target, err)
                     : 1;
    if (result <= 0)
        return result;
    if (target.length == 0 || strlen(buf_string(&target)) != item->to.size)
        plan_refuse(item, PLAN_SKIPPED, "it is not a valid link");
    else
        item->content = (char *)TAKE(target.data);
    return 0;
}

static bool is_deleted(const struct plan *plan, const char *path)
{
    const struct plan_item *item = plan_find(plan, path);
    return item && item->fate == PLAN_TAKEN && item->to.kind == SYNC_NONE;
}

/* Whether the file or link that is among the parents of `path` goes first. */
static bool parent_makes_way(const struct plan *plan, const char *path)
{
    char parent[SYNC_PATH_MAX];
    snprintf(parent, sizeof(parent), "%s", path);
    for (char *slash; (slash = strrchr(parent, '/'));) {
        *slash = '\0';
        if (is_deleted(plan, parent))
            return true;
    }
    return false;
}

/* Whether the folder at `path` has only files that go first. The swap finds any ignored ones. */
static bool folder_makes_way(const struct planner *self, const char *path)
{
    size_t count;
    const struct project_file *files = project_files(self->project, &count);
    for (size_t i = 0; i < count; i++)
        if (place_contains(path, files[i].path) && strcmp(path, files[i].path) != 0 &&
            !is_deleted(self->plan, files[i].path))
            return false;
    return true;
}

static void compare_with_host(struct planner *self, struct plan_item *item)
{
    const struct sync_entry *entry = link_find(self->link, item->path);
    struct sync_version base = entry ? entry->base : nothing;
    if (sync_version_at(project_fd(self->project), item->path, &item->from) < 0) {
        plan_refuse(item, PLAN_FAILED, "can't read it here: %s", strerror(errno));
        return;
    }

    bool is_deletion = item->to.kind == SYNC_NONE;
    if (item->from.kind == SYNC_OTHER && !is_deletion && parent_makes_way(self->plan, item->path))
        item->from = nothing;
    if (item->from.kind == SYNC_FOLDER && base.kind == SYNC_NONE)
        base = item->from;

    if (item->from.kind == SYNC_OTHER ||
        (item->from.kind == SYNC_FOLDER && !is_deletion && !folder_makes_way(self, item->path))) {
        plan_refuse(item, PLAN_CONFLICT, "%s",
                    item->from.kind == SYNC_FOLDER ? "the folder here has other files"
                                                   : "a file or a link here is in its way");
        item->from = item->to = nothing;
    } else if (item->is_forced || !sync_version_equal(&item->from, &base)) {
        item->is_forced = true;
        if (!self->options->forces)
            plan_refuse(item, PLAN_CONFLICT, "%s",
                        item->from.kind == SYNC_NONE ? "deleted here, changed in the sandbox"
                        : is_deletion                ? "changed here, deleted in the sandbox"
                                                     : "changed both here and in the sandbox");
    }
}

static void judge(struct planner *self, struct plan_item *item)
{
    if (strcmp(item->path, GIT_CONFIG_PATH) != 0)
        compare_with_host(self, item);
    if (self->options->insists || item->fate == PLAN_FAILED)
        return;
    const char *reason = held_reason(&self->held, item->path);
    if (!reason && item->to.kind == SYNC_LINK &&
        held_link_leaves(project_path(self->project), item->path, item->content))
        reason = "a link that leaves the project";
    if (reason)
        plan_refuse(item, PLAN_HELD, "%s", reason);
}

static int add_changes(struct planner *self, struct err *err)
{
    size_t count;
    const struct sync_change *changes;
    if (link_changes(self->link, &changes, &count, NULL, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        if (!is_selected(self, changes[i].path))
            continue;
        struct plan_item *item = plan_add(self->plan, changes[i].path);
        if (!item)
            return err_no_memory(err);
        item->to = changes[i].version;
        const char *reason = why_never(self, item->path);
        if (reason)
            plan_refuse(item, PLAN_SKIPPED, "%s", reason);
        else if (settle_target(self, item, err) < 0)
            return -1;
    }
    return 0;
}

/* `is_forced` first only notes the conflict. One that is no change has nothing to force. */
static int add_conflicts(struct planner *self, struct err *err)
{
    size_t sorted_count = self->plan->count;
    for_each_path(path, self->pull.conflicts) {
        struct plan_item *item =
            plan_find(&(struct plan){.items = self->plan->items, .count = sorted_count}, path);
        if (item) {
            item->is_forced = true;
        } else if (is_selected(self, path)) {
            item = plan_add(self->plan, path);
            if (!item)
                return err_no_memory(err);
            plan_refuse(item, PLAN_CONFLICT, "something in the sandbox is in its way");
        }
    }
    plan_sort(self->plan);
    return 0;
}

/* What the host already has, such as a hook that was insisted on, which has no base. */
static void drop_idle(struct plan *plan)
{
    size_t kept = 0;
    for (struct plan_item *item = plan->items; item < plan->items + plan->count; item++) {
        bool is_compared = item->fate == PLAN_TAKEN || item->to.kind != SYNC_NONE;
        if (is_compared && sync_version_equal(&item->from, &item->to)) {
            free(item->path);
            free(item->reason);
            free(item->content);
        } else {
            plan->items[kept++] = *item;
        }
    }
    plan->count = kept;
}

int plan_make(struct project *project, struct link *link, const struct plan_options *options,
              struct plan *out, struct err *err)
{
    CLEANUP(planner_free) struct planner self = {project, link, options, .plan = out};
    if (project_refresh(project, err) < 0 || pull_run(project, link, &self.pull, err) < 0 ||
        add_changes(&self, err) < 0 || add_conflicts(&self, err) < 0 ||
        check_named_paths(&self, err) < 0)
        return -1;
    if (out->count == 0)
        return 0;
    if (!options->insists && held_learn(&self.held, project, err) < 0)
        return -1;

    /* Deletions come first, since they may make way for the others. */
    for (size_t i = 0; i < out->count; i++)
        if (out->items[i].fate == PLAN_TAKEN && out->items[i].to.kind == SYNC_NONE)
            judge(&self, &out->items[i]);
    for (size_t i = 0; i < out->count; i++)
        if (out->items[i].fate == PLAN_TAKEN && out->items[i].to.kind != SYNC_NONE)
            judge(&self, &out->items[i]);
    drop_idle(out);
    if (uncommitted_judge(out, project, link, options->forces, err) < 0)
        return -1;
    return options->insists ? 0 : ignores_hold(out, project, link, err);
}
