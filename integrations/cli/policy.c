/* paddock policy */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "integrations/cli/command.h"
#include "integrations/cli/followed.h"
#include "integrations/cli/launch.h"
#include "integrations/cli/mirrors.h"
#include "integrations/cli/policy_command.h"
#include "integrations/cli/print.h"
#include "runtime/base/fd.h"
#include "runtime/base/text.h"

/* In the state folder. Not the folder of policies itself, which any user could lock for ever. */
#define LOCK_NAME "policies.lock"

typedef int policy_work(struct policy_task *task, struct err *err);

json_t *policy_task_document(const struct policy_task *task, struct err *err)
{
    const char *why = json_get_string(task->left_out, task->name);
    if (why) {
        err_record(err, ERR_INVALID_ARGUMENT, "%s\nNothing has changed.", why);
        return NULL;
    }

    CLEANUP(policy_free) struct policy policy = {0};
    if (config_policy(&task->config, task->name, &policy, err) < 0)
        return NULL;
    return json_object_get(task->config.policies, task->name);
}

static int check(struct policy_task *task, struct err *err)
{
    if (task->operands[0])
        return policy_check_host(task, err);
    if (!policy_task_document(task, err))
        return -1;
    printf("The config and all %zu policies are valid.\n", json_object_size(task->config.policies));
    return 0;
}

static int check_file(const char *path, struct err *err)
{
    OWNED_BUF text = {0};
    OWNED_JSON *document = NULL;
    if (file_read_at(AT_FDCWD, path, POLICY_FILE_MAX_BYTES, &text, err) < 0 ||
        policy_parse(buf_span(&text), path, &document, err) < 0)
        return -1;
    printf("%s is valid.\n", path);
    return 0;
}

/* The spelling decides, so that a stray file can't stand in for a host of its name. */
static bool names_file(const char *operand)
{
    return operand && !strstr(operand, "://") &&
           (fnmatch("*.json", operand, 0) == 0 || operand[strspn(operand, ".")] == '/');
}

/* Without a config, because that is broken, the daemon keeps the one that it has. */
static int tell_daemon(struct policy_task *task, const char *success, struct err *err)
{
    bool has_config = task->config.document != NULL;
    OWNED_JSON *files = followed_reload(&task->daemon.paths, task->problems);
    OWNED_JSON *hello = NULL;
    OWNED_CONNECTION connection = {.fd = -1};
    if (daemon_is_listening(&task->daemon.paths)) {
        if ((has_config && mirrors_find(&task->config, &task->daemon.paths, err) < 0) ||
            daemon_hello("reload", NULL, &hello, err) < 0)
            return -1;
        if ((has_config &&
             json_object_set_new(hello, "config", config_to_json(&task->config)) < 0) ||
            json_object_set(files, "left_out", task->left_out) < 0 ||
            json_object_set(hello, "files", files) < 0)
            return err_no_memory(err);
        if (daemon_open(&task->daemon, hello, DAEMON_NO_START, &connection, err) < 0)
            return err_wrap(err, "The daemon has not taken the change");
    }
    if (has_config)
        puts(connection.answer ? success : "No daemon runs. The next one will follow it.");
    return 0;
}

static int reload(struct policy_task *task, struct err *err UNUSED)
{
    printf("Read the config in %s.\n", task->daemon.paths.config);
    return 0;
}

/* Held from reading the files until the daemon has them, so that no older state overtakes. */
static int lock(const struct daemon *daemon, int *out_fd, struct err *err)
{
    OWNED_FD state_fd = -1;
    OWNED_FD fd = -1;
    if (daemon->choice != DAEMON_MEMBER && launch_make_state(&daemon->paths, &state_fd, err) == 0) {
        fd = openat(state_fd, LOCK_NAME, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) == 0) {
            *out_fd = fd_take(&fd);
            return 0;
        }
        err_from_errno(err, "lock %s/" LOCK_NAME, daemon->paths.state);
    }
    if (daemon->choice != DAEMON_MEMBER && err->errnum != EACCES)
        return -1;
    return err_set(err, ERR_DENIED,
                   "Only the operator may change the policies in %s. Run the same with sudo.",
                   daemon->paths.config);
}

static void task_free(struct policy_task *task)
{
    config_free(&task->config);
    json_decref(task->left_out);
    json_decref(task->problems);
}

/* A file that nobody is bound to must not keep a host from being withdrawn in another. */
static int load_for_change(struct policy_task *task, struct err *err)
{
    task->left_out = json_object();
    task->problems = json_object();
    if (!task->left_out || !task->problems)
        return err_no_memory(err);
    return followed_load_config(&task->daemon.paths, task->left_out, &task->config, err);
}

/* A reload still tells the daemon, for `paddock doctor` and for the other files. */
static int refuse_change(policy_work *work, struct policy_task *task, struct err *err)
{
    struct err ignored;
    json_object_clear(task->left_out);
    if (work == reload && json_object_set_new(task->problems, "reload",
                                              json_from_bytes(span_of_string(err->message))) == 0)
        tell_daemon(task, NULL, &ignored);
    return err_reword(err, "%s\nNothing has changed.", err->message);
}

