/* The pull before a call, and what the call's result says of it. */
#include <stdio.h>

#include "mcp-server/access/caller.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/base/path.h"
#include "runtime/sync/protocol.h"

#define LISTED_MAX 100
#define PRINTED_MAX 20
/* An error has little room, and its own cause comes first. */
#define PRINTED_IN_ERROR_MAX 5

static json_t *news_of(struct call *call)
{
    call->workspace_news = call->workspace_news ?: json_object();
    return call->workspace_news;
}

/* The client had nothing to send, so the base that it started from is the project as it is. */
static int accept_base(struct sandbox *sandbox, struct err *err)
{
    struct sandbox_workspace *workspace = &sandbox->workspace;
    fiber_lock(&workspace->lock, FIBER_FOREVER);
    int result = workspace->is_fresh && workspace->digest[0] != '\0'
                     ? workspace_end_import(sandbox, workspace->digest, false, err)
                     : 0;
    fiber_unlock(&workspace->lock);
    return result ?: workspace_check_ready(sandbox, err);
}

/* It may take a command to remove the cause, such as a full disk. So only one call fails for it. */
static int go_on_stale(struct call *call, struct err *err)
{
    struct sandbox_workspace *workspace = &call->sandbox->workspace;
    if (workspace->is_fresh || err->retry_after_seconds > 0 || !call->caller->asker->send ||
        call->sandbox->deleted || fiber_is_cancelled())
        return -1;
    if (!workspace->is_known_stale) {
        workspace->is_known_stale = true;
        return err_reword(
            err,
            "Nothing was run, since the user's latest edits can't be pulled: %s Further "
            "calls run without those edits until that is mended.",
            err->message);
    }

    OWNED_BUF text = {0};
    buf_printf(&text, "The sandbox lacks the user's latest edits: %s", err->message);
    OWNED_JSON *warnings = json_pack("[o]", json_from_bytes(buf_span(&text)));
    workspace_add_strings(news_of(call), "warnings", warnings, LISTED_MAX);
    return 0;
}

int call_pull_workspace(struct call *call, struct err *err)
{
    struct sandbox *sandbox = call->sandbox;
    if (!call_shares_workspace(call, sandbox))
        return 0;
    if (call_claim_sandbox(call, err) < 0 ||
        sandbox_wake(sandbox, &call->caller->policy, &call->restarted, err) < 0)
        return -1;

    OWNED_JSON *answer = NULL;
    json_t *ask = json_pack("{s:s, s:s, s:s, s:O*}", "do", "pull", "sandbox", sandbox->id.text,
                            "digest", sandbox->workspace.digest, "toolchains",
                            json_object_get(sandbox->workspace.project, "toolchains"));
    json_object_set_new(ask, "has_own_programs", json_boolean(!machine_is_host(sandbox->machine)));
    if (asker_ask(call->caller->asker, ask, call->deadline_ms, &answer, err) < 0)
        return go_on_stale(call, err);
    sandbox->workspace.is_known_stale = false;

    json_t *news = news_of(call);
    workspace_add_strings(news, "conflicts", json_object_get(answer, "conflicts"), LISTED_MAX);
    workspace_add_strings(news, "warnings", json_object_get(answer, "warnings"), LISTED_MAX);
    json_object_set_new(news, "conflict_count",
                        json_integer(MAX(json_get_integer(answer, "conflict_count"), 0)));
    return sandbox->workspace.is_fresh ? accept_base(sandbox, err) : 0;
}

/* A connection that is new to the sandbox hears what no other has. */
static int64_t last_heard(const struct call *call)
{
    const json_t *heard = json_object_get(call->caller->asker->heard, call->sandbox->id.text);
    return heard ? json_integer_value(heard) : call->sandbox->workspace.news.told_pull;
}

int call_check_unpulled(const struct call *call, const char *path, struct err *err)
{
    if (!call_shares_workspace(call, call->sandbox))
        return 0;
    OWNED_BUF clean = {0};
    path_clean(&clean, SANDBOX_WORKDIR, path);
    if (clean.failed)
        return err_no_memory(err);
    if (!span_starts_with(buf_span(&clean), SANDBOX_WORKDIR "/"))
        return 0;

    path = buf_string(&clean) + strlen(SANDBOX_WORKDIR "/");
    if (!news_may_have_changed(&call->sandbox->workspace.news, last_heard(call), path))
        return 0;
    return err_set(err, ERR_CONFLICT,
                   "Nothing was written, since the user has just changed %.200s. Read it again, or "
                   "their edit would be lost.",
                   path);
}

