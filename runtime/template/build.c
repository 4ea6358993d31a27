/*
 * Building a template, in a sandbox of the operator's. Its files are taken at rest, and it then
 * starts once more, so that what is published has been seen to come up from them.
 */
#include "runtime/oci/build.h"
#include "runtime/base/clock.h"
#include "runtime/cluster/catalog.h"
#include "runtime/oci/default.h"
#include "runtime/pool/pool.h"
#include "runtime/sandbox/egress.h"
#include "runtime/sandbox/job.h"
#include "runtime/services/services.h"
#include "runtime/template/template.h"
#include "runtime/template/variables.h"

#define STEP_TIMEOUT_MS ((uint64_t)4 * 3600 * 1000)
#define READ_WAIT_MS 60000
#define READ_BYTES (64 * KIB)
/* A database that is left to finish needs no recovery in each new sandbox. */
#define STOP_GRACE_MS 60000
#define VERSIONS_KEPT 3

/* $1 is the working folder, and $2 the user. $3 says that the image has another. */
static const char hand_over_script[] =
    "set -e\n"
    "mkdir -p -- \"$1\"\n"
    "[ -n \"$(ls -A -- \"$1\")\" ] || chown -- \"${2:-0}\" \"$1\"\n"
    "[ -z \"$3\" ] || { mkdir -p /var/lib/paddock && chown -- \"$2\" /workspace /var/lib/paddock; "
    "}\n";

struct build {
    const struct template_order *order;
    struct sandbox *sandbox;
    json_t *env;
};

static void build_release(struct build *build)
{
    struct err ignored;
    if (build->sandbox)
        sandbox_delete(build->sandbox, &ignored);
    sandbox_release(&build->sandbox);
    json_decref(build->env);
}

static int announce(const struct build *build, const char *title, const char *detail,
                    struct err *err)
{
    OWNED_BUF line = {0};
    buf_printf(&line, "==> %s%s%.300s\n", title, detail ? ": " : "", detail ?: "");
    return build->order->print(build->order->context, buf_span(&line), err);
}

static int choose_image(struct runtime *runtime, const struct template_order *order,
                        json_t **machine, struct err *err)
{
    const char *given = json_get_string(order->definition, "image");
    OWNED_JSON *kept = json_string(given ?: default_image_name(runtime));
    const char *name = json_string_value(kept);
    if (!name)
        return err_no_memory(err);
    json_t *pin = json_incref(order->image);
    if (!pin && strcmp(name, "host") == 0)
        return 0;
    if (!pin && catalog_look_at_all(runtime, order->asker->owner, err) < 0)
        return -1;
    if (!pin)
        pin = given ? images_find(runtime, order->asker->owner, name) : default_image_find(runtime);
    if (!pin && (image_build_check_not_awaited(runtime, order->asker->owner, name, err) < 0 ||
                 images_pull(runtime, order->asker, name, &pin, err) < 0))
        return -1;
    return machine_change(machine, "image", pin, err);
}

static json_t *part_of(const struct build *build, const char *name, bool with_services)
{
    const json_t *definition = build->order->definition;
    // clang-format off
    return json_pack("{s:s, s:O*, s:O*, s:O*, s:O*, s:O*}",
        "name", name,
        "env", build->env,
        "user", json_object_get(definition, "user"),
        "workdir", json_object_get(definition, "workdir"),
        "services", with_services ? json_object_get(definition, "services") : NULL,
        "mcp_servers", json_object_get(definition, "mcp_servers"));
    // clang-format on
}

static int set_part(struct build *build, json_t **machine, const char *name, bool with_services,
                    struct err *err)
{
    json_t *part = part_of(build, name, with_services);
    return part ? machine_change(machine, "template", part, err) : err_no_memory(err);
}

