/* sandbox_list and sandbox_info. Neither wakes a sandbox, nor counts as activity. */
#include <inttypes.h>

#include "mcp-server/runner/relayed.h"
#include "mcp-server/tools/command.h"
#include "mcp-server/tools/describe.h"
#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/history/history.h"
#include "runtime/sandbox/checks.h"
#include "runtime/sandbox/egress.h"
#include "runtime/services/services.h"

void describe_briefly(struct buf *text, const struct sandbox *sandbox)
{
    buf_append_string(text, sandbox->name);
    if (strcmp(sandbox->name, sandbox->id.text) != 0)
        buf_printf(text, " (%s)", sandbox->id.text);
    buf_printf(text, ": %s%s", sandbox_state_name(sandbox->state),
               sandbox_is_on_disk(sandbox) ? " to disk" : "");
}

/* Appends the same to `text`. */
static json_t *summarise(struct buf *text, const struct sandbox *sandbox)
{
    struct clock_text created = clock_format(sandbox->created_us / 1000);
    describe_briefly(text, sandbox);
    buf_printf(text, "%s, created %s", sandbox->isolation == &isolation_vm ? ", a VM" : "",
               created.text);
    if (json_object_size(sandbox->settings.labels) > 0) {
        buf_append_string(text, ", labels ");
        json_append(text, sandbox->settings.labels);
    }
    const char *workspace = json_get_string(sandbox->workspace.project, "path");
    if (workspace)
        buf_printf(text, ", with a copy of %s", workspace);
    return json_pack("{s:s*, s:s, s:s, s:s, s:O, s:s, s:s, s:o*}", "workspace", workspace,
                     "sandbox", sandbox->id.text, "name", sandbox->name, "state",
                     sandbox_state_name(sandbox->state), "labels", sandbox->settings.labels,
                     "created", created.text, "isolation", sandbox->isolation->name, "on_disk",
                     sandbox_is_on_disk(sandbox) ? json_true() : NULL);
}

/* 2 rather than 2.0. */
static json_t *number(double value)
{
    return value == (double)(json_int_t)value ? json_integer((json_int_t)value) : json_real(value);
}

static void print_member(struct call *call, const char *title, const char *key)
{
    buf_printf(&call->text, "\n%s: ", title);
    json_append(&call->text, json_object_get(call->result, key));
}

static int describe_network(struct call *call, struct err *err)
{
    const struct sandbox *sandbox = call->sandbox;
    CLEANUP(policy_free) struct policy policy = {0};
    bool is_public;
    json_t *allow = egress_describe(sandbox, &policy, &is_public);

    // clang-format off
    if (call_set(call, err, "{s:o, s:o, s:b, s:o}",
            "policy", json_from_bytes(span_of_string(policy.name)),
            "allow", allow,
            "public", is_public,
            "secrets", secrets_granted(sandbox, &policy)) < 0)
        return -1;
    // clang-format on
    print_member(call, "Policy", "policy");
    print_member(call, is_public ? "It may reach every public address, and" : "It may reach",
                 "allow");

    size_t index;
    const json_t *name;
    json_array_foreach(json_object_get(call->result, "secrets"), index, name) {
        const json_t *secret = secret_find(call->runtime, sandbox->owner, json_string_value(name));
        buf_printf(&call->text, "\nThe secret $%s ", json_string_value(name));
        if (!secret || json_get_bool(secret, "exposed")) {
            buf_append_string(&call->text, secret ? "holds its real value." : "is not set.");
            continue;
        }
        buf_append_string(&call->text, "works in HTTPS headers to ");
        json_append(&call->text, json_object_get(secret, "hosts"));
    }
    return 0;
}

