/* paddock snapshot. We open the caller's files, and the daemon only gets or gives their bytes. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "integrations/cli/amount.h"
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/pump.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/table.h"
#include "runtime/base/fd.h"

static int create(const struct arguments *arguments, struct err *err)
{
    const char *name = arguments->operands[2] ?: arguments_value(arguments, "name");
    if (arguments->operands[2] && arguments_has(arguments, "name"))
        return action_misused(&snapshot_command, arguments);
    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *result = NULL;
    if (session_call(&session, "snapshot_create",
                     json_pack("{ss ss* so*}", "sandbox", arguments->operands[1], "name", name,
                               "memory", arguments_has(arguments, "memory") ? json_true() : NULL),
                     &result, err) < 0)
        return -1;
    if (arguments_has(arguments, "json"))
        return print_json(result, err);
    print_plain("%s", json_get_string(result, "snapshot") ?: "");
    return 0;
}

static int list(const struct arguments *arguments, struct err *err)
{
    static const struct column columns[] = {
        {"SNAPSHOT", 0},        {"CREATED", 0},
        {"SIZE", COLUMN_RIGHT}, {"MEMORY", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"SOURCE", 0},          {0}};
    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *catalog = NULL;
    if (session_peek(&session, "catalog", json_object(), &catalog, err) < 0)
        return -1;
    const json_t *snapshots = json_object_get(catalog, "snapshots");
    if (arguments_has(arguments, "json"))
        return print_json_member("snapshots", snapshots, err);
    if (arguments_has(arguments, "quiet"))
        return print_each(snapshots, "snapshot");
    if (json_array_size(snapshots) == 0) {
        print_error("There are no snapshots. Take one with: paddock snapshot create SANDBOX");
        return 0;
    }

    OWNED_TABLE table = {.columns = columns};
    size_t index;
    const json_t *snapshot;
    json_array_foreach(snapshots, index, snapshot) {
        table_add_json(&table, json_object_get(snapshot, "snapshot"));
        table_add(&table, "%s", amount_since(json_get_string(snapshot, "created")).text);
        table_add(&table, "%s", amount_of_bytes(json_get_number(snapshot, "size_mb") * MIB).text);
        struct amount memory = amount_of_bytes(json_get_number(snapshot, "memory_size_mb") * MIB);
        table_add(&table, "%s", json_get_bool(snapshot, "memory") ? memory.text : "");
        table_add_json(&table, json_object_get(snapshot, "source"));
    }
    return table_print(&table, err);
}

static int remove_one(struct session *session, const char *name, struct err *err)
{
    return session_delete_entry(session, "snapshot", name, err);
}

static int remove_all(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands + 1, remove_one, err);
}

static int open_stream(const struct arguments *arguments, const char *name,
                       struct connection *connection, struct err *err)
{
    struct daemon daemon;
    OWNED_JSON *hello = NULL;
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_hello(arguments->operands[0], arguments_value(arguments, "policy"), &hello, err) < 0)
        return -1;
    if (name && json_object_set_new(hello, "name", json_from_bytes(span_of_string(name))) < 0)
        return err_no_memory(err);
    return daemon_open(&daemon, hello, DAEMON_SLOW_ANSWER, connection, err);
}

/* A regular file gets its name only once it is whole. */
struct target {
    int fd;
    char *draft;
};

static void target_close(struct target *target)
{
    fd_close(&target->fd);
    if (target->draft)
        unlink(target->draft);
    free(target->draft);
}

static int target_open(struct target *target, const char *path, struct err *err)
{
    struct stat info;
    if (strcmp(path, "-") == 0) {
        target->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    } else if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode)) {
        target->fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    } else {
        OWNED char *draft = NULL;
        if (asprintf(&draft, "%s.part-XXXXXX", path) < 0)
            return err_no_memory(err);
        target->fd = mkostemp(draft, O_CLOEXEC);
        target->draft = target->fd < 0 ? NULL : TAKE(draft);
    }
    if (target->fd < 0)
        return err_from_errno(err, "write %s", path);
    return isatty(target->fd) ? err_set(err, ERR_INVALID_ARGUMENT,
                                        "A bundle is binary. Name a file, or redirect it.")
                              : 0;
}

