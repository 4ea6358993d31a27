/* workspace_apply, and the guard of work that isn't applied. */
#include "mcp-server/tools/workspace.h"

#include <inttypes.h>
#include <limits.h>

#include "mcp-server/access/caller.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"
#include "runtime/catalog/volumes.h"
#include "runtime/sandbox/standing.h"

#define PRINTED_BYTES_MAX 200

bool call_shares_workspace(const struct call *call, const struct sandbox *sandbox)
{
    const struct asker *asker = call->caller->asker;
    return asker && sandbox && strcmp(asker_key(asker), workspace_key(sandbox)) == 0;
}

/* A toolchain from the project's folder is at its own path in the sandbox too. */
static bool starts_in_volume(const struct sandbox *sandbox, const char *text)
{
    for (size_t i = 0; i < sandbox->volume_count; i++)
        if (span_starts_with(span_of_string(text), sandbox->volumes[i].path))
            return true;
    return false;
}

/* Whether a word of `text`, which may be NULL, is `folder` or a path below it. */
static bool names_folder(const struct sandbox *sandbox, const char *text, const char *folder)
{
    for (const char *at = text; at && (at = strstr(at, folder)); at++)
        if ((at == text || strchr(" \t\n'\"=<>", at[-1])) &&
            strchr("/ \t\n'\";&|)", at[strlen(folder)]) && !starts_in_volume(sandbox, at))
            return true;
    return false;
}

/* Agents know the project by that path from their client, and what they write there stays there. */
json_t *call_point_to_workspace(const struct call *call)
{
    static const char *const keys[] = {"path", "cwd", "command"};
    const struct sandbox *sandbox = call->sandbox;
    if (!call_shares_workspace(call, sandbox))
        return NULL;
    const char *folder = json_get_string(sandbox->workspace.project, "path");
    if (!folder || !*folder || path_is_within(folder, SANDBOX_WORKDIR))
        return NULL;

    bool is_named = false;
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++)
        is_named |= names_folder(sandbox, json_get_string(call->arguments, keys[i]), folder);
    size_t index;
    const json_t *word;
    json_array_foreach(json_object_get(call->arguments, "argv"), index, word)
        is_named |= names_folder(sandbox, json_string_value(word), folder);
    if (!is_named)
        return NULL;
    return json_sprintf(
        "%s is the project's path on the user's machine. Here it is " SANDBOX_WORKDIR
        ", and only changes there can reach the user.",
        folder);
}

void workspace_add_strings(json_t *object, const char *key, const json_t *strings, size_t max)
{
    if (!json_has(object, key))
        json_object_set_new(object, key, json_array());
    json_t *list = json_object_get(object, key);
    size_t index;
    json_t *string;
    json_array_foreach(strings, index, string) {
        if (json_is_string(string) && json_string_length(string) < PATH_MAX &&
            json_array_size(list) < max)
            json_array_append(list, string);
    }
}

void workspace_print_strings(struct buf *text, const json_t *strings, uint64_t count, size_t max)
{
    size_t shown = MIN(json_array_size(strings), max);
    for (size_t i = 0; i < shown; i++) {
        struct span string = span_of_string(json_string_value(json_array_get(strings, i)));
        buf_append_string(text, i > 0 ? ", " : "");
        text_append_printable(text, span_slice(string, 0, PRINTED_BYTES_MAX));
    }
    if (count > shown)
        buf_printf(text, " and %" PRIu64 " more", count - shown);
}

int call_check_applied(struct call *call, struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->workspace.project || sandbox->workspace.is_fresh ||
        json_get_bool(call->arguments, "force"))
        return 0;

    CLEANUP(policy_free) struct policy policy = {0};
    bool was_paused = sandbox->state == SANDBOX_PAUSED;
    bool was_on_disk = sandbox_is_on_disk(sandbox);
    bool has_restarted = false;
    watch_call_begin(sandbox);
    int result = standing_resolve(&call->runtime->config, sandbox->standing, &policy, NULL, err)
                     ?: sandbox_wake(sandbox, &policy, &has_restarted, err);
    if (result < 0)
        err_wrap(err, "Sandbox \"%s\" may have changes that are not applied", sandbox->name);
    else
        result = workspace_check_applied(sandbox, err);
    watch_call_end(sandbox);
    if (result == 0 || sandbox->deleted)
        return 0;

    struct err ignored;
    if (has_restarted)
        sandbox_stop(sandbox, &ignored);
    else if (was_on_disk)
        sandbox_pause_to_disk(sandbox, &policy, &ignored);
    else if (was_paused)
        sandbox_pause(sandbox, &ignored);
    return err_reword(err, "%s To delete it all the same, pass force: true.", err->message);
}

static int explain_unreachable(const struct sandbox *sandbox, struct err *err)
{
    if (!sandbox->workspace.project)
        return err_set(err, ERR_CONFLICT,
                       "Sandbox \"%s\" has no copy of the user's project, so there is nothing to "
                       "apply. sandbox_diff and file_link hand out its changes.",
                       sandbox->name);
    return err_set(err, ERR_DENIED,
                   "This connection doesn't have the project of sandbox \"%s\". Ask the user to "
                   "run, in %s:\n  paddock apply --sandbox %s",
                   sandbox->name, json_get_string(sandbox->workspace.project, "path"),
                   sandbox->name);
}

static int apply(struct call *call, struct err *err)
{
    static const char *const members[] = {"changes", "total", "conflicts", "held", "skipped"};
    OWNED_JSON *answer = NULL;
    call->workspace_news = call->workspace_news ?: json_object();
    json_t *ask = json_pack("{s:s, s:s, s:O*}", "do", "apply", "sandbox", call->sandbox->name,
                            "paths", json_object_get(call->arguments, "paths"));
    if (asker_ask(call->caller->asker, ask, call->deadline_ms, &answer, err) < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LENGTH(members); i++)
        if (json_has(answer, members[i]) &&
            call_set(call, err, "{s:O}", members[i], json_object_get(answer, members[i])) < 0)
            return -1;
    buf_append_span(&call->text, json_get_span(answer, "text"));
    return 0;
}

int tool_workspace_apply(struct call *call, struct err *err)
{
    if (!call->caller->asker && !json_has(call->arguments, "sandbox"))
        return err_set(err, ERR_UNSUPPORTED,
                       "This server has no workspace, so there is nothing to apply. The user can "
                       "start it as `paddock mcp --workspace DIR`.");
    if (call_find_sandbox(call, err) < 0)
        return -1;
    if (!call_shares_workspace(call, call->sandbox))
        return explain_unreachable(call->sandbox, err);

    watch_call_begin(call->sandbox);
    int result = call->sandbox->workspace.is_fresh ? call_pull_workspace(call, err) : 0;
    result = result ?: call_wake_sandbox(call, err) ?: apply(call, err);
    watch_call_end(call->sandbox);
    return result;
}
