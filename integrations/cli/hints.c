#include "integrations/cli/hints.h"

#include "integrations/cli/arguments.h"
#include "runtime/base/macros.h"

static const struct {
    const char *const *words;
    const char *hint;
} command_hints[] = {
    {NAMES("pull"), "Did you mean \"paddock image pull\"?"},
    {NAMES("build"), "Did you mean \"paddock image build\"?"},
    {NAMES("load"), "Did you mean \"paddock image load\"?"},
    {NAMES("images"), "Did you mean \"paddock image list\"?"},
    {NAMES("rmi"), "Did you mean \"paddock image rm\"?"},
    {NAMES("prune"), "Did you mean \"paddock image prune\"?"},
    {NAMES("commit"), "Did you mean \"paddock snapshot create\"?"},
    {NAMES("save", "export"), "Did you mean \"paddock snapshot export\"?"},
    {NAMES("import"), "Did you mean \"paddock snapshot import\"?"},
    {NAMES("attach"), "Did you mean \"paddock logs -f\"?"},
    {NAMES("port"), "Did you mean \"paddock preview\"?"},
    {NAMES("info"), "Did you mean \"paddock doctor\"?"},
    {NAMES("status"), "`paddock doctor` shows Paddock's, and `paddock ls` your sandboxes'."},
    {NAMES("new"), "Did you mean \"paddock create\"?"},
    {NAMES("config"), "`paddock doctor` names the config's file. For hosts, see `paddock policy`."},
    {NAMES("login"), "For a registry: `paddock image login`. For a remote Paddock, set PADDOCK_URL "
                     "and PADDOCK_TOKEN."},
    {NAMES("redo"), "To take an undo back: paddock undo SANDBOX --to STEP"},
    {NAMES("container", "sandbox"), "Leave that word out, as in: paddock ls"},
    {NAMES("system"),
     "See `paddock doctor`, and to free space `paddock rm` and `paddock image prune`."},
    {NAMES("rename"), "A sandbox keeps its name. For its files under another: `paddock snapshot "
                      "create`, and then `paddock create --snapshot SNAPSHOT --name NAME`."},
};

static const struct {
    const char *const *commands;
    const char *const *words;
    const char *hint;
} inner_hints[] = {
    {NAMES("snapshot"), NAMES("restore", "rollback", "revert"),
     "To return to one: paddock undo SANDBOX --to SNAPSHOT"},
    {NAMES("snapshot"), NAMES(""), "To take one: paddock snapshot create SANDBOX [NAME]"},
    {NAMES("trace"), NAMES(""), "To print one: paddock trace export SANDBOX"},
    {NAMES("archive"), NAMES(""),
     "To archive one now: paddock call sandbox_control '{\"sandbox\": \"NAME\", \"action\": "
     "\"archive\"}'"},
    {NAMES("rm", "start", "stop", "restart", "pause", "unpause"), NAMES("-a", "--all"),
     "To name them all, put $(paddock ls -q) in its place."},
    {NAMES("fork", "update"), NAMES("--name"),
     "For its files under another name: `paddock snapshot create`, and then `paddock create "
     "--snapshot SNAPSHOT --name NAME`."},
    {NAMES("volume"), NAMES("create"), "One is made at its first use: paddock create -v NAME:PATH"},
    {NAMES("ls", "inspect", "top", "history"), NAMES("--format", "-f"),
     "Use --json, and a tool such as jq."},
    {NAMES("run", "create"), NAMES("-p", "-P", "--publish"),
     "No port is published. `paddock preview` gives a link to one."},
    {NAMES("run"), NAMES("-d", "--detach", "--name"),
     "For a sandbox that stays, use `paddock create`, and then `paddock exec -d`."},
    {NAMES("create"), NAMES("-i", "-t", "--interactive", "--tty"),
     "A sandbox has no main command. Create it, and then use `paddock shell`."},
    {NAMES("top"), NAMES("--no-stream"), "Use --once."},
    {NAMES("stop", "restart"), NAMES("-t", "--time", "--timeout"),
     "To give a command time to end, first use `paddock kill -s TERM`."},
    {NAMES("logs"), NAMES("-t", "--timestamps", "--since", "--until"),
     "Logs have no times. -n keeps the last lines, and `paddock history` says when each command "
     "ran."},
    {NAMES("cp"), NAMES("-a", "--archive"),
     "Modes, times and links are always kept, and owners never."},
};

const char *hints_for_command(const char *word)
{
    for (size_t i = 0; i < ARRAY_LENGTH(command_hints); i++)
        if (arguments_is_among(word, command_hints[i].words))
            return command_hints[i].hint;
    return NULL;
}

const char *hints_within(const char *command, const char *word)
{
    for (size_t i = 0; i < ARRAY_LENGTH(inner_hints); i++)
        if (arguments_is_among(command, inner_hints[i].commands) &&
            arguments_is_among(word, inner_hints[i].words))
            return inner_hints[i].hint;
    return NULL;
}
