/* paddock token: the daemon makes and keeps them, and checks all that is asked here. */
#include <stdio.h>

#include "integrations/cli/amount.h"
#include "integrations/cli/command.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/print.h"
#include "integrations/cli/table.h"
#include "integrations/cli/tokens_file.h"
#include "runtime/base/clock.h"

#define DAY_SECONDS UINT64_C(86400)
#define EXPIRES_DAYS_MAX 3650

static int parse_duration(const char *text, uint64_t *out_seconds, struct err *err)
{
    if (amount_parse_seconds(text, EXPIRES_DAYS_MAX * DAY_SECONDS, out_seconds) == 0)
        return 0;
    return err_set(err, ERR_INVALID_ARGUMENT,
                   "--expires takes a number and a unit, such as 90s, 15m, 12h or 30d, up to %dd. "
                   "Without it, the token lasts until it is revoked.",
                   EXPIRES_DAYS_MAX);
}

/* NULL leaves the key out. */
static int add_text(json_t *request, const char *key, const char *text, struct err *err)
{
    if (text && json_object_set_new(request, key, json_from_bytes(span_of_string(text))) < 0)
        return err_no_memory(err);
    return 0;
}

static int ask_create(const struct arguments *arguments, json_t *request, struct err *err)
{
    const char *owner = arguments->operands[1];
    const char *expires = arguments_value(arguments, "expires");
    uint64_t seconds = 0;
    if ((expires && parse_duration(expires, &seconds, err) < 0) ||
        add_text(request, "owner", owner, err) < 0 ||
        add_text(request, "bound", arguments_value(arguments, "policy"), err) < 0 ||
        add_text(request, "sandbox", arguments_value(arguments, "sandbox"), err) < 0)
        return -1;
    if ((expires &&
         json_object_set_new(request, "expires_seconds", json_integer((json_int_t)seconds)) < 0) ||
        (arguments_has(arguments, "admin") && json_object_set(request, "admin", json_true()) < 0))
        return err_no_memory(err);
    return 0;
}

static int ask_list(const struct arguments *arguments, json_t *request, struct err *err)
{
    return add_text(request, "owner", arguments->operands[1], err);
}

static int ask_revoke(const struct arguments *arguments, json_t *request, struct err *err)
{
    const char *which = arguments->operands[1];
    const char *owner = arguments_value(arguments, "owner");
    if (!which == !owner)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "Say which: either an id or a token, or --owner OWNER for all of theirs.");
    return add_text(request, which ? "which" : "owner", which ?: owner, err);
}

static const struct column columns[] = {{"ID", 0},
                                        {"OWNER", 0},
                                        {"POLICY", 0},
                                        {"ADMIN", 0},
                                        {"SANDBOX", 0},
                                        {"CREATED", 0},
                                        {"EXPIRES", 0},
                                        {"CONSOLE", COLUMN_OPTIONAL},
                                        {0}};

static void add_row(struct table *table, const json_t *token)
{
    table_add_json(table, json_object_get(token, "id"));
    table_add_json(table, json_object_get(token, "owner"));
    table_add(table, "%s", json_get_string(token, "policy") ?: "(default)");
    table_add(table, "%s", json_get_bool(token, "admin") ? "yes" : "no");
    table_add(table, "%s", json_get_string(token, "sandbox") ?: "any");
    table_add(table, "%s", json_get_string(token, "created_at") ?: "(tokens_file)");
    table_add(table, "%s", json_get_string(token, "expires_at") ?: "never");
    table_add_json(table, json_object_get(token, "console"));
}

/* Only the token goes to stdout, so that a script can take it. */
static int show_created(const struct arguments *arguments UNUSED, json_t *answer, struct err *err)
{
    const char *token = json_get_string(answer, "token");
    const char *expiry = json_get_string(answer, "expires_at");
    if (!token)
        return err_set(err, ERR_INTERNAL, "The daemon's answer holds no token.");
    print_error("Made the token %s for %s%s%s. Keep it now: it can't be shown again.",
                json_get_string(answer, "id") ?: "", json_get_string(answer, "owner") ?: "",
                expiry ? ", until " : "", expiry ?: "");
    print_wrapped(0, token);
    return 0;
}

static int show_list(const struct arguments *arguments, json_t *answer, struct err *err)
{
    const json_t *tokens = json_object_get(answer, "tokens");
    if (arguments_has(arguments, "json"))
        return print_json_member("tokens", tokens, err);
    if (json_array_size(tokens) == 0) {
        print_error("%s no tokens. Make one with: paddock token create OWNER",
                    arguments->operands[1] ? "That owner has" : "There are");
        return 0;
    }
    OWNED_TABLE table = {.columns = columns};
    for (size_t i = 0; i < json_array_size(tokens); i++)
        add_row(&table, json_array_get(tokens, i));
    return table_print(&table, err);
}

static int show_revoked(const struct arguments *arguments UNUSED, json_t *answer, struct err *err)
{
    const json_t *tokens = json_object_get(answer, "tokens");
    if (json_array_size(tokens) == 0)
        return err_set(err, ERR_NOT_FOUND, "No token matches that. See: paddock token list");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const json_t *entry = json_array_get(tokens, i);
        OWNED_BUF line = {0};
        buf_printf(&line, "Revoked the token %s of %s.", json_get_string(entry, "id") ?: "",
                   json_get_string(entry, "owner") ?: "");
        print_wrapped(0, buf_string(&line));
    }
    return 0;
}

