/* paddock secret: it talks to the gateway's own socket, so that the daemon never sees a value. */
#include "integrations/cli/secret.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/daemon.h"
#include "integrations/cli/hash.h"
#include "integrations/cli/print.h"
#include "integrations/cli/secret_advice.h"
#include "integrations/cli/secret_input.h"
#include "integrations/cli/table.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"
#include "runtime/base/unix_socket.h"
#include "runtime/gateway/protocol.h"
#include "runtime/oidc/owner.h"

#define ANSWER_BYTES_MAX (16 * MIB)
#define ANSWER_SECONDS 30
#define TOKEN_OWNER_BYTES_MAX 56
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* Starts the daemon if none runs. */
static int check_operator(const struct daemon *daemon, struct err *err)
{
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_hello("status", NULL, &hello, err) < 0 ||
        daemon_open(daemon, hello, 0, &connection, err) < 0)
        return -1;
    if (!json_get_bool(connection.answer, "operator"))
        return err_set(err, ERR_DENIED,
                       "Only the operator may manage secrets. Run this as root, with sudo.");
    return 0;
}

static int read_line(int fd, struct buf *out)
{
    while (out->length == 0 || out->data[out->length - 1] != '\n') {
        uint8_t piece[4096];
        ssize_t length = read(fd, piece, sizeof(piece));
        if (length <= 0 || out->failed || out->length > ANSWER_BYTES_MAX)
            return -1;
        buf_append(out, piece, (size_t)length);
    }
    return 0;
}

int secret_ask(const struct paths *paths, const json_t *request, json_t **out_answer,
               struct err *err)
{
    OWNED_FD run_fd = open(paths->run, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (run_fd < 0)
        return err_from_errno(err, "open %s", paths->run);
    OWNED_FD fd = -1;
    if (unix_socket_connect(run_fd, GATEWAY_ADMIN_SOCKET_NAME, 0, &fd, err) < 0)
        return err_wrap(err,
                        "The gateway keeps the secrets, and can't be reached (see paddock doctor)");
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = ANSWER_SECONDS},
               sizeof(struct timeval));

    OWNED_BUF line = {0};
    json_append(&line, request);
    buf_append_byte(&line, '\n');
    if (line.failed)
        return err_no_memory(err);
    OWNED_BUF text = {0};
    if (fd_write_all(fd, buf_span(&line)) < 0 || (out_answer && read_line(fd, &text) < 0))
        return err_set(err, ERR_UNAVAILABLE,
                       "The gateway keeps the secrets, and did not answer. See: paddock doctor");
    if (!out_answer)
        return 0;

    if (json_parse(buf_span(&text), out_answer, err) < 0)
        return err_wrap(err, "the gateway's answer");
    const json_t *error = json_object_get(*out_answer, "error");
    return error ? daemon_error(error, err) : 0;
}

json_t *secret_list_if_reachable(const struct daemon *daemon)
{
    OWNED_JSON *request = json_pack("{ss}", "op", "list");
    OWNED_JSON *answer = NULL;
    struct err ignored;
    if (!request || secret_ask(&daemon->paths, request, &answer, &ignored) < 0)
        return NULL;
    return json_incref(json_object_get(answer, "secrets"));
}

static bool is_token_owner(const char *name)
{
    size_t length = strlen(name);
    return length <= TOKEN_OWNER_BYTES_MAX && strspn(name, ALPHANUMERIC) > 0 &&
           strspn(name, ALPHANUMERIC "._@-") == length;
}

static const char *after_prefix(const char *text, const char *prefix)
{
    return span_starts_with(span_of_string(text), prefix) ? text + strlen(prefix) : NULL;
}

static int put_issuers_owner(struct buf *out, const char *subject, struct err *err)
{
    struct hash hash;
    if (hash_of(span_of_string(subject), &hash, err) < 0)
        return -1;
    if (oidc_owner_is_hashed(subject))
        buf_printf(out, OIDC_OWNER_PREFIX "%s", subject);
    else
        oidc_owner_put(out, span_of_string(subject), hash.hex);
    return 0;
}

