/* paddock archive */
#include "integrations/cli/command.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/print.h"
#include "integrations/cli/table.h"

static const struct column columns[] = {
    {"ID", 0}, {"ARCHIVED", 0}, {"MB", COLUMN_RIGHT}, {"NAME", 0}, {0}};

static int show_list(const struct arguments *arguments, json_t *answer, struct err *err)
{
    const json_t *archives = json_object_get(answer, "archives");
    if (arguments_has(arguments, "json"))
        return print_json_member("archives", archives, err);
    if (json_array_size(archives) == 0) {
        print_error("There are no archives in %s.",
                    json_get_string(answer, "place") ?: "its place");
        return 0;
    }

    OWNED_TABLE table = {.columns = columns};
    size_t index;
    const json_t *entry;
    json_array_foreach(archives, index, entry) {
        table_add_json(&table, json_object_get(entry, "id"));
        table_add_json(&table, json_object_get(entry, "archived"));
        table_add(&table, "%.1f", json_get_number(entry, "bytes") / (double)MIB);
        table_add_json(&table, json_object_get(entry, "name"));
    }
    return table_print(&table, err);
}

/* Only the id goes to stdout, so that a script can take it. */
static int show_restored(const struct arguments *arguments, json_t *answer, struct err *err)
{
    if (arguments_has(arguments, "json")) {
        json_object_del(answer, "ok");
        return print_json(answer, err);
    }
    print_warnings(json_object_get(answer, "warnings"));
    print_error("Made the sandbox %s. The archive is left as it is.",
                json_get_string(answer, "name") ?: "");
    print_wrapped(0, json_get_string(answer, "sandbox") ?: "");
    return 0;
}

static json_t *text_or_none(const char *text)
{
    return text ? json_from_bytes(span_of_string(text)) : NULL;
}

static int run(const struct arguments *arguments, struct err *err)
{
    const char *action = arguments->operands[0];
    const char *name = arguments_value(arguments, "name");
    bool lists = strcmp(action, "list") == 0;
    OWNED_JSON *hello = NULL;
    if (daemon_hello("archive", NULL, &hello, err) < 0)
        return -1;
    if (json_object_update_new(
            hello, json_pack("{s:s, s:o*, s:o*, s:o*}", "action", action, "id",
                             text_or_none(arguments->operands[1]), "name", text_or_none(name),
                             "isolation", text_or_none(arguments_value(arguments, "isolation")))) <
        0)
        return err_no_memory(err);

    struct daemon daemon;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_open(&daemon, hello, DAEMON_SLOW_ANSWER | (lists ? 0 : DAEMON_SEND_ONCE),
                    &connection, err) < 0)
        return -1;
    return (lists ? show_list : show_restored)(arguments, connection.answer, err);
}

static const struct command_action actions[] = {
    {.name = "list",
     .aliases = NAMES("ls"),
     .summary = "Show all that is at \"archive\" of config.json",
     .flags = FLAG_NAMES("url", "json"),
     .run = run},
    {.name = "restore",
     .operands = "ID [--name NAME]",
     .summary = "Make a new sandbox of yours from one, and print its id",
     .operands_min = 1,
     .operands_max = 1,
     .flags = FLAG_NAMES("url", "json", "name", "isolation"),
     .run = run},
    {0},
};

static const struct flag flags[] = {
    {"name", 0, "NAME", "restore: call it this, not what it was called"},
    {"isolation", 0, "namespace|vm", "restore: run it so, whatever it was"},
    {"json", 0, NULL, "Print the answer as JSON"},
    DAEMON_URL_FLAG,
    {0},
};

const struct command archive_command = {
    .name = "archive",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "Make sandboxes from what any Paddock has archived",
    .details = "restore leaves the archive as it is. For the operator only, or with --url for an "
               "--admin token.",
    .syntax = {.flags = flags, .operands_max = SIZE_MAX},
    .actions = actions,
};
