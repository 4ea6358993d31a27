/* Turns Docker's flags into the arguments of tools. A command lists the rows that it takes. */
#pragma once

#include "integrations/cli/arguments.h"
#include "runtime/json/json.h"

// clang-format off
#define SETTINGS_ENV_FLAGS \
    {"env", 'e', "NAME[=VALUE]", "Set a variable, by default to its value here. May be repeated"}, \
    {"env-file", 0, "FILE", "Read variables from a file, one a line"}

#define SETTINGS_PLACE_FLAGS \
    {"workdir", 'w', "DIR", "Where the command starts. Default: /workspace"}, \
    {"user", 'u', "USER", "A name or uid in the sandbox. Default: root"}

#define SETTINGS_COMMAND_FLAGS \
    SETTINGS_PLACE_FLAGS, \
    {"tty", 't', NULL, "Give the command a terminal"}, \
    {"interactive", 'i', NULL, "Pass stdin on, as is the default"}, \
    {"no-stdin", 'n', NULL, "Leave stdin unread, and give the command no input"}, \
    {"timeout", 0, "TIME", "Kill the command after this long, such as 30s or 5m"}

#define SETTINGS_LIMIT_FLAGS \
    {"cpus", 0, "N", "Fractions work. Default: 1"}, \
    {"memory", 'm', "SIZE", "Such as 512m or 2g. Default: 1g"}, \
    {"disk", 0, "SIZE", "Default: 3g"}, \
    {"pids-limit", 0, "N", "Most processes and threads. Default: 1024"}, \
    {"allow", 0, "HOST", "Reach only these of the policy's hosts. May be repeated"}, \
    {"network", 0, "none", "Reach no host at all"}, \
    {"secret", 0, "NAME", "Get only these of the policy's secrets. May be repeated"}

#define SETTINGS_ORIGIN_FLAGS \
    {"image", 0, "IMAGE", "Such as python:3.12. Default: host, which has this machine's programs"}, \
    {"template", 0, "NAME", "Start from this template, with its services"}, \
    {"snapshot", 0, "NAME", "Start with the files of this snapshot, and any processes"}, \
    {"files-only", 0, NULL, "Leave the snapshot's processes out"}, \
    {"repo", 0, "URL", "Clone this git repository first"}, \
    {"ref", 0, "REF", "Its branch, tag or commit"}, \
    {"volume", 'v', "NAME:PATH[:ro]", "A folder that outlives the sandbox. May be repeated"}, \
    {"isolation", 0, "namespace|vm", "A vm has its own kernel. Default: the policy's, or namespace"}, \
    {"docker", 0, NULL, "Run a Docker daemon in the sandbox"}

#define SETTINGS_LIFE_FLAGS \
    {"label", 'l', "KEY=VALUE", "May be repeated"}, \
    {"auto-stop", 0, "TIME", "Stop after this long idle; 0 is never. Default: 15m"}, \
    {"auto-archive", 0, "TIME", "Archive this long after a stop; 0 is never. Default: 7d"}, \
    {"auto-delete", 0, "TIME", "Delete this long after a stop. Default: never"}, \
    {"ttl", 0, "TIME", "Delete this long after its creation, busy or not. Default: never"}, \
    {"no-undo", 0, NULL, "Take no checkpoint after each step"}
// clang-format on

#define SETTINGS_REPEATABLE FLAG_NAMES("env", "env-file", "allow", "secret", "volume", "label")

/* Those of exec, with `env`. `argv` may be NULL. */
int settings_for_exec(const struct arguments *arguments, const char *const *argv, json_t **out_exec,
                      struct err *err);
/* Those of sandbox_create or sandbox_update, without `env`. */
int settings_for_sandbox(const struct arguments *arguments, json_t **out_settings, struct err *err);
/* Adds `env`, if there are any variables. */
int settings_add_env(const struct arguments *arguments, json_t *request, struct err *err);

enum setting_kind {
    SETTING_TEXT,
    SETTING_FRACTION,
    SETTING_COUNT, /* from 1 */
    SETTING_SECONDS,
    SETTING_MINUTES,
    SETTING_MEGABYTES,
};

/* Sets `key` to the flag's value, if the flag was given. */
int settings_add(const struct arguments *arguments, const char *flag, enum setting_kind kind,
                 json_t *request, const char *key, struct err *err);
