#include "mcp-server/tools/recording.h"

#include "mcp-server/runner/relayed.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/standing.h"

/* A deleted sandbox is gone, so one that has its name and its standing takes its place. */
int call_check_trace_access(const struct call *call, const struct trace_subject *subject,
                            struct err *err)
{
    struct sandbox former = {.standing = subject->standing};
    memcpy(former.name, subject->name, sizeof(former.name));
    if (call_check_policy(&(struct call){.caller = call->caller, .sandbox = &former},
                          standing_oversees, err) < 0)
        return -1;
    if (caller_is_kept_from(call->caller, call->runtime, subject->standing))
        return err_set(err, ERR_DENIED,
                       "Sandbox \"%s\" works under policy \"%s\", and this token under another. "
                       "Read its trace with the token that made it.",
                       subject->name, standing_bound(&call->runtime->config, subject->standing));
    return 0;
}

int call_find_trace(const struct call *call, const char *wanted, struct trace_subject *out_subject,
                    struct err *err)
{
    /* A deleted one's trace is as good while some runner is down. */
    OWNED_SANDBOX *sandbox = NULL;
    int result = call_locate(call, wanted, &sandbox, err);
    if (sandbox) {
        *out_subject = (struct trace_subject){.id = sandbox->id, .standing = sandbox->standing};
        memcpy(out_subject->name, sandbox->name, sizeof(sandbox->name));
        return 1;
    }
    if (call_has_looked(call, wanted) &&
        trace_find_deleted(call->runtime, call->caller->owner, wanted, out_subject))
        return 1;
    return result < 0 ? -1 : 0;
}

int call_find_playback(const struct call *call, const json_t *arguments, struct sandbox_id *out_id,
                       struct err *err)
{
    if (!json_has(arguments, "playback"))
        return 0;
    if (json_get_bool(arguments, "record"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "With \"playback\" the network is off, so there is nothing to record. Leave "
                       "out \"record\".");

    const char *wanted = json_get_string(arguments, "playback") ?: "";
    struct trace_subject subject;
    int found = call_find_trace(call, wanted, &subject, err);
    if (found < 0)
        return -1;
    if (found == 0)
        return err_set(
            err, ERR_NOT_FOUND,
            "You have no sandbox \"%s\", and no recording of a deleted one is kept under "
            "that id. \"playback\" takes a sandbox that was created with \"record\".",
            wanted);
    if (call_check_trace_access(call, &subject, err) < 0 ||
        egress_check_recording(call->runtime, call->caller->owner, &subject.id, err) < 0)
        return -1;
    *out_id = subject.id;
    return 0;
}
