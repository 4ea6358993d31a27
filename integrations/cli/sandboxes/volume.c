/* paddock volume */
#include "integrations/cli/amount.h"
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/table.h"

static const struct column columns[] = {
    {"VOLUME", 0}, {"CREATED", 0}, {"SIZE", COLUMN_RIGHT}, {"SANDBOXES", COLUMN_SHRINKS}, {0},
};

static void add_row(struct table *table, const json_t *volume)
{
    struct amount size = amount_of_bytes(json_get_number(volume, "size_mb") * MIB);
    table_add_json(table, json_object_get(volume, "name"));
    table_add(table, "%s", amount_since(json_get_string(volume, "created")).text);
    table_add(table, "%s", json_has(volume, "size_mb") ? size.text : "");
    table_add_json(table, json_object_get(volume, "sandboxes"));
}

static int list(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *catalog = NULL;
    if (session_peek(&session, "catalog", json_object(), &catalog, err) < 0)
        return -1;
    session_warn(&session, catalog);
    const json_t *volumes = json_object_get(catalog, "volumes");
    if (arguments_has(arguments, "json"))
        return print_json_member("volumes", volumes, err);
    if (arguments_has(arguments, "quiet"))
        return print_each(volumes, "name");
    if (json_array_size(volumes) == 0) {
        if (!session.is_partial)
            print_error("There are no volumes. Make one with: paddock create -v NAME:PATH");
        return 0;
    }

    OWNED_TABLE table = {.columns = columns};
    for (size_t i = 0; i < json_array_size(volumes); i++)
        add_row(&table, json_array_get(volumes, i));
    return table_print(&table, err);
}

static int remove_volume(struct session *session, const char *name, struct err *err)
{
    return session_delete_entry(session, "volume", name, err);
}

static int remove_volumes(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands + 1, remove_volume, err);
}

static const struct command_action actions[] = {
    {.name = "list",
     .aliases = NAMES("ls"),
     .summary = "Show yours, and the sandboxes that have them",
     .flags = FLAG_NAMES("url", "policy", "json", "quiet"),
     .run = list},
    {.name = "rm",
     .aliases = NAMES("remove"),
     .operands = "NAME...",
     .summary = "Delete them and their files for good",
     .operands_min = 1,
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("url", "policy"),
     .run = remove_volumes},
    {0},
};

static const struct flag flags[] = {
    {"quiet", 'q', NULL, "list: print only their names"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command volume_command = {
    .name = "volume",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "List and delete the folders that outlive sandboxes",
    .details = "One is made at its first use, as in `paddock create -v NAME:PATH`.",
    .syntax = {.flags = flags, .operands_max = SIZE_MAX},
    .actions = actions,
};
