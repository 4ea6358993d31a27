/* paddock run, exec and shell: a command in a sandbox, joined to our streams. */
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/sandboxes/settings.h"
#include "integrations/cli/sandboxes/steps.h"
#include "integrations/cli/stream.h"

#define EXIT_OWN_FAILURE 125
#define EXIT_NOT_FOUND 127

#define EXIT_CODES                                                                        \
    "Input, output and signals pass through exactly. The exit code is the command's, or " \
    "124 if it timed out, or 125 if Paddock itself failed."

/* `create` is NULL unless the sandbox is a throwaway one. */
static int join(const struct arguments *arguments, json_t *exec, json_t *create, struct err *err)
{
    struct daemon daemon;
    struct stream_request request = {
        .policy = arguments_value(arguments, "policy"),
        .exec = exec,
        .create = create,
        .passes_stdin = !arguments_has(arguments, "no-stdin"),
    };
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0)
        return -1;
    return stream_run(&daemon, &request, err);
}

/* It has a tag or a registry, or is a common one that shares its name with no program. */
static bool looks_like_image(const char *word)
{
    const char *slash = strchr(word, '/');
    if (word[0] == '.' || word[0] == '/' || strchr(word, ' '))
        return false;
    return strchr(word, ':') || (slash && memchr(word, '.', (size_t)(slash - word))) ||
           arguments_is_among(word, NAMES("alpine", "debian", "fedora", "ubuntu", "hello-world"));
}

/* A whole command line in one word, or what only a shell has, was not found as a program. */
static void hint_at_shell(int code, const char *program)
{
    if (code == EXIT_NOT_FOUND && (strpbrk(program, " =|&;<>") ||
                                   arguments_is_among(program, NAMES("cd", "export", "source"))))
        print_error("No shell reads the command. For one, use: sh -c 'COMMAND'");
}

static int run(const struct arguments *arguments, struct err *err)
{
    if (arguments->operand_count == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Name a command, as in: paddock run -- ls -l");

    OWNED_JSON *create = NULL;
    OWNED_JSON *exec = NULL;
    if (settings_for_exec(arguments, arguments->operands, &exec, err) < 0 ||
        settings_for_sandbox(arguments, &create, err) < 0)
        return -1;
    int code = join(arguments, exec, create, err);
    const char *first = arguments->operands[0];
    if (code == EXIT_NOT_FOUND && !json_has(create, "image") && looks_like_image(first))
        print_error("If that is an image, use: paddock run --image %s COMMAND", first);
    hint_at_shell(code, first);
    return code;
}

static int name_sandbox(json_t *exec, const char *name, struct err *err)
{
    if (name && json_object_set_new(exec, "sandbox", json_from_bytes(span_of_string(name))) < 0)
        return err_no_memory(err);
    return 0;
}

static int detach(const struct arguments *arguments, json_t *exec, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *result = NULL;
    if (json_object_set(exec, "background", json_true()) < 0)
        return err_no_memory(err);
    if (session_call(&session, "exec", json_incref(exec), &result, err) < 0)
        return -1;
    if (json_has(result, "exit_code")) {
        const char *said =
            json_get_string(result, json_get_bool(exec, "tty") ? "stdout" : "stderr") ?: "";
        print_error("%.*s", (int)strcspn(said, "\r\n"), said);
        return (uint8_t)json_get_integer(result, "exit_code");
    }
    print_plain("%s", json_get_string(result, "process") ?: "");
    return 0;
}

static int run_exec(const struct arguments *arguments, struct err *err)
{
    const char *const *argv = arguments->operands + (arguments->operand_count > 0);
    if (argv[0] && strcmp(argv[0], "--") == 0)
        argv++;
    else if (argv[0] && argv[0][0] == '-')
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Flags go before the sandbox: paddock exec %s %s COMMAND", argv[0],
                       arguments->operands[0]);
    if (!argv[0])
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Name a sandbox and a command, as in: paddock exec web ls -l");

    OWNED_JSON *exec = NULL;
    if (settings_for_exec(arguments, argv, &exec, err) < 0 ||
        name_sandbox(exec, arguments->operands[0], err) < 0)
        return -1;
    int code = arguments_has(arguments, "detach") ? detach(arguments, exec, err)
                                                  : join(arguments, exec, NULL, err);
    hint_at_shell(code, argv[0]);
    return code;
}

