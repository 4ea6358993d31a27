#include "mcp-server/tools/command.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>

int command_start(struct call *call, struct init_start start, struct job *out_job, struct err *err)
{
    const json_t *arguments = call->arguments;
    const json_t *words = json_object_get(arguments, "argv");
    if (json_has(arguments, "command") == (words != NULL))
        return err_set(err, ERR_INVALID_ARGUMENT, "Give either \"command\" or \"argv\"%s.",
                       words ? ", not both" : "");

    OWNED_BUF argv = {0};
    OWNED_BUF overrides = {0};
    size_t index;
    const json_t *word;
    json_array_foreach(words, index, word) {
        init_strings_add(&argv, json_string_value(word));
    }
    job_pack_env(&overrides, json_object_get(arguments, "env"));
    if (argv.failed || overrides.failed)
        return err_no_memory(err);

    double timeout_seconds = json_get_number(arguments, "timeout_seconds");
    start.request = call->id;
    start.kind = INIT_JOB_COMMAND;
    start.flags |= (json_get_bool(arguments, "tty") ? INIT_START_TTY : 0) |
                   (json_get_bool(arguments, "login") ? INIT_START_LOGIN : 0);
    start.timeout_ms = timeout_seconds > 0 ? MAX((uint64_t)(timeout_seconds * 1000), 1) : 0;
    start.user = json_get_string(arguments, "user");
    start.cwd = json_get_string(arguments, "cwd");
    start.shell = json_get_string(arguments, "shell");
    start.command = json_get_string(arguments, "command");
    start.argv.packed = buf_span(&argv);
    start.overrides.packed = buf_span(&overrides);
    return job_start(call->sandbox, start, out_job, err);
}

static bool complains_of(const struct init_output *output, const char *words)
{
    struct span last = output->err.omitted_bytes > 0 ? output->err.tail : output->err.head;
    return output->exit_code != 0 && last.length > 0 &&
           memmem(last.data, last.length, words, strlen(words));
}

void command_explain(struct buf *note, const struct sandbox *sandbox,
                     const struct init_output *output)
{
    const struct limits *limits = &sandbox->settings.limits;
    bool out_of_memory = output->state == INIT_JOB_OUT_OF_MEMORY;
    if (out_of_memory || output->saw_oom_kill)
        buf_printf(note,
                   "%s: the sandbox ran out of its %" PRIu64 " MB of memory. Raise memory_mb "
                   "with sandbox_update.",
                   out_of_memory ? "Killed" : "A process was killed meanwhile", limits->memory_mb);
    else if (output->state == INIT_JOB_DISK_FULL && sandbox->runtime->disk_low)
        buf_append_string(note,
                          "Killed: the host's disk is almost full. Delete files or sandboxes.");
    else if (sandbox->runtime->disk_low &&
             (complains_of(output, strerror(EDQUOT)) || complains_of(output, strerror(ENOSPC))))
        buf_append_string(note, RUNTIME_DISK_LOW);
    else if (output->state == INIT_JOB_DISK_FULL || output->signal == SIGXFSZ)
        buf_printf(note,
                   "Killed: the sandbox's files outgrew its %" PRIu64 " MB of disk. Delete "
                   "some, or raise disk_mb with sandbox_update.",
                   limits->disk_mb);
    else if (complains_of(output, "Disk quota exceeded") ||
             complains_of(output, "File size limit exceeded"))
        buf_printf(note,
                   "The sandbox may have filled its %" PRIu64 " MB of disk. Delete files, or "
                   "raise disk_mb with sandbox_update.",
                   limits->disk_mb);
    else if (output->state == INIT_JOB_TIMED_OUT)
        buf_append_string(note, "Killed after timeout_seconds, with all that it had started.");
    else if (output->state == INIT_JOB_KILLED && sigabbrev_np((int)output->signal))
        buf_printf(note, "Killed by SIG%s.", sigabbrev_np((int)output->signal));
}