int describe_settings(struct call *call, struct err *err)
{
    const struct sandbox_settings *settings = &call->sandbox->settings;
    const struct limits *limits = &settings->limits;
    if (json_object_update_new(call->result, summarise(&call->text, call->sandbox)) < 0)
        return err_no_memory(err);

    buf_printf(&call->text,
               "\nImage: %s. Limits: cpus %g, memory_mb %" PRIu64 ", disk_mb %" PRIu64
               ", pids %" PRIu64 ". Timers (0 is never): auto_stop_minutes %g, "
               "auto_archive_minutes %g, auto_delete_minutes %g, ttl_minutes %g.",
               machine_image_name(call->sandbox->machine), limits->cpus, limits->memory_mb,
               limits->disk_mb, limits->pids, settings->auto_stop_minutes,
               settings->auto_archive_minutes, settings->auto_delete_minutes,
               settings->ttl_minutes);
    if (describe_network(call, err) < 0)
        return -1;
    // clang-format off
    return call_set(call, err, "{s:s, s:{s:o, s:I, s:I, s:I}, s:o, s:o, s:o, s:o}",
        "image", machine_image_name(call->sandbox->machine),
        "limits",
            "cpus", number(limits->cpus),
            "memory_mb", (json_int_t)limits->memory_mb,
            "disk_mb", (json_int_t)limits->disk_mb,
            "pids", (json_int_t)limits->pids,
        "auto_stop_minutes", number(settings->auto_stop_minutes),
        "auto_archive_minutes", number(settings->auto_archive_minutes),
        "auto_delete_minutes", number(settings->auto_delete_minutes),
        "ttl_minutes", number(settings->ttl_minutes));
    // clang-format on
}

/* The cursor is the time of creation of the last one listed, so it outlives that sandbox. */
int tool_sandbox_list(struct call *call, struct err *err)
{
    uint64_t after_us = 0;
    const char *cursor = json_get_string(call->arguments, "cursor");
    if (cursor && cursor[0] != '\0' && text_parse_u64(cursor, &after_us) < 0)
        return err_set(err, ERR_INVALID_ARGUMENT, "\"cursor\" must be one that sandbox_list gave.");

    OWNED_SANDBOX_LIST all = {0};
    if (cluster_snapshot(call->runtime, call->caller->owner, &all, err) < 0)
        return -1;
    OWNED_JSON *page = json_array();
    OWNED_JSON *listed = call->caller->is_relayed ? json_array() : NULL;
    relayed_note(call->caller, "listed", json_incref(listed));
    json_t *next = NULL;
    for (size_t i = 0; i < all.count; i++) {
        const struct sandbox *sandbox = all.items[i];
        if ((uint64_t)sandbox->created_us <= after_us ||
            !sandbox_matches(sandbox, call->caller->owner,
                             json_object_get(call->arguments, "labels")))
            continue;
        if (json_array_size(page) == SANDBOX_LIST_PAGE) {
            buf_printf(&call->text, SANDBOX_LIST_MORE, after_us);
            next = json_sprintf("%" PRIu64, after_us);
            break;
        }
        size_t start = call->text.length;
        if (json_array_append_new(page, summarise(&call->text, sandbox)) < 0)
            return err_no_memory(err);
        if (listed)
            json_array_append_new(
                listed,
                json_pack("[I, o]", (json_int_t)sandbox->created_us,
                          json_from_bytes(span_slice(buf_span(&call->text), start, SIZE_MAX))));
        buf_append_byte(&call->text, '\n');
        after_us = (uint64_t)sandbox->created_us;
    }

    if (json_array_size(page) == 0)
        buf_append_string(&call->text, SANDBOX_LIST_NONE);
    return call_set(call, err, "{s:O, s:o*}", "sandboxes", page, "cursor", next);
}

static json_t *megabytes(uint64_t bytes)
{
    uint64_t tenths = bytes / (MIB / 10);
    return number((double)tenths / 10);
}

/* What can't be measured now is left out: a sandbox that is in trouble must still be described. */
static json_t *measure(struct sandbox *sandbox, const struct init_status *status)
{
    json_t *usage = json_object();
    struct err ignored;
    uint64_t bytes;
    if (status) {
        uint64_t cpu_ms = status->cpu_us / 1000;
        if (sandbox_measure_memory(sandbox, &bytes, &ignored) < 0)
            bytes = status->resident_bytes;
        json_object_update_new(usage, json_pack("{s:o, s:o, s:I}", "cpu_seconds",
                                                number((double)cpu_ms / 1000), "memory_mb",
                                                megabytes(bytes), "processes",
                                                (json_int_t)status->processes));
    }
    struct disk_usage disk = {0};
    if (sandbox->state == SANDBOX_ARCHIVED || history_disk_usage(sandbox, &disk, &ignored) == 0)
        json_object_update_new(usage, json_pack("{s:o, s:o}", "disk_mb",
                                                megabytes(disk.files_bytes + disk.history_bytes),
                                                "history_mb", megabytes(disk.history_bytes)));
    return usage;
}

