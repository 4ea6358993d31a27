/* paddock template */
#include <inttypes.h>

#include "integrations/cli/build.h"
#include "integrations/cli/command.h"
#include "integrations/cli/context.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/image_login.h"
#include "integrations/cli/print.h"
#include "integrations/cli/pump.h"
#include "integrations/cli/table.h"
#include "integrations/cli/templates/definition.h"
#include "runtime/base/fd.h"
#include "runtime/base/path.h"
#include "runtime/base/text.h"

/* `request` is taken. */
static int open_stream(const struct arguments *arguments, json_t *request, unsigned flags,
                       struct connection *connection, struct err *err)
{
    OWNED_JSON *members = request;
    OWNED_JSON *hello = NULL;
    struct daemon daemon;
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_hello("template", arguments_value(arguments, "policy"), &hello, err) < 0)
        return -1;
    if (json_object_update(hello, members) < 0)
        return err_no_memory(err);
    return daemon_open(&daemon, hello, flags, connection, err);
}

static int pack_context(const json_t *definition, const char *folder, json_t *options, int *out_fd,
                        struct err *err)
{
    OWNED_BUF dockerfile = {0};
    OWNED_BUF context = {0};
    path_join(&dockerfile, folder, json_get_string(definition, "dockerfile"));
    if (json_has(definition, "context"))
        path_join(&context, folder, json_get_string(definition, "context"));
    else
        buf_printf(&context, "%.*s.",
                   (int)(basename(buf_string(&dockerfile)) - buf_string(&dockerfile)),
                   buf_string(&dockerfile));
    if (dockerfile.failed || context.failed)
        return err_no_memory(err);
    build_add_logins(options, buf_string(&dockerfile));
    return context_pack(buf_string(&context), buf_string(&dockerfile), out_fd, err);
}

static int add(const struct arguments *arguments, struct err *err)
{
    char folder[PATH_MAX];
    OWNED_JSON *definition = NULL;
    if (definition_load(arguments->operands[1], arguments, &definition, folder, err) < 0)
        return -1;
    if (arguments_has(arguments, "print"))
        return print_json_indented(definition, err);

    OWNED_FD context_fd = -1;
    OWNED_JSON *build = NULL;
    if (json_has(definition, "dockerfile")) {
        build = json_pack("{s:O*, s:O*}", "args", json_object_get(definition, "build_args"),
                          "target", json_object_get(definition, "build_target"));
        if (!build)
            return err_no_memory(err);
        if (pack_context(definition, folder, build, &context_fd, err) < 0)
            return -1;
    }

    OWNED_CONNECTION connection = {.fd = -1};
    OWNED_JSON *end = NULL;
    json_t *request =
        json_pack("{s:s, s:O, s:O*}", "action", "add", "definition", definition, "build", build);
    const char *image = json_get_string(definition, "image") ?: "host";
    if (strcmp(image, "host") != 0)
        image_login_add(request, image);
    if (open_stream(arguments, request, DAEMON_SEND_ONCE, &connection, err) < 0 ||
        pump_run(connection.fd, context_fd, PUMP_SHOW, &end, err) < 0)
        return -1;
    print_wrapped(0, json_get_string(end, "template") ?: "");
    return 0;
}

static const struct column columns[] = {
    {"TEMPLATE", 0}, {"WARM", 0}, {"POOL", 0}, {"CREATED", 0}, {"IMAGE", 0}, {"SERVICES", 0}, {0}};

static void add_row(struct table *table, const json_t *template)
{
    const json_t *pool = json_object_get(template, "pool");
    OWNED_JSON *services =
        json_get_bool(template, "docker") ? json_pack("[s]", "docker") : json_array();
    json_array_extend(services, json_object_get(template, "services"));
    table_add(table, "%s:%" PRId64, json_get_string(template, "name") ?: "",
              json_get_integer(template, "version"));
    table_add(table, "%" PRId64 "/%" PRId64, json_get_integer(pool, "ready"),
              json_get_integer(pool, "target"));
    table_add(table, "%" PRId64 "-%" PRId64, json_get_integer(pool, "min"),
              json_get_integer(pool, "max"));
    table_add_json(table, json_object_get(template, "created"));
    table_add_json(table, json_object_get(template, "image"));
    table_add_json(table, services);
}

