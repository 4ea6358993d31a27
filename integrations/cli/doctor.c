/* paddock doctor: the daemon's checks of the host, after those that only a client can make. */
#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/launch.h"
#include "integrations/cli/print.h"
#include "integrations/cli/systemd.h"
#include "runtime/base/text.h"

#define STATUS_WIDTH 9

static const char *const choice_texts[] = {
    [DAEMON_HOME] = "The one that PADDOCK_HOME names",
    [DAEMON_ROOT] = "The system service, since you are root",
    [DAEMON_MEMBER] = "The system service, since you are in its group",
    [DAEMON_NO_SERVICE] = "Your own rootless one, since there is no system service",
    [DAEMON_NOT_A_MEMBER] =
        "Your own rootless one, since you are not in the system service's group",
};

static json_t *text_value(const char *text)
{
    return json_from_bytes(span_of_string(text));
}

/* `fix` may be NULL. */
static void add_check(json_t *checks, const char *name, const char *status, const char *detail,
                      const char *fix)
{
    json_array_append_new(checks,
                          json_pack("{ss ss so so*}", "name", name, "status", status, "detail",
                                    text_value(detail), "fix", fix ? text_value(fix) : NULL));
}

static bool has_error(const json_t *checks)
{
    for (size_t i = 0; i < json_array_size(checks); i++)
        if (json_member_is(json_array_get(checks, i), "status", "error"))
            return true;
    return false;
}

static void check_config(const struct paths *paths, json_t *checks)
{
    struct err err;
    CLEANUP(config_free) struct config config = {0};
    if (launch_load_config(paths, &config, &err) == 0)
        add_check(checks, "config", "ok", "The config and the policies are valid.", NULL);
    else if (err.errnum == EACCES)
        add_check(checks, "config", "ok", "Not checked: only the operator may read it.", NULL);
    else
        add_check(checks, "config", "error", err.message,
                  "Correct the file. Until then the daemon can't start.");
}

static void check_group(json_t *checks)
{
    const struct passwd *account = getpwuid(geteuid());
    if (account && daemon_group_lists(account->pw_name))
        add_check(checks, "group", "warning",
                  "You have joined the " DAEMON_GROUP " group, but this session began before that.",
                  "Log out and in again.");
    else
        add_check(checks, "group", "warning", "This host has a system service that you can't use.",
                  "sudo gpasswd --add \"$USER\" " DAEMON_GROUP);
}

static void check_second_daemon(json_t *checks)
{
    struct err ignored;
    struct paths own;
    if (paths_own(&own, &ignored) == 0 && daemon_is_listening(&own))
        add_check(checks, "rootless", "warning",
                  "A rootless daemon of yours runs too, and has sandboxes of its own.",
                  "paddock shutdown");
}

static void check_version(const struct daemon *daemon, const json_t *status, json_t *checks)
{
    const char *version = json_get_string(status, "version") ?: "unknown";
    if (strcmp(version, PADDOCK_VERSION) == 0)
        return;

    OWNED_BUF detail = {0};
    buf_printf(&detail, "This command is version " PADDOCK_VERSION ", but the daemon is %s.",
               version);
    add_check(checks, "version", "warning", buf_string(&detail),
              daemon->url ? NULL
              : daemon->paths.kind == PATHS_SYSTEM
                  ? "Run `sudo paddock setup` with the newer of the two."
                  : "Run `paddock shutdown`. The next command starts this version.");
}

/* Adds what the daemon says of itself to `report`. */
static void check_daemon(const struct daemon *daemon, json_t *report, json_t *checks)
{
    struct err err;
    OWNED_BUF detail = {0};
    buf_printf(&detail, "%s.",
               daemon->url ? "The one that --url names" : choice_texts[daemon->choice]);
    if (has_error(checks) && !daemon_is_listening(&daemon->paths)) {
        buf_append_string(&detail, " It is not running.");
        add_check(checks, "daemon", "error", buf_string(&detail), NULL);
        return;
    }

    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_hello("status", NULL, &hello, &err) < 0 ||
        daemon_open(daemon, hello, 0, &connection, &err) < 0) {
        buf_printf(&detail, "\n%s", err.message);
        add_check(checks, "daemon", "error", buf_string(&detail), NULL);
        return;
    }

    add_check(checks, "daemon", "ok", buf_string(&detail), NULL);
    check_version(daemon, connection.answer, checks);
    json_array_extend(checks, json_object_get(connection.answer, "checks"));
    json_object_del(connection.answer, "ok");
    json_object_update_missing(report, connection.answer);
}

