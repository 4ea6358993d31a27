/*
 * paddock ssh-config. Each Paddock's stanza and token are files of ours in ~/.ssh/paddock, so all
 * that the user's own config gets is one Include.
 */
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/clients/config_file.h"
#include "integrations/cli/command.h"
#include "integrations/cli/ssh/include.h"
#include "integrations/cli/ssh/stanza.h"
#include "integrations/remote/protocol.h"
#include "runtime/base/fd.h"

#define NAME_MAX_BYTES 32

struct places {
    char domain[sizeof(STANZA_DOMAIN "-") + NAME_MAX_BYTES];
    char ssh[PATH_MAX];
    char config[PATH_MAX];
    char folder[PATH_MAX];
    char stanza[PATH_MAX];
    char token[PATH_MAX];
};

static int choose_domain(struct places *places, const char *name, struct err *err)
{
    if (name && (!*name || strlen(name) > NAME_MAX_BYTES ||
                 name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")]))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--name takes up to %d small letters, digits and \"-\", not \"%s\".",
                       NAME_MAX_BYTES, name);
    snprintf(places->domain, sizeof(places->domain), STANZA_DOMAIN "%s%s", name ? "-" : "",
             name ?: "");
    return 0;
}

/* As ssh does, this goes by the account, and not by HOME. */
static int find_places(struct places *places, struct err *err)
{
    const struct passwd *account = getpwuid(getuid());
    if (!account || account->pw_dir[0] != '/' || strlen(account->pw_dir) > PATH_MAX / 2)
        return err_set(err, ERR_NOT_FOUND, "ssh needs a home in /etc/passwd, and uid %u has none.",
                       getuid());
    snprintf(places->ssh, PATH_MAX, "%s/.ssh", account->pw_dir);
    snprintf(places->config, PATH_MAX, "%s/config", places->ssh);
    snprintf(places->folder, PATH_MAX, "%s/" INCLUDE_FOLDER, places->ssh);
    snprintf(places->stanza, PATH_MAX, "%s/%s.conf", places->folder, places->domain);
    snprintf(places->token, PATH_MAX, "%s/%s.token", places->folder, places->domain);
    return 0;
}

static int set_include(const char *path, bool is_wanted, struct err *err)
{
    OWNED_CONFIG_FILE file = {0};
    if (config_file_read(&file, path, NULL, err) < 0)
        return -1;
    OWNED_BUF text = {0};
    if (!include_set(&file.text, is_wanted, &text))
        return 0;
    return text.failed ? err_no_memory(err) : config_file_write(&file, buf_span(&text), 0600, err);
}

static int remove_file(const char *path, struct err *err)
{
    return unlink(path) < 0 && errno != ENOENT ? err_from_errno(err, "remove %s", path) : 0;
}

static int write_ours(const struct places *places, struct span stanza, const char *token,
                      struct err *err)
{
    OWNED_FD ssh_fd = -1;
    OWNED_FD folder_fd = -1;
    if (folder_make_path(places->ssh, 0700, &ssh_fd, err) < 0 ||
        folder_make_at(ssh_fd, INCLUDE_FOLDER, 0700, &folder_fd, err) < 0)
        return err_wrap(err, "%s", places->ssh);

    /* The old stanza goes first, so that no failure leaves one server with another's token. */
    if (remove_file(places->stanza, err) < 0 || remove_file(places->token, err) < 0 ||
        (token &&
         file_replace_at(folder_fd, basename(places->token), span_of_string(token), 0600, err) < 0))
        return -1;
    return file_replace_at(folder_fd, basename(places->stanza), stanza, 0600, err);
}

/* Better to hear of a wrong URL or token now, than from an editor. */
static int check_remote(const struct daemon *daemon, struct err *err)
{
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_hello("mcp", NULL, &hello, err) < 0)
        return -1;
    return daemon_open(daemon, hello, 0, &connection, err);
}

static int install(const struct places *places, const struct daemon *daemon, struct err *err)
{
    const char *token = daemon->url ? getenv(REMOTE_TOKEN_VARIABLE) : NULL;
    OWNED_BUF stanza = {0};
    buf_append_string(&stanza, "# `paddock ssh-config --install` replaces this file.\n");
    if ((daemon->url && check_remote(daemon, err) < 0) ||
        stanza_put(&stanza, places->domain, daemon, token ? places->token : NULL, err) < 0 ||
        write_ours(places, buf_span(&stanza), token, err) < 0)
        return -1;
    if (set_include(places->config, true, err) < 0)
        return err_wrap(err, "Put the line \"" INCLUDE_LINE "\" at the top of %s yourself",
                        places->config);

    printf("Wrote %s, which %s includes.\n", places->stanza, places->config);
    if (token)
        printf("The token is in %s, which only you can read.\n", places->token);
    printf("Now ssh, scp and editors reach a sandbox as SANDBOX.%s.\n", places->domain);
    return 0;
}

static int uninstall(const struct places *places, struct err *err)
{
    bool was_there = access(places->stanza, F_OK) == 0;
    if (remove_file(places->stanza, err) < 0 || remove_file(places->token, err) < 0)
        return -1;
    /* The line stays for as long as another Paddock needs it. */
    bool is_last = rmdir(places->folder) == 0 || errno == ENOENT;
    if (is_last && set_include(places->config, false, err) < 0)
        return err_wrap(err, "Take the line \"" INCLUDE_LINE "\" out of %s yourself",
                        places->config);
    printf(was_there ? "Removed the hosts *.%s.\n" : "The hosts *.%s were not installed.\n",
           places->domain);
    return 0;
}

static int print_stanza(const char *domain, const struct daemon *daemon, struct err *err)
{
    OWNED_BUF stanza = {0};
    if (stanza_put(&stanza, domain, daemon, NULL, err) < 0)
        return -1;
    fputs(buf_string(&stanza), stdout);
    return 0;
}

static int run(const struct arguments *arguments, struct err *err)
{
    bool installs = arguments_has(arguments, "install");
    bool removes = arguments_has(arguments, "remove");
    if (installs && removes)
        return err_set(err, ERR_INVALID_ARGUMENT, "Give --install or --remove, not both.");

    struct places places;
    if (choose_domain(&places, arguments_value(arguments, "name"), err) < 0 ||
        ((installs || removes) && find_places(&places, err) < 0))
        return -1;
    if (removes)
        return uninstall(&places, err);

    struct daemon daemon;
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0)
        return -1;
    return installs ? install(&places, &daemon, err) : print_stanza(places.domain, &daemon, err);
}

static const struct flag flags[] = {
    {"install", 0, NULL, "Put it in ~/.ssh/paddock, and include that in ~/.ssh/config"},
    {"remove", 0, NULL, "Take out what --install put in"},
    {"name", 0, "NAME", "For one of several Paddocks: its hosts are SANDBOX.paddock-NAME"},
    DAEMON_URL_FLAG,
    {0},
};

const struct command ssh_config_command = {
    .name = "ssh-config",
    .summary = "Let ssh, scp and editors reach sandboxes as SANDBOX.paddock",
    .details = "Without flags, it prints the config for ssh and changes nothing. With --url, "
               "--install keeps the token in a file that only you can read.",
    .syntax = {.flags = flags},
    .run = run,
};