static int list(const struct arguments *arguments, struct err *err)
{
    OWNED_CONNECTION connection = {.fd = -1};
    if (open_stream(arguments, json_pack("{s:s}", "action", "list"), 0, &connection, err) < 0)
        return -1;
    json_t *templates = json_object_get(connection.answer, "templates");
    if (arguments_has(arguments, "json"))
        return print_json_member("templates", templates, err);
    if (arguments_has(arguments, "quiet"))
        return print_each(templates, "name");
    if (json_array_size(templates) == 0) {
        print_error("There are no templates. Add one with: paddock template add FILE");
        return 0;
    }

    OWNED_TABLE table = {.columns = columns};
    size_t index;
    const json_t *template;
    json_array_foreach(templates, index, template)
        add_row(&table, template);
    if (table_print(&table, err) < 0)
        return -1;
    json_array_foreach(templates, index, template) {
        const char *failure = json_get_string(json_object_get(template, "pool"), "failure");
        if (failure)
            print_error("Warning: the last warm sandbox of %s failed: %s",
                        json_get_string(template, "name") ?: "", failure);
    }
    return 0;
}

static int remove_one(const struct arguments *arguments, struct err *err)
{
    OWNED_CONNECTION connection = {.fd = -1};
    json_t *request = json_pack("{s:s, s:o}", "action", "remove", "name",
                                json_from_bytes(span_of_string(arguments->operands[1])));
    if (open_stream(arguments, request, DAEMON_SEND_ONCE | DAEMON_SLOW_ANSWER, &connection, err) <
        0)
        return -1;
    return print_each(json_object_get(connection.answer, "removed"), NULL);
}

static const struct command_action actions[] = {
    {.name = "add",
     .operands = "FILE",
     .summary = "Build it, and print its name and version",
     .operands_min = 1,
     .operands_max = 1,
     .flags = FLAG_NAMES("url", "policy", "name", "secret", "print", "repo", "ref", "env"),
     .run = add},
    {.name = "list",
     .aliases = NAMES("ls"),
     .summary = "Show them, with their warm sandboxes",
     .flags = FLAG_NAMES("url", "json", "quiet"),
     .run = list},
    {.name = "rm",
     .aliases = NAMES("remove"),
     .operands = "NAME[:VERSION]",
     .summary = "Delete it, or one version of it",
     .operands_min = 1,
     .operands_max = 1,
     .flags = FLAG_NAMES("url"),
     .run = remove_one},
    {0},
};

static const struct flag flags[] = {
    {"name", 0, "NAME", "add: call it this. Default: the file's name for it, or the project's"},
    {"secret", 0, "NAME", "add: let the clone and the set-up use this secret. May be repeated"},
    {"print", 0, NULL, "add: print the template, and build nothing"},
    {"policy", 0, "NAME|FILE", "add: build it under this policy"},
    {"repo", 0, "URL|none",
     "For a devcontainer.json: where the project is cloned from. Default: its git remote"},
    {"ref", 0, "REF", "The branch, tag or commit of that. Default: the branch that yours follows"},
    {"env", 0, "NAME[=VALUE]",
     "For a devcontainer.json: let ${localEnv:NAME} have this variable, which every owner can then "
     "read. May be repeated"},
    {"quiet", 'q', NULL, "list: print only their names"},
    {"json", 0, NULL, "list: print the answer as JSON"},
    DAEMON_URL_FLAG,
    {0},
};

const struct command template_command = {
    .name = "template",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "Build prepared machines, which are then kept warm",
    .details = "FILE is a template, a devcontainer.json, or a project that has one. Adding it "
               "again makes the next version, and if "
               "that fails the last one stays in use. In list, WARM is how many are ready and how "
               "many the pool aims for. For the operator only, or with --url for an --admin token.",
    .syntax = {.flags = flags, .repeatable = FLAG_NAMES("secret", "env"), .operands_max = SIZE_MAX},
    .actions = actions,
};