static void introduce(const struct sandbox *sandbox, json_t *members, struct buf *text, size_t max)
{
    json_t *project = sandbox->workspace.project;
    json_t *left_out = json_object_get(project, "left_out");
    json_t *toolchains = json_object_get(project, "toolchains");
    json_object_set(members, "workspace", json_object_get(project, "path"));
    json_object_set(members, "left_out", left_out);
    json_object_set(members, "left_out_count", json_object_get(project, "left_out_count"));
    json_object_set(members, "toolchains", toolchains);

    buf_printf(text, "\n" SANDBOX_WORKDIR " is a private copy of the user's %s.",
               json_get_string(project, "path"));
    if (json_array_size(left_out) > 0) {
        buf_append_string(text, " Left out: ");
        workspace_print_strings(text, left_out,
                                (uint64_t)json_get_integer(project, "left_out_count"), max);
        buf_append_string(text, ". The user can add ignored files with --include.");
    }
    if (json_array_size(toolchains) > 0) {
        buf_append_string(text, " Their toolchains, read-only: ");
        workspace_print_strings(text, toolchains, json_array_size(toolchains), max);
        buf_append_byte(text, '.');
    }
}

static void report_pulled(struct call *call, json_t *members, struct buf *text, size_t max)
{
    struct news *news = &call->sandbox->workspace.news;
    int64_t heard = last_heard(call);
    json_object_set_new(call->caller->asker->heard, call->sandbox->id.text,
                        json_integer(news->told_pull = news->last_pull));
    if (heard == news->last_pull)
        return;

    uint64_t count;
    OWNED_JSON *list = news_paths(news, heard, LISTED_MAX, &count);
    OWNED_JSON *warnings = news_warnings(news, heard);
    workspace_add_strings(call->workspace_news, "warnings", warnings, LISTED_MAX);
    if (count > 0) {
        json_object_set(members, "pulled", list);
        json_object_set_new(members, "pulled_count", json_integer((json_int_t)count));
        buf_append_string(text, "\nPulled the user's edits to: ");
        workspace_print_strings(text, list, count, max);
        buf_append_byte(text, '.');
    }
    if (news->moved_pull > heard) {
        json_object_set_new(members, "moved_head", json_true());
        buf_append_string(text, "\nGit's HEAD has followed the user's.");
    }
}

static void report_conflicts(json_t *news, json_t *members, struct buf *text, size_t max)
{
    json_t *conflicts = json_object_get(news, "conflicts");
    if (json_array_size(conflicts) == 0)
        return;
    json_object_set(members, "conflicts", conflicts);
    json_object_set(members, "conflict_count", json_object_get(news, "conflict_count"));
    buf_append_string(text, "\nConflicts: you and the user have both changed ");
    workspace_print_strings(text, conflicts, (uint64_t)json_get_integer(news, "conflict_count"),
                            max);
    buf_append_string(
        text, ". Your versions stay, and won't be applied. Theirs are in " SYNC_THEIRS_FOLDER
              "/ (empty if they deleted it): merge each into "
              "yours, then delete it there.");
}

void call_report_workspace(struct call *call, struct err *failure)
{
    struct sandbox *sandbox = call->sandbox;
    json_t *news = call->workspace_news;
    if (!news || !call_shares_workspace(call, sandbox) || sandbox->deleted || fiber_is_cancelled())
        return;

    OWNED_JSON *members = json_object();
    OWNED_BUF text = {0};
    json_t *announced = call->caller->asker->announced;
    size_t max = failure ? PRINTED_IN_ERROR_MAX : PRINTED_MAX;
    if (!json_has(announced, sandbox->id.text))
        introduce(sandbox, members, &text, max);
    report_pulled(call, members, &text, max);
    report_conflicts(news, members, &text, max);
    json_t *warnings = json_object_get(news, "warnings");
    if (failure) {
        for (size_t i = 0; i < json_array_size(warnings); i++)
            buf_printf(&text, "\nWarning: %s", json_string_value(json_array_get(warnings, i)));
        size_t length = strlen(failure->message);
        snprintf(failure->message + length, sizeof(failure->message) - length, "%s",
                 buf_string(&text));
        return;
    }

    json_object_set_new(announced, sandbox->id.text, json_true());
    json_object_update_missing(call->result, members);
    buf_append_span(&call->text, buf_span(&text));
    call_print_warnings(call, warnings);
    if (json_array_size(warnings) > 0)
        workspace_add_strings(call->result, "warnings", warnings, SIZE_MAX);
}