/* A local user, by name or number, is "uid:N". Any other name is the holder of tokens. */
static int put_owner(struct buf *out, const char *given, struct err *err)
{
    uint64_t uid;
    if (text_parse_u64(after_prefix(given, "uid:") ?: given, &uid) == 0 && uid < (uid_t)-1) {
        buf_printf(out, "uid:%u", (uid_t)uid);
        return 0;
    }

    const char *subject = after_prefix(given, OIDC_OWNER_PREFIX);
    if (subject)
        return put_issuers_owner(out, subject, err);

    const char *holder = after_prefix(given, "token:");
    const struct passwd *user = holder ? NULL : getpwnam(given);
    if (user) {
        buf_printf(out, "uid:%u", user->pw_uid);
        if (is_token_owner(given))
            print_error("%s means this host's user. For the owner of tokens by that name, say "
                        "--owner token:%s",
                        given, given);
    } else if (is_token_owner(holder ?: given)) {
        buf_printf(out, "token:%s", holder ?: given);
    } else {
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "--owner takes a user's name or number, or an owner of tokens: up to %d "
                       "letters, digits and ._@-, of which the first is a letter or a digit.",
                       TOKEN_OWNER_BYTES_MAX);
    }
    return 0;
}

int secret_set_owner(json_t *request, const char *given, struct err *err)
{
    OWNED_BUF owner = {0};
    if (!given)
        return 0;
    if (put_owner(&owner, given, err) < 0)
        return -1;
    if (owner.failed || json_object_set_new(request, "owner", json_string(buf_string(&owner))) < 0)
        return err_no_memory(err);
    return 0;
}

static int add_list(json_t *request, const char *key, const struct arguments *arguments,
                    const char *flag, struct err *err)
{
    json_t *list = json_array();
    if (json_object_set_new(request, key, list) < 0)
        return err_no_memory(err);
    for (size_t i = 0; i < arguments->flag_count; i++) {
        const struct given_flag *given = &arguments->flags[i];
        if (strcmp(given->name, flag) == 0 &&
            json_array_append_new(list, json_from_bytes(span_of_string(given->value))) < 0)
            return err_no_memory(err);
    }
    return 0;
}

static void append_list(struct buf *out, const char *label, const json_t *secret, const char *key)
{
    const json_t *list = json_object_get(secret, key);
    for (size_t i = 0; i < json_array_size(list); i++)
        buf_printf(out, "%s%s", i > 0 ? ", " : label, json_string_value(json_array_get(list, i)));
}

static void append_scope(struct buf *out, const json_t *secret)
{
    if (json_get_bool(secret, "expose")) {
        buf_append_string(out, "exposed");
    } else {
        append_list(out, "goes to ", secret, "hosts");
        append_list(out, "; with ", secret, "methods");
        append_list(out, "; under ", secret, "paths");
    }
    if (json_has(secret, "owner"))
        buf_printf(out, "; only for %s", json_get_string(secret, "owner"));
    if (json_get_bool(secret, "in_file"))
        buf_append_string(out, "; from secrets_file");
}

static int store(const struct daemon *daemon, const struct arguments *arguments, json_t *request,
                 struct err *err)
{
    const char *name = json_get_string(request, "name");
    bool exposes = arguments_has(arguments, "expose");
    OWNED_BUF value = {0};
    if (add_list(request, "hosts", arguments, "host", err) < 0 ||
        add_list(request, "methods", arguments, "method", err) < 0 ||
        add_list(request, "paths", arguments, "path", err) < 0 ||
        secret_input_read(name, &value, err) < 0)
        return -1;

    OWNED_BUF base64 = {0};
    text_encode_base64(&base64, buf_span(&value));
    if (base64.failed ||
        json_object_set_new(request, "value", json_string(buf_string(&base64))) < 0 ||
        json_object_set_new(request, "expose", json_boolean(exposes)) < 0)
        return err_no_memory(err);

    OWNED_JSON *answer = NULL;
    if (secret_ask(&daemon->paths, request, &answer, err) < 0)
        return -1;
    const json_t *secret = json_object_get(answer, "secret");
    OWNED_BUF scope = {0};
    append_scope(&scope, secret);
    print_plain("%s  %s", name, buf_string(&scope));
    if (exposes)
        printf("Its value will be inside each sandbox that is granted it, as a plain variable. Any "
               "command there can read it, and send it to any allowed host.\n");
    secret_advice_print(daemon->paths.config, secret);
    return 0;
}

static int list_all(const struct daemon *daemon, const struct arguments *arguments, json_t *request,
                    struct err *err)
{
    OWNED_JSON *answer = NULL;
    if (secret_ask(&daemon->paths, request, &answer, err) < 0)
        return -1;
    json_object_del(answer, "ok");
    if (arguments_has(arguments, "json"))
        return print_json(answer, err);