static json_t *list_jobs(const struct sandbox *sandbox, uint32_t instance,
                         const struct init_status *status)
{
    json_t *jobs = json_array();
    for (uint32_t i = 0; i < status->job_count; i++) {
        const struct init_job_summary *job = &status->jobs[i];
        // clang-format off
        json_array_append_new(jobs, json_pack("{s:s, s:o, s:s, s:o*, s:I}",
            "process", job_name(sandbox, instance, job->job).text,
            "command", json_from_bytes(span_of_string(job->command)),
            "status", command_status(job->state),
            "exit_code", job->state == INIT_JOB_RUNNING ? NULL : json_integer(job->exit_code),
            "duration_ms", (json_int_t)(job->duration_us / 1000)));
        // clang-format on
    }
    return jobs;
}

static int describe_steps(struct call *call, struct err *err)
{
    const struct sandbox *sandbox = call->sandbox;
    uint64_t oldest = history_oldest_step(sandbox);
    buf_printf(&call->text, "\nUndo is %s. The latest step is %" PRIu64,
               sandbox->settings.undo ? "on" : "off", history_last_step(sandbox));
    if (oldest > 1)
        buf_printf(&call->text, ", and the oldest that is kept is %" PRIu64, oldest);
    buf_append_byte(&call->text, '.');
    return call_set(call, err, "{s:b, s:I, s:I}", "undo", sandbox->settings.undo, "step",
                    (json_int_t)history_last_step(sandbox), "oldest_step", (json_int_t)oldest);
}

static int describe_machine(struct call *call, struct err *err)
{
    const json_t *machine = call->sandbox->machine;
    const char *runner =
        cluster_is_joined(call->runtime) ? call->runtime->config.cluster.name : NULL;
    // clang-format off
    if (call_set(call, err, "{s:s*, s:s*, s:O*, s:s, s:b, s:o, s:o}",
            "runner", runner,
            "digest", machine_image_digest(machine),
            "template", machine_template(machine, "name"),
            "workdir", machine_workdir(machine),
            "docker", json_get_bool(machine, "docker"),
            "services", services_describe(call->sandbox),
            "mcp_servers", json_keys(machine_template(machine, "mcp_servers"))) < 0)
        return -1;
    // clang-format on

    static const char *const titles[][2] = {
        {"Runner", "runner"},          {"Digest", "digest"},     {"Template", "template"},
        {"Working folder", "workdir"}, {"Services", "services"}, {"MCP servers", "mcp_servers"}};
    for (size_t i = 0; i < ARRAY_LENGTH(titles); i++) {
        const json_t *value = json_object_get(call->result, titles[i][1]);
        if (json_is_string(value) || json_array_size(value) > 0)
            print_member(call, titles[i][0], titles[i][1]);
    }
    return 0;
}

int tool_sandbox_info(struct call *call, struct err *err)
{
    struct sandbox *sandbox = call->sandbox;
    uint32_t instance = sandbox->instance;
    OWNED_BUF reply = {0};
    struct init_status status;
    bool answered = job_status(sandbox->init, true, &reply, &status, err) == 0;
    if (!answered)
        status = (struct init_status){0};

    json_t *ports = json_array();
    for (uint32_t i = 0; i < status.port_count; i++)
        json_array_append_new(ports, json_integer(status.ports[i]));
    OWNED_JSON *usage = measure(sandbox, answered ? &status : NULL);
    if (call_set(call, err, "{s:O, s:o, s:o, s:o, s:o, s:o}", "usage", usage, "blocked",
                 denials_recent(sandbox), "processes", list_jobs(sandbox, instance, &status),
                 "ports", ports, "protections", checks_protections(sandbox), "warnings",
                 checks_warnings(sandbox, true)) < 0 ||
        describe_settings(call, err) < 0)
        return -1;

    if (describe_machine(call, err) < 0 || describe_steps(call, err) < 0 ||
        call_set(call, err, "{s:o}", "volumes", volumes_describe(sandbox)) < 0)
        return -1;
    print_member(call, "Usage", "usage");
    print_member(call, "Volumes", "volumes");
    print_member(call, "Commands", "processes");
    print_member(call, "Listening ports", "ports");
    print_member(call, "Blocked lately", "blocked");
    print_member(call, "Protections", "protections");
    call_print_warnings(call, json_object_get(call->result, "warnings"));
    return 0;
}