static int create(struct runtime *runtime, struct build *build, struct err *err)
{
    const json_t *definition = build->order->definition;
    const struct image_asker *asker = build->order->asker;
    const char *name = json_get_string(definition, "name");
    OWNED_JSON *machine =
        json_pack("{s:O*}", "docker", json_get_bool(definition, "docker") ? json_true() : NULL);
    OWNED_JSON *standing = json_incref((json_t *)asker->standing);
    OWNED_JSON *labels = json_pack("{s:s}", "paddock/building", name);
    OWNED_JSON *env = json_object();
    struct sandbox_spec spec = {
        .owner = asker->owner,
        .policy = asker->policy,
        .request = request_id_new(),
        .ephemeral = true,
        .settings = {.limits = sandbox_default_settings.limits,
                     .labels = labels,
                     .secrets = json_object_get(definition, "secrets")},
        .env = env,
        .standing = standing,
    };
    build->env = template_plain_env(json_object_get(definition, "env"));
    if (!machine || !labels || !env || !build->env)
        return err_no_memory(err);
    limits_read(&spec.settings.limits, asker->policy->defaults);
    limits_lower_to(&spec.settings.limits, &asker->policy->limits);
    limits_read(&spec.settings.limits, definition);
    /* Docker runs only under namespaces, so for that a default gives way. */
    const char *isolation =
        json_has(machine, "docker") ? NULL : machine_default_isolation(asker->policy);
    if (machine_choose_isolation(&machine, isolation, asker->policy, err) < 0 ||
        secrets_check(runtime, asker->owner, standing, asker->policy, spec.settings.secrets, err) <
            0 ||
        machine_check(runtime, machine, asker->policy, standing, err) < 0 ||
        set_part(build, &machine, name, false, err) < 0 ||
        choose_image(runtime, build->order, &machine, err) < 0)
        return -1;

    spec.machine = machine;
    if (sandbox_create(runtime, &spec, &build->sandbox, err) < 0 ||
        sandbox_await_creation(build->sandbox, FIBER_FOREVER, err) < 0)
        return -1;
    services_await(build->sandbox, FIBER_FOREVER);
    return 0;
}

static int follow_output(const struct build *build, const struct job *job, bool *out_is_good,
                         struct err *err)
{
    struct init_read read = {.flags = INIT_READ_ANY | INIT_READ_ONE_STREAM | INIT_READ_TEXT,
                             .max_bytes = READ_BYTES,
                             .wait_ms = READ_WAIT_MS};
    for (uint64_t end = UINT64_MAX;;) {
        OWNED_BUF reply = {0};
        struct init_output output;
        if (job_read(job, read, &reply, &output, err) < 0 ||
            build->order->print(build->order->context, output.out.head, err) < 0 ||
            build->order->print(build->order->context, output.err.head, err) < 0)
            return -1;
        /* What it has left in the background may never stop printing. */
        if (output.state != INIT_JOB_RUNNING)
            end = MIN(end, output.total_bytes);
        if (output.cursor >= end ||
            (output.state != INIT_JOB_RUNNING && output.cursor == read.cursor)) {
            *out_is_good = job_succeeded(&output);
            return 0;
        }
        read.cursor = output.cursor;
    }
}

static int run(const struct build *build, struct init_start start, struct err *err)
{
    int64_t began_ms = clock_monotonic_ms();
    OWNED_JOB job = {0};
    bool is_good;
    start.request = request_id_new();
    start.kind = INIT_JOB_COMMAND;
    start.flags = INIT_START_CLOSE_INPUT;
    start.timeout_ms = STEP_TIMEOUT_MS;
    if (job_start(build->sandbox, start, &job, err) < 0 ||
        follow_output(build, &job, &is_good, err) < 0)
        return -1;
    if (is_good)
        return 0;

    OWNED_BUF words = {0};
    job_describe_end(&words, &job, start.command ?: "sh");
    OWNED_JSON *blocked = denials_report(build->sandbox, began_ms, &words);
    return err_set(err, json_array_size(blocked) > 0 ? ERR_DENIED : ERR_INVALID_ARGUMENT, "%s",
                   buf_string(&words));
}

static int run_steps(const struct build *build, const char *key, struct err *err)
{
    size_t index;
    const json_t *step;
    json_array_foreach(json_object_get(build->order->definition, key), index, step) {
        const char *command = json_string_value(step);
        if (announce(build, key, command, err) < 0)
            return -1;
        services_await(build->sandbox, FIBER_FOREVER);
        if (run(build, (struct init_start){.command = command}, err) < 0)
            return err_wrap(err, "Step %zu of \"%s\" failed", index + 1, key);
    }
    return 0;
}

static int hand_over(const struct build *build, struct err *err)
{
    const json_t *definition = build->order->definition;
    const json_t *machine = build->sandbox->machine;
    if (!json_has(definition, "user") && !json_has(definition, "workdir"))
        return 0;

    const char *const words[] = {"sh",
                                 "-c",
                                 hand_over_script,
                                 "sh",
                                 machine_workdir(machine),
                                 machine_user(machine),
                                 json_has(definition, "user") ? "yes" : ""};
    OWNED_BUF argv = {0};
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        init_strings_add(&argv, words[i]);
    struct init_start start = {.user = "0", .cwd = "/", .argv.packed = buf_span(&argv)};
    if ((argv.failed ? err_no_memory(err) : run(build, start, err)) < 0)
        return err_wrap(err, "Can't give \"workdir\" to \"user\", who must exist in the image");
    return 0;
}

static int resolve_env(struct build *build, struct err *err)
{
    const json_t *definition = build->order->definition;
    json_t *env;
    if (template_resolve_env(build->sandbox, json_object_get(definition, "env"), &env, err) < 0)
        return -1;
    json_decref(build->env);
    build->env = env;
    return set_part(build, &build->sandbox->machine, json_get_string(definition, "name"), false,
                    err);
}

