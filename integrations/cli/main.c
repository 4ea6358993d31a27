/* The `paddock` command: finds the command, reads its arguments, and reports its failure. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/help.h"
#include "integrations/cli/hints.h"
#include "integrations/cli/new_member.h"
#include "integrations/cli/print.h"
#include "integrations/cli/wording.h"
#include "runtime/base/text.h"

#define COMMANDS(...) ((const struct command *const[]){__VA_ARGS__, NULL})

const struct topic command_topics[] = {
    {"Agents and your project",
     COMMANDS(&install_command, &mcp_command, &diff_command, &apply_command, &fetch_command,
              &console_command, &call_command)},
    {"Sandboxes",
     COMMANDS(&create_command, &ls_command, &inspect_command, &update_command, &start_command,
              &stop_command, &restart_command, &pause_command, &unpause_command, &rm_command)},
    {"Working in one", COMMANDS(&run_command, &exec_command, &shell_command, &cp_command,
                                &logs_command, &top_command, &kill_command, &preview_command)},
    {"SSH", COMMANDS(&ssh_command, &ssh_config_command, &ssh_proxy_command)},
    {"History", COMMANDS(&history_command, &undo_command, &fork_command, &snapshot_command,
                         &trace_command, &archive_command)},
    {"What sandboxes start from", COMMANDS(&image_command, &template_command, &volume_command)},
    {"Running Paddock",
     COMMANDS(&doctor_command, &policy_command, &secret_command, &token_command, &setup_command,
              &serve_command, &front_command, &drain_command, &shutdown_command)},
    {"Your shell", COMMANDS(&completion_command, &manual_command)},
    {0},
};

const struct command *command_find(const char *name)
{
    for (const struct topic *topic = command_topics; topic->title; topic++)
        for (const struct command *const *each = topic->commands; *each; each++)
            if (strcmp(name, (*each)->name) == 0 || arguments_is_among(name, (*each)->aliases))
                return *each;
    return NULL;
}

static int refuse_command(const char *name)
{
    struct text_nearest nearest = {.wanted = name};
    bool is_early_flag = false;
    for (const struct topic *topic = command_topics; topic->title; topic++) {
        for (const struct command *const *each = topic->commands; *each; each++) {
            text_nearest_offer(&nearest, (*each)->name);
            is_early_flag |= arguments_find_long(&(*each)->syntax, name) != NULL;
        }
    }
    if (is_early_flag) {
        print_error("Flags go after the command: paddock COMMAND %s", name);
        return EXIT_USAGE;
    }
    const char *hint = hints_for_command(name);
    if (hint) {
        print_error("Unknown command \"%s\". %s", name, hint);
        return EXIT_USAGE;
    }
    text_nearest_offer(&nearest, "--help");
    text_nearest_offer(&nearest, "--version");

    const char *kind = name[0] == '-' ? "flag" : "command";
    if (nearest.best)
        print_error("Unknown %s \"%s\". Did you mean \"%s\"?", kind, name, nearest.best);
    else
        print_error("Unknown %s \"%s\". See: paddock --help", kind, name);
    return EXIT_USAGE;
}

static int execute(const char *name, char *const *argv)
{
    const struct command *command = command_find(name);
    if (!command)
        return refuse_command(name);

    struct err err;
    CLEANUP(arguments_free) struct arguments arguments = {0};
    if (arguments_parse(&arguments, &command->syntax, argv, &err) < 0) {
        const char *flag = arguments.unknown_flag;
        const char *hint = *flag ? hints_within(command->name, flag) : NULL;
        if (hint)
            print_error("Unknown flag %s. %s\nSee: paddock %s --help", flag, hint, command->name);
        else
            print_error("%s\nSee: paddock %s --help", err.message, command->name);
        return command->failure_code ? command->failure_code : EXIT_USAGE;
    }

    if (arguments.operand_count < command->syntax.operands_min &&
        !arguments_has(&arguments, "help")) {
        print_error("Usage: paddock %s %s\nSee: paddock %s --help", command->name,
                    command->operands, command->name);
        return command->failure_code ? command->failure_code : EXIT_USAGE;
    }

    int code = EXIT_SUCCESS;
    if (!arguments_has(&arguments, "help"))
        code = command->actions ? action_run(command, &arguments, &err)
                                : command->run(&arguments, &err);
    else if (command->help)
        code = command->help(&arguments, &err);
    else
        help_print_command(command);

    if (code >= 0 && print_flush(&err) == 0)
        return code;
    if (command == &call_command || command == &mcp_command)
        print_error("%s", err.message);
    else
        wording_report(err.message);
    return command->failure_code ? command->failure_code : EXIT_FAILURE;
}

/* Undoes what a parent may have left us with, and would break us. */
static void settle_process(void)
{
    /* Otherwise the daemon's socket could become our stdout. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            _exit(EXIT_FAILURE);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
}

static bool is_either(const char *word, const char *one, const char *other)
{
    return strcmp(word, one) == 0 || strcmp(word, other) == 0;
}

int main(int argc, char **argv)
{
    settle_process();
    if (argc < 2) {
        help_print_overview(stderr);
        return EXIT_USAGE;
    }

    if (strcmp(argv[1], NEW_MEMBER_HELPER) == 0)
        return new_member_help();
    if (is_either(argv[1], "--version", "version")) {
        puts("paddock " PADDOCK_VERSION);
        return EXIT_SUCCESS;
    }
    if (!is_either(argv[1], "--help", "-h") && strcmp(argv[1], "help") != 0)
        return execute(argv[1], argv + 2);
    if (argc > 2)
        return execute(argv[2], (char *[]){(char[]){"--help"}, NULL});
    help_print_overview(stdout);
    return EXIT_SUCCESS;
}