static json_t *path_value(const char *folder, const char *name)
{
    OWNED_BUF path = {0};
    buf_printf(&path, "%s/%s", folder, name);
    return json_from_bytes(buf_span(&path));
}

static json_t *describe_paths(const struct paths *paths)
{
    bool in_journal = paths->kind == PATHS_SYSTEM && systemd_is_running() && systemd_has_unit();
    return json_pack("{so so so so*}", "config", path_value(paths->config, PATHS_CONFIG_NAME),
                     "state", text_value(paths->state), "socket",
                     path_value(paths->run, PATHS_SOCKET_NAME), "log",
                     in_journal ? NULL : path_value(paths->state, PATHS_LOG_NAME));
}

static void print_fact(const char *name, const char *value)
{
    OWNED_BUF text = {0};
    text_append_printable(&text, span_of_string(value));
    if (value)
        printf("%-*s%s\n", STATUS_WIDTH, name, buf_string(&text));
}

static void print_check(const json_t *check, int name_width)
{
    OWNED_BUF status = {0};
    OWNED_BUF name = {0};
    text_append_printable(&status, json_get_span(check, "status"));
    text_append_printable(&name, json_get_span(check, "name"));
    int column =
        printf("%-*s%-*s", STATUS_WIDTH, buf_string(&status), name_width, buf_string(&name));

    OWNED_BUF text = {0};
    buf_append_span(&text, json_get_span(check, "detail"));
    if (json_has(check, "fix")) {
        buf_append_string(&text, "\nFix: ");
        buf_append_span(&text, json_get_span(check, "fix"));
    }
    print_wrapped((size_t)column, buf_string(&text));
}

static void print_report(const json_t *report, const json_t *checks)
{
    static const char *const facts[] = {"version", "mode", "owner", "policy", "url", "listen"};
    for (size_t i = 0; i < ARRAY_LENGTH(facts); i++)
        print_fact(facts[i], json_get_string(report, facts[i]));

    const json_t *paths = json_object_get(report, "paths");
    print_fact("config", json_get_string(paths, "config"));
    print_fact("state", json_get_string(paths, "state"));
    print_fact("socket", json_get_string(paths, "socket"));
    print_fact("log", paths ? json_get_string(paths, "log") ?: SYSTEMD_LOG_COMMAND : NULL);
    putchar('\n');

    size_t name_width = 0;
    for (size_t i = 0; i < json_array_size(checks); i++)
        name_width = MAX(name_width, json_get_span(json_array_get(checks, i), "name").length + 2);
    for (size_t i = 0; i < json_array_size(checks); i++)
        print_check(json_array_get(checks, i), (int)name_width);
}

static int run(const struct arguments *arguments, struct err *err)
{
    struct daemon daemon;
    const char *url = arguments_value(arguments, "url");
    if ((url ? daemon_choose_any(url, &daemon, err) : daemon_choose(&daemon, err)) < 0)
        return -1;
    OWNED_JSON *checks = json_array();
    OWNED_JSON *report = json_pack("{so* sO}", "paths", url ? NULL : describe_paths(&daemon.paths),
                                   "checks", checks);
    if (!report)
        return err_no_memory(err);

    if (!url)
        check_config(&daemon.paths, checks);
    if (!url && daemon.choice == DAEMON_NOT_A_MEMBER)
        check_group(checks);
    if (!url && daemon.choice == DAEMON_MEMBER)
        check_second_daemon(checks);
    check_daemon(&daemon, report, checks);

    if (!arguments_has(arguments, "json"))
        print_report(report, checks);
    else if (print_json(report, err) < 0)
        return -1;
    return has_error(checks) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct flag flags[] = {
    {"json", 0, NULL, "Print the report as JSON"},
    {"url", 0, "URL", "Ask a remote Paddock or a cluster, with the token in PADDOCK_TOKEN"},
    {0},
};

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Show what this host gives and lacks, and the fix for each",
    .details = "The exit code is 1 if any check is an error.",
    .syntax = {.flags = flags},
    .run = run,
};