    const json_t *list = json_object_get(answer, "secrets");
    if (json_array_size(list) == 0) {
        print_error("There are no secrets. Add one with: paddock secret set NAME --host HOST");
        return 0;
    }
    OWNED_TABLE table = {.columns = (const struct column[]){{"NAME", 0}, {"SCOPE", 0}, {0}}};
    for (size_t i = 0; i < json_array_size(list); i++) {
        OWNED_BUF scope = {0};
        append_scope(&scope, json_array_get(list, i));
        table_add_json(&table, json_object_get(json_array_get(list, i), "name"));
        table_add_text(&table, buf_span(&scope));
    }
    return table_print(&table, err);
}

static int forget(const struct daemon *daemon, const struct arguments *arguments UNUSED,
                  json_t *request, struct err *err)
{
    OWNED_JSON *answer = NULL;
    if (secret_ask(&daemon->paths, request, &answer, err) == 0)
        return 0;
    if (!answer || err->code != ERR_NOT_FOUND)
        return -1;
    return err_set(err, ERR_NOT_FOUND, "%s See: paddock secret list",
                   json_has(request, "owner")
                       ? "That owner has no secret of that name."
                       : "There is no secret of that name. To remove one owner's, add --owner.");
}

typedef int secret_work(const struct daemon *daemon, const struct arguments *arguments,
                        json_t *request, struct err *err);

static int perform(secret_work *work, const struct arguments *arguments, struct err *err)
{
    const char *name = arguments->operands[1];
    OWNED_JSON *request = json_pack("{ss so*}", "op", arguments->operands[0], "name",
                                    name ? json_from_bytes(span_of_string(name)) : NULL);
    if (!request || (name && !json_has(request, "name")))
        return err_no_memory(err);

    struct daemon daemon;
    if (secret_set_owner(request, arguments_value(arguments, "owner"), err) < 0 ||
        daemon_choose(&daemon, err) < 0 || check_operator(&daemon, err) < 0)
        return -1;
    return work(&daemon, arguments, request, err);
}

static int run_set(const struct arguments *arguments, struct err *err)
{
    if (arguments->operand_count != 2 || strchr(arguments->operands[1], '=')) {
        print_error("secret set takes one name. The value goes on stdin.");
        return EXIT_USAGE;
    }
    if (!arguments_has(arguments, "host") && !arguments_has(arguments, "expose")) {
        print_error("Say where the secret may go, with --host. For one that doesn't go in an HTTPS "
                    "header, see --expose.");
        return EXIT_USAGE;
    }
    return perform(store, arguments, err);
}

static int run_list(const struct arguments *arguments, struct err *err)
{
    return perform(list_all, arguments, err);
}

static int run_remove(const struct arguments *arguments, struct err *err)
{
    if (strchr(arguments->operands[1], '='))
        return action_misused(&secret_command, arguments);
    return perform(forget, arguments, err);
}

static const struct command_action actions[] = {
    {.name = "set",
     .operands = "NAME",
     .summary = "Read its value from stdin, less one final newline",
     .operands_min = 1,
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("host", "owner", "expose", "method", "path"),
     .run = run_set},
    {.name = "list",
     .aliases = NAMES("ls"),
     .summary = "Show their names, and where each may go",
     .flags = FLAG_NAMES("json"),
     .run = run_list},
    {.name = "remove",
     .aliases = NAMES("rm"),
     .operands = "NAME",
     .summary = "Delete it",
     .operands_min = 1,
     .operands_max = 1,
     .flags = FLAG_NAMES("owner"),
     .run = run_remove},
    {0},
};

static const struct flag flags[] = {
    {"host", 0, "HOST[:PORT]", "Where it may go: a name or *.name, on port 443 unless given"},
    {"method", 0, "METHOD", "Send it only with this HTTP method"},
    {"path", 0, "PREFIX", "Send it only to this path and those below it"},
    {"owner", 0, "OWNER",
     "It is for the sandboxes of this user, owner of tokens or oidc:NAME alone"},
    {"expose", 0, NULL, "Put the value itself inside the sandbox, as a plain variable"},
    {"json", 0, NULL, "List them as JSON"},
    {0},
};

const struct command secret_command = {
    .name = "secret",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "Keep credentials that sandboxes can use but not read",
    .details = "A sandbox that is granted a secret has a placeholder in the variable NAME, and the "
               "gateway puts in the "
               "value on the way to the secret's hosts. --host, --method and --path may be "
               "repeated. For the operator only.",
    .syntax = {.flags = flags,
               .repeatable = FLAG_NAMES("host", "method", "path"),
               .operands_max = SIZE_MAX},
    .hides_operands = true,
    .actions = actions,
};
