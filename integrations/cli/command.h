/* What a command is. main.c has the table of them, and each is defined beside its code. */
#pragma once

#include "integrations/cli/action.h"

#define EXIT_USAGE 2

struct command {
    const char *name;
    const char *const *aliases; /* ends with NULL; may be NULL */
    const char *operands;       /* for the usage line */
    const char *summary;
    const char *details; /* may be NULL */
    struct syntax syntax;
    enum sandbox_operands sandboxes;
    bool hides_operands; /* no message quotes one, since it may be a secret */
    int failure_code;    /* for every failure, where 1 and 2 have other meanings */

    /* Returns the exit code, or -1 for main() to report. */
    int (*run)(const struct arguments *arguments, struct err *err);
    /* In place of `run`. It ends with a row without a name. */
    const struct command_action *actions;
    /* Takes the place of the usual --help. May be NULL. */
    int (*help)(const struct arguments *arguments, struct err *err);
};

struct topic {
    const char *title;
    const struct command *const *commands; /* ends with NULL */
};

/* Every command, as the overview groups them. It ends with a row without a title. */
extern const struct topic command_topics[];

/* By its name or an alias, or NULL. */
const struct command *command_find(const char *name);

extern const struct command apply_command;
extern const struct command archive_command;
extern const struct command call_command;
extern const struct command completion_command;
extern const struct command console_command;
extern const struct command cp_command;
extern const struct command create_command;
extern const struct command diff_command;
extern const struct command doctor_command;
extern const struct command drain_command;
extern const struct command exec_command;
extern const struct command fetch_command;
extern const struct command fork_command;
extern const struct command front_command;
extern const struct command history_command;
extern const struct command image_command;
extern const struct command inspect_command;
extern const struct command install_command;
extern const struct command kill_command;
extern const struct command logs_command;
extern const struct command ls_command;
extern const struct command manual_command;
extern const struct command mcp_command;
extern const struct command pause_command;
extern const struct command policy_command;
extern const struct command preview_command;
extern const struct command restart_command;
extern const struct command rm_command;
extern const struct command run_command;
extern const struct command secret_command;
extern const struct command serve_command;
extern const struct command setup_command;
extern const struct command shell_command;
extern const struct command shutdown_command;
extern const struct command snapshot_command;
extern const struct command ssh_command;
extern const struct command ssh_config_command;
extern const struct command ssh_proxy_command;
extern const struct command start_command;
extern const struct command stop_command;
extern const struct command template_command;
extern const struct command token_command;
extern const struct command top_command;
extern const struct command trace_command;
extern const struct command undo_command;
extern const struct command unpause_command;
extern const struct command update_command;
extern const struct command volume_command;