static int change(policy_work *work, struct policy_task *task, struct err *err)
{
    bool is_for_new = work == policy_grant || (work != reload && !task->operands[0]);
    const char *success =
        is_for_new ? "The daemon has taken the change." : "Running sandboxes follow it now.";
    if (work(task, err) < 0 || tell_daemon(task, success, err) < 0)
        return -1;

    fflush(stdout);
    const char *name;
    json_t *why;
    json_object_foreach(task->left_out, name, why) {
        print_error("%s\nPolicy \"%s\" is left out until that is corrected. The others apply.",
                    json_string_value(why), name);
    }
    json_object_foreach(task->problems, name, why) {
        print_error("%s\nWhat that file last held stays in force.", json_string_value(why));
    }
    bool is_whole = json_object_size(task->left_out) + json_object_size(task->problems) == 0;
    return work == reload && !is_whole ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int perform(policy_work *work, const struct arguments *arguments, struct err *err)
{
    /* A change is the operator's, and ends by telling the daemon. */
    bool changes = work != policy_show && work != check;
    OWNED_FD lock_fd = -1;
    CLEANUP(task_free)
    struct policy_task task = {.operands = arguments->operands + 1, .arguments = arguments};
    if (work == check && names_file(task.operands[0]))
        return check_file(task.operands[0], err);

    if (daemon_choose(&task.daemon, err) < 0 || (changes && lock(&task.daemon, &lock_fd, err) < 0))
        return -1;
    if (changes && load_for_change(&task, err) < 0)
        return refuse_change(work, &task, err);
    if (!changes && launch_load_config(&task.daemon.paths, &task.config, err) < 0)
        return -1;

    task.name =
        arguments_value(arguments, "policy") ?: json_get_string(task.config.bindings, "default");
    return changes ? change(work, &task, err) : work(&task, err);
}

static int change_rules(policy_work *work, const struct arguments *arguments, struct err *err)
{
    if (arguments->operand_count == 1 && !arguments_has(arguments, "image") &&
        !arguments_has(arguments, "docker"))
        return action_misused(&policy_command, arguments);
    return perform(work, arguments, err);
}

static int run_allow(const struct arguments *arguments, struct err *err)
{
    return change_rules(policy_allow, arguments, err);
}

static int run_remove(const struct arguments *arguments, struct err *err)
{
    return change_rules(policy_remove, arguments, err);
}

static int run_grant(const struct arguments *arguments, struct err *err)
{
    return perform(policy_grant, arguments, err);
}

static int run_revoke(const struct arguments *arguments, struct err *err)
{
    return perform(policy_revoke, arguments, err);
}

static int run_reload(const struct arguments *arguments, struct err *err)
{
    return perform(reload, arguments, err);
}

static int run_show(const struct arguments *arguments, struct err *err)
{
    return perform(policy_show, arguments, err);
}

static int run_check(const struct arguments *arguments, struct err *err)
{
    return perform(check, arguments, err);
}

static const struct command_action actions[] = {
    {.name = "allow",
     .operands = "HOST... | --image PATTERN | --docker",
     .summary = "Add rules: example.org, *.example.org, 192.0.2.0/24:5432. Or let images be "
                "pulled: alpine, ghcr.io/acme/*, localhost:5000/*. Or let sandboxes run Docker",
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("policy", "image", "docker"),
     .run = run_allow},
    {.name = "remove",
     .aliases = NAMES("rm"),
     .operands = "HOST... | --image PATTERN | --docker",
     .summary = "Take those out. A host without a port stands for all its rules",
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("policy", "image", "docker"),
     .run = run_remove},
    {.name = "grant",
     .operands = "SECRET...",
     .summary = "Give secrets to the policy's new sandboxes",
     .operands_min = 1,
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("policy"),
     .run = run_grant},
    {.name = "revoke",
     .operands = "SECRET...",
     .summary = "Take secrets out of the policy",
     .operands_min = 1,
     .operands_max = SIZE_MAX,
     .flags = FLAG_NAMES("policy"),
     .run = run_revoke},
    {.name = "reload",
     .summary = "Read the files again, and tell the daemon",
     .flags = FLAG_NAMES("policy"),
     .run = run_reload},
    {.name = "show",
     .operands = "[NAME]",
     .summary = "Print a policy, with the package mirrors filled in",
     .operands_max = 1,
     .flags = FLAG_NAMES("policy"),
     .run = run_show},
    {.name = "check",
     .operands = "[FILE | HOST[:PORT] | URL]",
     .summary = "Check one file, or the config and all policies. Or say whether a host is allowed, "
                "and why, and exit with 1 if not",
     .operands_max = 1,
     .flags = FLAG_NAMES("policy"),
     .run = run_check},
    {0},
};

static const struct flag flags[] = {
    {"policy", 0, "NAME", "The policy to work on. Default: the config's default"},
    {"image", 0, "PATTERN", "For allow and remove: images that may be pulled. May be repeated"},
    {"docker", 0, NULL, "For allow and remove: Docker inside a sandbox"},
    {0},
};

const struct command policy_command = {
    .name = "policy",
    .operands = "ACTION [ARGUMENT...]",
    .summary = "Show, check and change what sandboxes may reach",
    .details = "Changes are for the operator to make, and reach running sandboxes at once.",
    .syntax = {.flags = flags, .repeatable = FLAG_NAMES("image"), .operands_max = SIZE_MAX},
    .actions = actions,
};
