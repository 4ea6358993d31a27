/* paddock ssh: becomes the real ssh, with all that it needs on its command line. */
#include <ctype.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/program.h"
#include "integrations/cli/ssh/stanza.h"

#define EXIT_SSH_FAILURE 255
#define PLAIN_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._@"

/* Those with a letter are ssh's own, and go to it as they are. */
static const struct flag flags[] = {
    {"local", 'L', "PORT:HOST:PORT", "Forward a port or socket of this machine. May be repeated"},
    {"remote", 'R', "PORT:HOST:PORT", "Forward one of the sandbox. May be repeated"},
    {"dynamic", 'D', "PORT", "Serve SOCKS into the sandbox. May be repeated"},
    {"no-command", 'N', NULL, "Only forward"},
    {"no-stdin", 'n', NULL, "Leave stdin unread"},
    {"tty", 't', NULL, "Give the command a terminal"},
    {"no-tty", 'T', NULL, "Give the shell no terminal"},
    {"option", 'o', "NAME=VALUE", "An option of ssh_config. May be repeated"},
    {"verbose", 'v', NULL, "Have ssh say what it does"},
    DAEMON_URL_FLAG,
    {0},
};

/* Words, each followed by a NUL. */
struct line {
    struct buf text;
    size_t count;
};

static void line_free(struct line *line)
{
    buf_free(&line->text);
}

static void add(struct line *line, const char *word)
{
    buf_append(&line->text, word, strlen(word) + 1);
    line->count++;
}

static void add_option(struct line *line, const char *option)
{
    add(line, "-o");
    add(line, option);
}

static void add_given_flag(struct line *line, const struct given_flag *given)
{
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (!flag->letter || strcmp(flag->name, given->name) != 0)
            continue;
        add(line, (char[]){'-', flag->letter, '\0'});
        if (flag->value)
            add(line, given->value);
    }
}

static int add_proxy(struct line *line, const struct arguments *arguments, struct err *err)
{
    struct daemon daemon;
    OWNED_BUF target = {0};
    OWNED_BUF option = {0};
    const char *dot = strrchr(arguments->operands[0], '.');
    bool has_domain = dot && strcmp(dot + 1, STANZA_DOMAIN) == 0;
    buf_printf(&target, "%s%s", arguments->operands[0], has_domain ? "" : "." STANZA_DOMAIN);
    if (target.failed)
        return err_no_memory(err);
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        stanza_put_proxy(&option, &daemon, NULL, err) < 0 ||
        stanza_put_word(&option, buf_string(&target), err) < 0)
        return -1;
    add_option(line, buf_string(&option));
    return 0;
}

/*
 * The proxy has the real names, so ssh is spared those that it may refuse. It gets the others, by
 * which it tells one ControlPath from another.
 */
static void add_destination(struct line *line, const char *target)
{
    bool is_plain = isalnum((unsigned char)*target) && !target[strspn(target, PLAIN_BYTES)];
    if (!is_plain || !strchr(target, '@'))
        buf_append_string(&line->text, STANZA_DEFAULT_USER "@");
    add(line, is_plain ? target : "sandbox");
}

static int become_ssh(const struct line *line, struct err *err)
{
    OWNED const char **argv = calloc(line->count + 1, sizeof(*argv));
    if (!argv || line->text.failed)
        return err_no_memory(err);
    const char *word = buf_string(&line->text);
    for (size_t i = 0; i < line->count; i++, word += strlen(word) + 1)
        argv[i] = word;

    char path[PATH_MAX];
    if (program_find_on_path("ssh", path))
        return program_exec(path, argv, err);
    return err_set(err, ERR_NOT_FOUND,
                   "ssh is not on the PATH. Install openssh-client, or use: paddock shell");
}

static int run(const struct arguments *arguments, struct err *err)
{
    if (arguments->operand_count == 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "Name a sandbox, as in: paddock ssh web");
    const char *const *command = arguments->operands + 1;
    if (*command && strcmp(*command, "--") == 0)
        command++;
    else if (*command && **command == '-')
        return err_set(err, ERR_INVALID_ARGUMENT, "Put %s before the sandbox's name.", *command);

    /* Of two options the first wins. The user's config is meant for hosts that they trust. */
    CLEANUP(line_free) struct line line = {0};
    add(&line, "ssh");
    add(&line, "-F/dev/null");
    for (size_t i = 0; i < arguments->flag_count; i++)
        add_given_flag(&line, &arguments->flags[i]);
    for (const char *const *option = stanza_options; *option; option++)
        add_option(&line, *option);
    if (add_proxy(&line, arguments, err) < 0)
        return -1;

    add(&line, "--");
    add_destination(&line, arguments->operands[0]);
    for (; *command; command++)
        add(&line, *command);
    return become_ssh(&line, err);
}

const struct command ssh_command = {
    .name = "ssh",
    .operands = "[USER@]SANDBOX [COMMAND...]",
    .summary = "Connect to a sandbox with ssh",
    .details = "It needs no setup, and reads none of your ssh config. The exit code is the "
               "command's, or 255 if ssh or Paddock failed. For scp, rsync, git and editors, see "
               "`paddock ssh-config`.",
    .syntax = {.flags = flags,
               .repeatable = FLAG_NAMES("local", "remote", "dynamic", "option"),
               .operands_max = SIZE_MAX,
               .operand_ends_flags = true},
    .sandboxes = SANDBOX_FIRST,
    .failure_code = EXIT_SSH_FAILURE,
    .run = run,
};