static int export(const struct arguments *arguments, struct err *err)
{
    const char *name = arguments->operands[1];
    char usual_path[NAME_MAX];
    snprintf(usual_path, sizeof(usual_path), "%s.tar.zst", name);
    for (char *unfit; (unfit = strpbrk(usual_path, ":/"));)
        *unfit = '-';
    const char *path = arguments->operands[2] ?: usual_path;

    CLEANUP(target_close) struct target target = {.fd = -1};
    OWNED_CONNECTION connection = {.fd = -1};
    if (open_stream(arguments, name, &connection, err) < 0 || target_open(&target, path, err) < 0)
        return -1;
    OWNED_PUMP pump = {connection.fd, -1, .label = name};
    if (pump_finish(&pump, target.fd, err) < 0)
        return -1;
    if (!target.draft)
        return 0;

    if (fsync(target.fd) < 0 || rename(target.draft, path) < 0)
        return err_from_errno(err, "write %s", path);
    free(TAKE(target.draft));
    print_plain("%s", path);
    return 0;
}

static int import(const struct arguments *arguments, struct err *err)
{
    const char *path = arguments->operands[1];
    OWNED_FD fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                         : open(path, O_RDONLY | O_CLOEXEC);
    OWNED_CONNECTION connection = {.fd = -1};
    struct stat info;
    if (fd < 0 || fstat(fd, &info) < 0)
        return err_from_errno(err, "read %s", path);
    if (S_ISDIR(info.st_mode))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "%s is a folder. Name a file that `paddock snapshot export` wrote.", path);
    if (open_stream(arguments, arguments_value(arguments, "name"), &connection, err) < 0)
        return -1;
    OWNED_PUMP pump = {connection.fd, fd, .label = path};
    if (pump_finish(&pump, PUMP_SHOW, err) < 0)
        return -1;
    print_warnings(json_object_get(pump.end, "warnings"));
    print_plain("%s", json_get_string(pump.end, "snapshot") ?: "");
    return 0;
}

static const struct command_action actions[] = {
    {.name = "create",
     .operands = "SANDBOX [NAME]",
     .summary = "Keep its files, by default under the sandbox's name, and print NAME:VERSION",
     .operands_min = 1,
     .operands_max = 2,
     .flags = FLAG_NAMES("url", "policy", "name", "memory", "json"),
     .sandboxes = SANDBOX_FIRST,
     .run = create},
    {.name = "list",
     .aliases = NAMES("ls"),
     .summary = "Show yours",
     .flags = FLAG_NAMES("url", "policy", "json", "quiet"),
     .run = list},
    {.name = "rm",
     .aliases = NAMES("remove"),
     .operands = "NAME...",
     .summary = "Delete every version, or with NAME:VERSION one",
     .operands_min = 1,
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("url", "policy"),
     .run = remove_all},
    {.name = "export",
     .operands = "NAME [FILE]",
     .summary = "Write it to a file, by default NAME.tar.zst. - is stdout",
     .operands_min = 1,
     .operands_max = 2,
     .flags = FLAG_NAMES("url", "policy"),
     .run = export},
    {.name = "import",
     .operands = "FILE [--name NAME]",
     .summary = "Read such a file. - is stdin",
     .operands_min = 1,
     .operands_max = 1,
     .flags = FLAG_NAMES("url", "policy", "name"),
     .run = import},
    {0},
};

static const struct flag flags[] = {
    {"name", 0, "NAME", "What to call it. Default for import: the name that it was exported with"},
    {"memory", 0, NULL, "create: keep its processes too. It must be a VM"},
    {"quiet", 'q', NULL, "list: print only their names"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command snapshot_command = {
    .name = "snapshot",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "Keep a sandbox's files under a name, and move them between machines",
    .details = "A snapshot never changes, and outlives its sandbox. `paddock create --snapshot`, "
               "`undo --to` and `diff --since` take one. NAME may end in :VERSION, and a name that "
               "exists gets a new version. An exported file holds the snapshot's env too, and "
               "never its processes.",
    .syntax = {.flags = flags, .operands_max = SIZE_MAX},
    .actions = actions,
};
