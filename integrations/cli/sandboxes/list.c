/* paddock ls and inspect */
#include "integrations/cli/amount.h"
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/table.h"

static const char *const states[] = {"creating", "started", "paused", "stopped",
                                     "archived", "error",   NULL};

static const struct column columns[] = {
    {"NAME", 0},
    {"ID", 0},
    {"STATE", 0},
    {"ISOLATION", COLUMN_OPTIONAL},
    {"CREATED", 0},
    {"LABELS", COLUMN_OPTIONAL | COLUMN_SHRINKS},
    {"WORKSPACE", COLUMN_OPTIONAL | COLUMN_SHRINKS},
    {0},
};

static const char *value_of(const char *filter, const char *prefix)
{
    return span_starts_with(span_of_string(filter), prefix) ? filter + strlen(prefix) : NULL;
}

/* Docker's words are understood too. */
static const char *state_of(const char *filter)
{
    const char *state = value_of(filter, "state=") ?: value_of(filter, "status=");
    if (state && strcmp(state, "running") == 0)
        return "started";
    return state && strcmp(state, "exited") == 0 ? "stopped" : state;
}

static int check_filter(const char *filter, struct err *err)
{
    const char *state = state_of(filter);
    if (state ? arguments_is_among(state, states)
              : value_of(filter, "label=") || value_of(filter, "name="))
        return 0;
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "--filter takes label=KEY[=VALUE], name=PART, or state=STATE with creating, "
                   "started, paused, stopped, archived or error. It got \"%s\".",
                   filter);
}

static bool passes(const json_t *sandbox, const char *filter)
{
    const char *part = value_of(filter, "name=");
    const char *label = value_of(filter, "label=");
    if (part)
        return strstr(json_get_string(sandbox, "name") ?: "", part);
    if (!label)
        return json_member_is(sandbox, "state", state_of(filter));
    size_t length = strcspn(label, "=");
    const json_t *value = json_object_getn(json_object_get(sandbox, "labels"), label, length);
    return value &&
           (!label[length] || span_equal(json_span(value), span_of_string(label + length + 1)));
}

static int find(struct session *session, json_t *found, struct err *err)
{
    const struct arguments *arguments = session->arguments;
    for (size_t i = 0; i < arguments->flag_count; i++)
        if (strcmp(arguments->flags[i].name, "filter") == 0 &&
            check_filter(arguments->flags[i].value, err) < 0)
            return -1;
    if (session_peek_all(session, "sandbox_list", json_object(), "sandboxes", found, err) < 0)
        return -1;
    for (size_t i = 0; i < arguments->flag_count; i++)
        for (size_t index = json_array_size(found); index-- > 0;)
            if (strcmp(arguments->flags[i].name, "filter") == 0 &&
                !passes(json_array_get(found, index), arguments->flags[i].value))
                json_array_remove(found, index);
    return 0;
}

static int list(const struct arguments *arguments, struct err *err)
{
    OWNED_JSON *sandboxes = json_array();
    OWNED_SESSION session = SESSION_OF(arguments);
    if (find(&session, sandboxes, err) < 0)
        return -1;
    if (arguments_has(arguments, "json"))
        return print_json_member("sandboxes", sandboxes, err);
    if (arguments_has(arguments, "quiet"))
        return print_each(sandboxes, "name");
    if (json_array_size(sandboxes) == 0) {
        if (!session.is_partial)
            print_error(arguments_has(arguments, "filter")
                            ? "No sandbox passes the filter."
                            : "There are no sandboxes. Make one with: paddock create --name NAME");
        return 0;
    }

    size_t index;
    const json_t *sandbox;
    bool has_vm = false;
    json_array_foreach(sandboxes, index, sandbox) {
        has_vm |= json_member_is(sandbox, "isolation", "vm");
    }
    OWNED_TABLE table = {.columns = columns};
    json_array_foreach(sandboxes, index, sandbox) {
        table_add_json(&table, json_object_get(sandbox, "name"));
        table_add_json(&table, json_object_get(sandbox, "sandbox"));
        table_add(&table, "%s%s", json_get_string(sandbox, "state") ?: "",
                  json_get_bool(sandbox, "on_disk") ? " (on disk)" : "");
        table_add_json(&table, has_vm ? json_object_get(sandbox, "isolation") : NULL);
        table_add(&table, "%s", amount_since(json_get_string(sandbox, "created")).text);
        table_add_json(&table, json_object_get(sandbox, "labels"));
        table_add_json(&table, json_object_get(sandbox, "workspace"));
    }
    return table_print(&table, err);
}

static const struct flag list_flags[] = {
    {"filter", 'f', "KEY=VALUE",
     "label=KEY[=VALUE], name=PART or state=STATE. If repeated, all must hold"},
    {"quiet", 'q', NULL, "Print only their names"},
    {"all", 'a', NULL, "Stopped ones too, as is the default"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command ls_command = {
    .name = "ls",
    .aliases = NAMES("ps", "list"),
    .summary = "List your sandboxes",
    .syntax = {.flags = list_flags, .repeatable = FLAG_NAMES("filter")},
    .run = list,
};

static int inspect_one(struct session *session, const char *name, struct err *err)
{
    OWNED_JSON *info = NULL;
    return session_info(session, name, &info, err) ?: print_json(info, err);
}

static int inspect(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, inspect_one, err);
}

static const struct flag inspect_flags[] = {
    {"json", 0, NULL, "Print JSON, as is the default"},
    SESSION_FLAGS,
    {0},
};

const struct command inspect_command = {
    .name = "inspect",
    .operands = "SANDBOX...",
    .summary = "Print all about sandboxes, as JSON",
    .details = "There is one object for each: its state, limits, usage, commands, ports and "
               "protections. None is woken.",
    .syntax = {.flags = inspect_flags, .operands_min = 1, .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = inspect,
};
