/* paddock create, fork and update */
#include "integrations/cli/command.h"
#include "integrations/cli/print.h"
#include "integrations/cli/sandboxes/session.h"
#include "integrations/cli/sandboxes/settings.h"

/* A call returns after a while, even if the pull or the clone goes on. We wait for its end. */
static int await_creation(struct session *session, json_t *created, struct err *err)
{
    while (json_member_is(created, "state", "creating")) {
        OWNED_JSON *now = NULL;
        json_t *request =
            json_pack("{sO ss}", "sandbox", json_object_get(created, "sandbox"), "action", "start");
        if (session_call(session, "sandbox_control", request, &now, err) == 0)
            json_object_update_existing(created, now);
        else if (err->code != ERR_UNAVAILABLE || err->retry_after_seconds == 0)
            return -1;
    }
    return 0;
}

static int create(const struct arguments *arguments, struct err *err)
{
    const char *image = arguments->operands[0];
    if (image && arguments_has(arguments, "image")) {
        print_error("Name the image once. For the sandbox's own name, there is --name.");
        return EXIT_USAGE;
    }
    OWNED_JSON *request = NULL;
    if (settings_for_sandbox(arguments, &request, err) < 0 ||
        settings_add_env(arguments, request, err) < 0)
        return -1;
    if (image && json_object_set_new(request, "image", json_from_bytes(span_of_string(image))) < 0)
        return err_no_memory(err);

    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *created = NULL;
    if (session_call(&session, "sandbox_create", TAKE(request), &created, err) < 0 ||
        await_creation(&session, created, err) < 0) {
        if (image && !strpbrk(image, ":/") && !arguments_has(arguments, "name"))
            return err_reword(err, "%s\nTo call a sandbox that, run: paddock create --name %s",
                              err->message, image);
        return -1;
    }
    if (arguments_has(arguments, "json"))
        return print_json(created, err);
    print_warnings(json_object_get(created, "warnings"));
    print_plain("%s", json_get_string(created, "name") ?: "");
    return 0;
}

static const struct flag create_flags[] = {
    {"name", 0, "NAME", "What to call it. Default: its id"},
    SETTINGS_ORIGIN_FLAGS,
    SETTINGS_ENV_FLAGS,
    SETTINGS_LIMIT_FLAGS,
    SETTINGS_LIFE_FLAGS,
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command create_command = {
    .name = "create",
    .operands = "[IMAGE]",
    .summary = "Create a sandbox, and print its name",
    .details = "It is started at once. An image that is not here yet is pulled first.",
    .syntax = {.flags = create_flags, .repeatable = SETTINGS_REPEATABLE, .operands_max = 1},
    .run = create,
};

static int run_fork(const struct arguments *arguments, struct err *err)
{
    OWNED_SESSION session = SESSION_OF(arguments);
    OWNED_JSON *result = NULL;
    OWNED_JSON *request =
        json_pack("{so so*}", "sandbox", json_from_bytes(span_of_string(arguments->operands[0])),
                  "memory", arguments_has(arguments, "memory") ? json_true() : NULL);
    if (settings_add(arguments, "count", SETTING_COUNT, request, "count", err) < 0 ||
        session_call(&session, "sandbox_fork", TAKE(request), &result, err) < 0)
        return -1;
    return arguments_has(arguments, "json")
               ? print_json(result, err)
               : print_each(json_object_get(result, "sandboxes"), NULL);
}

static const struct flag fork_flags[] = {
    {"count", 'n', "N", "How many, up to 100. Default: 1"},
    {"memory", 0, NULL, "Its processes go on in each copy too. It must be a VM"},
    SESSION_JSON_FLAG,
    SESSION_FLAGS,
    {0},
};

const struct command fork_command = {
    .name = "fork",
    .operands = "SANDBOX",
    .summary = "Make copies of a sandbox, and print their ids",
    .details =
        "They have its files, settings and volumes, and with --memory its processes. It goes on "
        "running.",
    .syntax = {.flags = fork_flags, .operands_min = 1, .operands_max = 1},
    .sandboxes = SANDBOX_FIRST,
    .run = run_fork,
};

static int update_one(struct session *session, const char *name, struct err *err)
{
    OWNED_JSON *request = NULL;
    if (settings_for_sandbox(session->arguments, &request, err) < 0)
        return -1;
    if (json_object_set_new(request, "sandbox", json_from_bytes(span_of_string(name))) < 0)
        return err_no_memory(err);
    if (session_call(session, "sandbox_update", TAKE(request), NULL, err) < 0)
        return -1;
    print_plain("%s", name);
    return 0;
}

static int update(const struct arguments *arguments, struct err *err)
{
    OWNED_JSON *settings = NULL;
    if (settings_for_sandbox(arguments, &settings, err) < 0)
        return -1;
    if (json_object_size(settings) == 0) {
        print_error("Say what to change, such as --memory 2g.\nSee: paddock update --help");
        return EXIT_USAGE;
    }
    OWNED_SESSION session = SESSION_OF(arguments);
    return session_for_each(&session, arguments->operands, update_one, err);
}

static const struct flag update_flags[] = {
    SETTINGS_LIMIT_FLAGS, SETTINGS_LIFE_FLAGS, SESSION_FLAGS, {0}};

const struct command update_command = {
    .name = "update",
    .operands = "SANDBOX...",
    .summary = "Change the limits, hosts, labels or timers of sandboxes",
    .details = "What is left out stays as it is: the defaults below are those of a new sandbox. "
               "--allow, --secret and --label replace all that it had.",
    .syntax = {.flags = update_flags,
               .repeatable = SETTINGS_REPEATABLE,
               .operands_min = 1,
               .operands_max = SIZE_MAX},
    .sandboxes = SANDBOX_EACH,
    .run = update,
};