struct exchange {
    unsigned daemon_flags;
    /* Adds to the hello. A failure is one of usage. */
    int (*ask)(const struct arguments *arguments, json_t *request, struct err *err);
    int (*show)(const struct arguments *arguments, json_t *answer, struct err *err);
};

static int perform(const struct exchange *exchange, const struct arguments *arguments,
                   struct err *err)
{
    OWNED_JSON *hello = NULL;
    if (daemon_hello("tokens", NULL, &hello, err) < 0 ||
        add_text(hello, "action", arguments->operands[0], err) < 0)
        return -1;
    if (exchange->ask(arguments, hello, err) < 0) {
        print_error("%s", err->message);
        return EXIT_USAGE;
    }

    struct daemon daemon;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_choose_any(arguments_value(arguments, "url"), &daemon, err) < 0 ||
        daemon_open(&daemon, hello, exchange->daemon_flags, &connection, err) < 0)
        return -1;
    return exchange->show(arguments, connection.answer, err);
}

static int print_entry(const struct arguments *arguments, struct err *err)
{
    const char *expires = arguments_value(arguments, "expires");
    uint64_t seconds = 0;
    if (arguments_has(arguments, "sandbox") || arguments_has(arguments, "url"))
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--entry asks no daemon. Leave out --sandbox and --url.");
    if (expires && parse_duration(expires, &seconds, err) < 0)
        return -1;

    struct clock_text expiry = clock_format(clock_wall_ms() + (int64_t)seconds * 1000);
    OWNED_JSON *entry = json_object();
    OWNED_BUF lines = {0};
    if (arguments_has(arguments, "admin") && json_object_set(entry, "admin", json_true()) < 0)
        return err_no_memory(err);
    if (add_text(entry, "owner", arguments->operands[1], err) < 0 ||
        add_text(entry, "policy", arguments_value(arguments, "policy"), err) < 0 ||
        add_text(entry, "expires_at", expires ? expiry.text : NULL, err) < 0 ||
        tokens_file_make_entry(entry, &lines, err) < 0)
        return -1;
    buf_append_byte(&lines, '\n');
    json_append(&lines, entry);
    if (lines.failed)
        return err_no_memory(err);
    print_error("Keep the first line, which is the token. Add the second to \"tokens\" in the "
                "config's tokens_file.");
    puts(buf_string(&lines));
    return 0;
}

static int run_create(const struct arguments *arguments, struct err *err)
{
    if (arguments_has(arguments, "entry"))
        return print_entry(arguments, err);
    return perform(&(struct exchange){DAEMON_SEND_ONCE, ask_create, show_created}, arguments, err);
}

static int run_list(const struct arguments *arguments, struct err *err)
{
    return perform(&(struct exchange){0, ask_list, show_list}, arguments, err);
}

static int run_revoke(const struct arguments *arguments, struct err *err)
{
    return perform(&(struct exchange){DAEMON_SEND_ONCE, ask_revoke, show_revoked}, arguments, err);
}

static const struct command_action actions[] = {
    {.name = "create",
     .operands = "OWNER",
     .summary = "Print a new token on stdout, once",
     .operands_min = 1,
     .operands_max = 1,
     .flags = FLAG_NAMES("url", "policy", "expires", "admin", "sandbox", "entry"),
     .run = run_create},
    {.name = "list",
     .aliases = NAMES("ls"),
     .operands = "[OWNER]",
     .summary = "Show them, without the tokens themselves",
     .operands_max = 1,
     .flags = FLAG_NAMES("url", "json"),
     .run = run_list},
    {.name = "revoke",
     .aliases = NAMES("rm"),
     .operands = "ID|TOKEN|OWNER",
     .summary = "End it, with its open connections and its links",
     .operands_max = 1,
     .flags = FLAG_NAMES("url", "owner"),
     .run = run_revoke},
    {0},
};

static const struct flag flags[] = {
    {"policy", 0, "NAME", "create: hold it to this policy, not the default one"},
    {"expires", 0, "TIME", "create: end it after a time such as 90s, 15m, 12h or 30d"},
    {"admin", 0, NULL, "create: let it act as the operator"},
    {"sandbox", 0, "ID", "create: let it only run commands and use files in this sandbox"},
    {"entry", 0, NULL, "create: ask no daemon, and also print its entry for tokens_file"},
    {"json", 0, NULL, "list: print them as JSON"},
    {"owner", 0, "OWNER", "revoke: all of this owner's tokens"},
    DAEMON_URL_FLAG,
    {0},
};

const struct command token_command = {
    .name = "token",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "Let clients in over the network",
    .details = "Sandboxes belong to the owner, who may have several tokens, so they outlast a "
               "token. For the operator only, or with --url for an --admin token.",
    .syntax = {.flags = flags, .operands_max = SIZE_MAX},
    .hides_operands = true,
    .actions = actions,
};
