/* Steps, and sandbox_rollback. */
#include <inttypes.h>

#include "mcp-server/access/caller.h"
#include "mcp-server/tools/catalog.h"
#include "runtime/base/text.h"
#include "runtime/sandbox/job.h"
#include "runtime/services/services.h"

int call_begin_step(struct call *call, struct err *err)
{
    return history_begin_step(call->sandbox, &call->step, err);
}

void call_end_step(struct call *call)
{
    if (call->step > 0)
        history_end_step(call->sandbox, call->step);
}

/* Another project's files would pass for changes to this one. */
static int pin_snapshot(struct call *call, const char *name, struct pin *out_pin, struct err *err)
{
    OWNED_ENTRY *snapshot = NULL;
    if (call_find_snapshot(call, name, &snapshot, err) < 0)
        return -1;
    if (call->sandbox->workspace.project && !snapshot_suits(snapshot, workspace_key(call->sandbox)))
        return err_set(
            err, ERR_CONFLICT,
            "Snapshot %s has another project than sandbox \"%s\". To look at it, pass it "
            "to sandbox_create.",
            entry_label(snapshot).text, call->sandbox->name);
    if (call_check_same_image(call, snapshot, err) < 0)
        return -1;
    snapshot_pin(snapshot, out_pin);
    return 0;
}

static int pin_target(struct call *call, struct pin *out_pin, struct err *err)
{
    const char *snapshot = json_get_string(call->arguments, "snapshot");
    if ((snapshot != NULL) == json_has(call->arguments, "step"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Say what to return to: either \"step\" or \"snapshot\". The latest step is "
                       "%" PRIu64 ", and 0 is the sandbox's creation.",
                       history_last_step(call->sandbox));
    if (snapshot)
        return pin_snapshot(call, snapshot, out_pin, err);
    return history_pin_step(call->sandbox, (uint64_t)json_get_integer(call->arguments, "step"),
                            out_pin, err);
}

static json_t *list_ended(struct call *call, const struct rollback *rollback)
{
    const struct init_status *status = &rollback->status;
    json_t *ended = json_array();
    if (status->processes > 0)
        buf_printf(&call->text, "\nThat ended %u process%s.", status->processes,
                   status->processes == 1 ? "" : "es");
    for (uint32_t i = 0; i < status->job_count; i++) {
        const struct init_job_summary *job = &status->jobs[i];
        if (job->state != INIT_JOB_RUNNING)
            continue;
        struct job_name name = job_name(call->sandbox, rollback->instance, job->job);
        buf_printf(&call->text, "\n%s: ", name.text);
        text_append_printable(&call->text, span_of_string(job->command));
        json_array_append_new(ended, json_pack("{s:s, s:o}", "process", name.text, "command",
                                               json_from_bytes(span_of_string(job->command))));
    }
    return ended;
}

static void rollback_free(struct rollback *rollback)
{
    buf_free(&rollback->reply);
}

/* One that runs gets a new instance, whose services are started from the new files. */
static int check_restart(const struct call *call, struct err *err)
{
    return history_rollback_restarts(call->sandbox, &call->id)
               ? sandbox_check_runnable(call->sandbox, &call->caller->policy, err)
               : 0;
}

int tool_sandbox_rollback(struct call *call, struct err *err)
{
    OWNED_PIN target = {0};
    CLEANUP(rollback_free) struct rollback rollback = {0};
    if (call_claim_sandbox(call, err) < 0 || check_restart(call, err) < 0 ||
        pin_target(call, &target, err) < 0 ||
        history_roll_back(call->sandbox, &target, &call->id, &rollback, err) < 0)
        return -1;

    services_await(call->sandbox, call->deadline_ms);
    call->step = rollback.step;
    buf_printf(&call->text, "The files of %s are now those of ", call->sandbox->name);
    if (json_has(call->arguments, "snapshot"))
        buf_printf(&call->text, "snapshot %s", json_get_string(call->arguments, "snapshot"));
    else
        buf_printf(&call->text, "step %" PRId64, json_get_integer(call->arguments, "step"));
    buf_printf(&call->text, ". To undo this, roll back to step %" PRIu64 ".", rollback.undo_step);
    if (rollback.dropped_memory)
        buf_append_string(&call->text, " It was paused to disk, and its saved memory is gone.");
    return call_set(call, err, "{s:I, s:o, s:I}", "undo_step", (json_int_t)rollback.undo_step,
                    "ended", list_ended(call, &rollback), "ended_count",
                    (json_int_t)rollback.status.processes);
}