static int run_shell(const struct arguments *arguments, struct err *err)
{
    OWNED_JSON *exec = NULL;
    bool has_terminal = isatty(STDIN_FILENO);
    if (settings_for_exec(arguments, NULL, &exec, err) < 0 ||
        name_sandbox(exec, arguments->operands[0], err) < 0)
        return -1;

    json_t *env = json_object_get(exec, "env");
    json_t *prompt =
        json_incref(json_object_get(env, "PS1"))
            ?: json_sprintf("%s:$PWD\\$ ", json_get_string(exec, "sandbox") ?: "default");
    if (json_object_update_missing_new(env, json_pack("{so ss*}", "PADDOCK_PS1", prompt, "TERM",
                                                      has_terminal ? getenv("TERM") : NULL)) < 0 ||
        json_object_update_new(
            exec, json_pack("{ss sb}", "command", STEPS_SHELL_COMMAND, "tty", has_terminal)) < 0)
        return err_no_memory(err);
    return join(arguments, exec, NULL, err);
}

static const struct flag run_flags[] = {
    SETTINGS_ENV_FLAGS,
    SETTINGS_COMMAND_FLAGS,
    SETTINGS_ORIGIN_FLAGS,
    SETTINGS_LIMIT_FLAGS,
    {"rm", 0, NULL, "Delete the sandbox afterwards, as always happens"},
    SESSION_FLAGS,
    {0},
};

const struct command run_command = {
    .name = "run",
    .operands = "[--] COMMAND [ARGUMENT...]",
    .summary = "Run one command in a throwaway sandbox",
    .details = EXIT_CODES,
    .syntax = {.flags = run_flags,
               .repeatable = SETTINGS_REPEATABLE,
               .operands_max = SIZE_MAX,
               .operand_ends_flags = true},
    .failure_code = EXIT_OWN_FAILURE,
    .run = run,
};

static const struct flag exec_flags[] = {
    {"detach", 'd', NULL, "Leave it running, and print its process for `paddock logs` and `kill`"},
    SETTINGS_ENV_FLAGS,
    SETTINGS_COMMAND_FLAGS,
    SESSION_FLAGS,
    {0},
};

const struct command exec_command = {
    .name = "exec",
    .operands = "SANDBOX COMMAND [ARGUMENT...]",
    .summary = "Run a command in a sandbox",
    .details = "A sandbox that is stopped or paused is woken. " EXIT_CODES,
    .syntax = {.flags = exec_flags,
               .repeatable = SETTINGS_REPEATABLE,
               .operands_max = SIZE_MAX,
               .operand_ends_flags = true},
    .sandboxes = SANDBOX_FIRST,
    .failure_code = EXIT_OWN_FAILURE,
    .run = run_exec,
};

static const struct flag shell_flags[] = {
    SETTINGS_ENV_FLAGS, SETTINGS_PLACE_FLAGS, SESSION_FLAGS, {0}};

const struct command shell_command = {
    .name = "shell",
    .aliases = NAMES("sh"),
    .operands = "[SANDBOX]",
    .summary = "Open a shell in a sandbox",
    .details =
        "It is bash, or sh where there is none. Without SANDBOX, it is in your sandbox named "
        "default, which is made if need be. The exit code is the shell's, or 125 if Paddock itself "
        "failed.",
    .syntax = {.flags = shell_flags, .repeatable = SETTINGS_REPEATABLE, .operands_max = 1},
    .sandboxes = SANDBOX_FIRST,
    .failure_code = EXIT_OWN_FAILURE,
    .run = run_shell,
};
