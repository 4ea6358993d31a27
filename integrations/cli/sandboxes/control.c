/* paddock start, stop, restart, pause, unpause, rm and kill. Each prints the names that it did. */
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"

static int control(struct session *session, const char *name, const char *action, struct err *err)
{
    json_t *to_disk = arguments_has(session->arguments, "to-disk") ? json_true() : NULL;
    return session_call(
        session, "sandbox_control",
        json_pack("{ss ss so*}", "sandbox", name, "action", action, "to_disk", to_disk), NULL, err);
}

static int confirm(const char *name)
{
    print_plain("%s", name);
    return 0;
}

static int start_one(struct session *session, const char *name, struct err *err)
{
    return control(session, name, "start", err) ?: confirm(name);
}

static int stop_one(struct session *session, const char *name, struct err *err)
{
    return control(session, name, "stop", err) ?: confirm(name);
}

static int pause_one(struct session *session, const char *name, struct err *err)
{
    return control(session, name, "pause", err) ?: confirm(name);
}

static int restart_one(struct session *session, const char *name, struct err *err)
{
    return control(session, name, "stop", err) ?: start_one(session, name, err);
}

static int remove_one(struct session *session, const char *name, struct err *err)
{
    bool forces = arguments_has(session->arguments, "force");
    OWNED_JSON *result = NULL;
    if (session_call(session, "sandbox_delete",
                     json_pack("{ss sb}", "sandbox", name, "force", forces), &result, err) < 0)
        return (err->code == ERR_CONFLICT || strstr(err->message, "force: true")) && !forces
                   ? err_reword(err, "%s\nTo delete it anyway: paddock rm --force %s", err->message,
                                name)
                   : -1;
    if (json_array_size(json_object_get(result, "deleted")) > 0)
        return confirm(name);
    /* To the tool, a missing one is no failure. This call's names those that exist. */
    return forces ? 0 : session_info(session, name, NULL, err);
}

static int run_start(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, start_one, err);
}

static int run_stop(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, stop_one, err);
}

static int run_restart(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, restart_one, err);
}

static int run_pause(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, pause_one, err);
}

static int run_remove(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, remove_one, err);
}

static const struct flag flags[] = {SESSION_FLAGS, {0}};

const struct command start_command = {
    .name = "start",
    .operands = "SANDBOX...",
    .summary = "Start sandboxes, or let paused ones go on",
    .details = "Any command in a sandbox, and any use of its files, does that too.",
    .syntax = {.flags = flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run_start,
};

const struct command stop_command = {
    .name = "stop",
    .operands = "SANDBOX...",
    .summary = "End all processes of sandboxes, and keep their files",
    .syntax = {.flags = flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run_stop,
};

const struct command restart_command = {
    .name = "restart",
    .operands = "SANDBOX...",
    .summary = "Stop sandboxes, and start them again",
    .syntax = {.flags = flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run_restart,
};

static const struct flag pause_flags[] = {
    {"to-disk", 0, NULL, "Free its memory too, and outlast a reboot. It must be a VM"},
    SESSION_FLAGS,
    {0},
};

const struct command pause_command = {
    .name = "pause",
    .operands = "SANDBOX...",
    .summary = "Freeze all processes of sandboxes",
    .details = "They go on at `paddock unpause`, or at the next use of the sandbox.",
    .syntax = {.flags = pause_flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run_pause,
};

const struct command unpause_command = {
    .name = "unpause",
    .aliases = NAMES("resume"),
    .operands = "SANDBOX...",
    .summary = "Let paused sandboxes go on",
    .syntax = {.flags = flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run_start,
};

static const struct flag remove_flags[] = {
    {"force", 'f', NULL,
     "Even with changes that your project lacks. One that is missing is no error"},
    SESSION_FLAGS,
    {0},
};

const struct command rm_command = {
    .name = "rm",
    .aliases = NAMES("delete"),
    .operands = "SANDBOX...",
    .summary = "Delete sandboxes and their files for good",
    .details = "Running ones too. Their snapshots, volumes and traces stay.",
    .syntax = {.flags = remove_flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = run_remove,
};

static int kill_one(struct session *session, const char *process, struct err *err)
{
    const struct arguments *arguments = session->arguments;
    json_t *request = json_pack("{ss ss ss*}", "sandbox", arguments->operands[0], "process",
                                process, "signal", arguments_value(arguments, "signal"));
    return session_call(session, "process_kill", request, NULL, err) ?: confirm(process);
}

static int run_kill(const struct arguments *arguments, struct err *err)
{
    const char *name = arguments->operands[0];
    if (arguments->operand_count == 1) {
        print_error(
            "Name a process too, of those in: paddock top %s\nTo end them all: paddock stop %s",
            name, name);
        return EXIT_USAGE;
    }
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands + 1, kill_one, err);
}

static const struct flag kill_flags[] = {
    {"signal", 's', "SIGNAL", "Send only this one, such as INT or HUP"},
    SESSION_FLAGS,
    {0},
};

const struct command kill_command = {
    .name = "kill",
    .operands = "SANDBOX PROCESS...",
    .summary = "End commands in a sandbox, with all that they started",
    .details = "PROCESS is as `paddock exec -d` and `paddock top SANDBOX` print it.",
    .syntax = {.flags = kill_flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_FIRST,
    .run = run_kill,
};
