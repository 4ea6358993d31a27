#include "mcp-server/tool_source.h"

#include "mcp-server/caller.h"
#include "runtime/sandbox/standing.h"

void call_source_release(struct call_source *source)
{
    pin_release(&source->files);
    json_decref(TAKE(source->lineage));
}

static int check_source(const struct call *call, struct sandbox *sandbox, struct err *err)
{
    if (call_check_policy(&(struct call){.caller = call->caller, .sandbox = sandbox},
                          standing_includes, err) < 0)
        return -1;
    if (caller_is_kept_out(call->caller, sandbox))
        return err_set(err, ERR_DENIED,
                       "Sandbox \"%s\" works under policy \"%s\", and this token under another. "
                       "Use the token that made it.",
                       sandbox->name, standing_bound(&call->runtime->config, sandbox->standing));
    if (sandbox->state == SANDBOX_ARCHIVED)
        return err_set(err, ERR_CONFLICT,
                       "Sandbox \"%s\" is archived. Start it with sandbox_control first.",
                       sandbox->name);
    if (sandbox->clone)
        return err_set(err, ERR_CONFLICT, "Sandbox \"%s\" hasn't got its repository.",
                       sandbox->name);
    return workspace_check_ready(sandbox, err);
}

int call_pin_source(const struct call *call, const json_t *arguments, struct call_source *source,
                    struct err *err)
{
    const char *name = json_get_string(arguments, "source");
    if ((name != NULL) != json_has(arguments, "source_step"))
        return err_set(err, ERR_INVALID_ARGUMENT, "Give \"source\" and \"source_step\" together.");
    if (!name)
        return 0;
    if (json_has(arguments, "image") || json_has(arguments, "snapshot") ||
        json_has(arguments, "repo") || json_has(arguments, "ref"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"source\" gives all of a sandbox's files, so leave out \"image\", "
                       "\"snapshot\", \"repo\" and \"ref\".");

    OWNED_SANDBOX *sandbox = sandbox_hold(registry_find(call->runtime, call->caller->owner, name));
    if (!sandbox)
        return err_set(err, ERR_NOT_FOUND, "No sandbox named \"%s\". sandbox_list shows yours.",
                       name);

    json_int_t step = json_get_integer(arguments, "source_step");
    struct disk_usage usage;
    if (check_source(call, sandbox, err) < 0 ||
        history_pin_step(sandbox, (uint64_t)step, &source->files, err) < 0 ||
        history_disk_usage(sandbox, &usage, err) < 0)
        return -1;

    /* Any file that only checkpoints still have may be one of this step's. */
    source->files.size_bytes = usage.files_bytes + usage.history_bytes;
    source->first_image = sandbox->first_image;
    source->lineage = json_pack("{s:s, s:I}", "source", sandbox->id.text, "source_step", step);
    return source->lineage ? 0 : err_no_memory(err);
}