static int clone_all(const struct build *build, struct err *err)
{
    const json_t *repos = json_object_get(build->order->definition, "repos");
    size_t index;
    const json_t *repo;
    json_array_foreach(repos, index, repo) {
        const char *url = json_get_string(repo, "url");
        const char *given = json_get_string(repo, "path");
        OWNED_BUF path = {0};
        if (given || json_array_size(repos) == 1)
            buf_append_string(&path, given ?: ".");
        else
            buf_append_span(&path, clone_name_of(url));
        if (announce(build, "clone", url, err) < 0 ||
            clone_into(build->sandbox, url, json_get_string(repo, "ref"), buf_string(&path), err) <
                0)
            return -1;
    }
    return 0;
}

static int stop(const struct build *build, struct err *err)
{
    return sandbox_stop_within(build->sandbox, STOP_GRACE_MS, err);
}

static int start(const struct build *build, const char *title, struct err *err)
{
    bool has_restarted;
    if (announce(build, title, NULL, err) < 0 ||
        sandbox_wake(build->sandbox, build->order->asker->policy, &has_restarted, err) < 0)
        return -1;
    services_await(build->sandbox, FIBER_FOREVER);
    return services_check(build->sandbox, err);
}

/* What a service does at its very first start, such as making its database, is done here once. */
static int fill(struct build *build, struct err *err)
{
    const json_t *definition = build->order->definition;
    struct sandbox *sandbox = build->sandbox;
    if (hand_over(build, err) < 0 || resolve_env(build, err) < 0 || clone_all(build, err) < 0 ||
        run_steps(build, "setup", err) < 0 || stop(build, err) < 0 ||
        set_part(build, &sandbox->machine, json_get_string(definition, "name"), true, err) < 0)
        return -1;
    if (!json_has(definition, "services") && !json_has(definition, "seed"))
        return 0;
    return start(build, "start the services", err) ?: run_steps(build, "seed", err) ?: stop(build, err);
}

static int publish(struct build *build, const struct pin *files, uint64_t memory_bytes,
                   struct catalog_entry **out_template, struct err *err)
{
    struct sandbox *sandbox = build->sandbox;
    const json_t *definition = build->order->definition;
    OWNED_ENTRY *template = entry_new(sandbox->runtime, ENTRY_TEMPLATE, TEMPLATE_OWNER,
                                      json_get_string(definition, "name"), sandbox->standing);
    if (!template ||
        template_define(template, definition, &sandbox->settings.limits, memory_bytes) < 0)
        return err_no_memory(err);
    template->needs_layer = build->order->asker->credentials != NULL;
    snapshot_take_next_version(template);
    if (set_part(build, &sandbox->machine, entry_label(template).text, true, err) < 0)
        return -1;

    fiber_lock(&template->lock, FIBER_FOREVER);
    int result = snapshot_fill(template, sandbox, files, err)
                     ?: snapshot_publish(template, build->order->asker->progress, err);
    fiber_unlock(&template->lock);
    if (result == 0)
        *out_template = TAKE(template);
    return result;
}

static void prune(struct runtime *runtime, const char *name)
{
    OWNED_ENTRY_LIST versions = {0};
    struct err ignored;
    catalog_select(runtime, ENTRY_TEMPLATE, TEMPLATE_OWNER, name, &versions, &ignored);
    for (size_t i = 0; i + VERSIONS_KEPT < versions.count; i++)
        entry_delete(versions.items[i], &ignored);
}

static int make(struct runtime *runtime, struct build *build, struct catalog_entry **out_template,
                struct err *err)
{
    const json_t *definition = build->order->definition;
    OWNED_PIN files = {0};
    uint64_t memory_bytes;
    if (create(runtime, build, err) < 0 || fill(build, err) < 0 ||
        sandbox_pin_files(build->sandbox, &files, err) < 0)
        return -1;
    build->sandbox->doubts_services = true;
    if (start(build, "check that it starts from its files", err) < 0 ||
        template_await_health(build->sandbox, definition, err) < 0 ||
        sandbox_measure_memory(build->sandbox, &memory_bytes, err) < 0)
        return -1;
    if (fiber_is_cancelled())
        return err_set(err, ERR_UNAVAILABLE, "The build was cancelled.");
    return publish(build, &files, memory_bytes, out_template, err);
}

int template_build(struct runtime *runtime, const struct template_order *order,
                   struct catalog_entry **out_template, struct err *err)
{
    CLEANUP(build_release) struct build build = {.order = order};
    if (make(runtime, &build, out_template, err) < 0)
        return -1;
    pool_review(runtime);
    prune(runtime, (*out_template)->name);
    return 0;
}
