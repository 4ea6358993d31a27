/*
 * image_build. A build has a fiber of its own, so that it outlasts the call that began it, and
 * later calls find it by its image's name. It ends early once nobody wants it: when the last call
 * that waits for it is cancelled, or none has asked for a while.
 */
#include "mcp-server/access/caller.h"
#include "mcp-server/local/file_carrier.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/base/clock.h"
#include "runtime/oci/build.h"
#include "runtime/oci/build_log.h"
#include "runtime/sandbox/standing.h"

#define ABANDONED_MINUTES 30
#define ABANDONED_MS ((int64_t)ABANDONED_MINUTES * 60 * 1000)
#define OWNER_BUILDS_MAX 8
#define OWNER_OUTCOMES_MAX 32
#define PROGRESS_MS 500

struct build {
    struct list link; /* the oldest first, while calls can find it */
    struct runtime *runtime;
    char owner[SANDBOX_OWNER_MAX + 1];
    struct oci_name name;
    json_t *standing;
    json_t *order;           /* {options, path?, sandbox?}: the same for a repeated call */
    struct sandbox *context; /* held, until that has been copied */
    struct build_log log;
    char progress[PROGRESS_TEXT_MAX];

    struct fiber *worker; /* NULL once it has ended, with a pin or a failure */
    json_t *pin;
    struct err failure;
    unsigned waiters;
    int64_t asked_ms;
    struct fiber_queue changed;
};

static struct list builds = {&builds, &builds};

static void report(void *context, const char *text, uint64_t done, uint64_t total)
{
    struct build *build = context;
    progress_keep(build->progress, text, done, total);
    if (total > 0)
        return;
    build_log_feed(&build->log, span_of_string(text));
    build_log_end(&build->log);
}

static int carry(struct carrier *carrier, struct image_build *builder, struct err *err)
{
    struct files_stat_reply stat;
    const struct files_request request = {FILES_SEND, .send.length = UINT64_MAX};
    if (carrier_begin(carrier, request, &stat, err) < 0)
        return -1;
    if (!stat.is_folder)
        return err_set(err, ERR_INVALID_ARGUMENT,
                       "\"path\" must be a folder. Name the Dockerfile in it with \"file\".");
    while (image_build_write(builder, carrier->data, transfer_stall_deadline_ms(), err) == 0) {
        if (carrier->has_ended)
            return carrier_take_end(carrier, err);
        if (carrier_read(carrier, TRANSFER_STALL_MS, err) < 0)
            break;
    }
    return -1;
}

/* As a download would be. */
static int copy_context(struct build *build, struct image_build *builder, struct err *err)
{
    struct transfer transfer = {.call = {.runtime = build->runtime,
                                         .arguments = build->order,
                                         .id = request_id_new(),
                                         .sandbox = build->context}};
    struct carrier carrier = {.transfer = &transfer};
    watch_call_begin(build->context);
    int result = carry(&carrier, builder, err);
    watch_call_end(build->context);
    carrier_free(&carrier);
    job_release(&transfer.job);
    json_decref(transfer.end);
    return result;
}

static int work(struct build *build, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    const struct progress progress = {report, build};
    const struct image_asker asker = {build->owner, &policy, build->standing,
                                      .progress = &progress};
    OWNED_IMAGE_BUILD *builder = NULL;
    if (standing_resolve(&build->runtime->config, build->standing, &policy, NULL, err) < 0 ||
        image_build_open(build->runtime, &asker, build->name.text,
                         json_object_get(build->order, "options"), &builder, err) < 0 ||
        (build->context && copy_context(build, builder, err) < 0))
        return -1;
    sandbox_release(&build->context);
    return image_build_finish(builder, &build->pin, err);
}

static void worker_main(void *context)
{
    struct build *build = context;
    if (work(build, &build->failure) < 0 && fiber_is_cancelled())
        err_record(&build->failure, ERR_CONFLICT,
                   "The build was ended: it was cancelled, another of that name took its place, or "
                   "no call asked about it for %d minutes.",
                   ABANDONED_MINUTES);
    sandbox_release(&build->context);
    build->worker = NULL;
    build->asked_ms = clock_monotonic_ms();
    fiber_wake_all(&build->changed);
}

/* Calls no longer find it. */
static void give_up(struct build *build)
{
    list_remove(&build->link);
    if (build->worker)
        fiber_cancel(build->worker);
    fiber_wake_all(&build->changed);
}

/* Owns the build, and keeps its outcome for as long as it would have let it run. */
static void keeper_main(void *context)
{
    OWNED struct build *build = context;
    while (build->worker || build->waiters > 0 || !list_is_empty(&build->link)) {
        int64_t deadline_ms = build->asked_ms + ABANDONED_MS;
        if (build->waiters > 0 || list_is_empty(&build->link))
            fiber_wait(&build->changed, FIBER_FOREVER);
        else if (clock_monotonic_ms() < deadline_ms)
            fiber_wait(&build->changed, deadline_ms);
        else if (!build->worker)
            give_up(build);
        else {
            fiber_cancel(build->worker);
            fiber_wait(&build->changed, FIBER_FOREVER);
        }
    }
    sandbox_release(&build->context);
    build_log_free(&build->log);
    json_decref(build->standing);
    json_decref(build->order);
    json_decref(build->pin);
}

static struct build *find(const char *owner, const struct oci_name *name)
{
    list_for_each(struct build, build, &builds, link)
        if (strcmp(build->owner, owner) == 0 && strcmp(build->name.text, name->text) == 0)
            return build;
    return NULL;
}

static int make_room(const char *owner, struct err *err)
{
    int running = 0;
    int ended = 0;
    struct build *oldest = NULL;
    list_for_each(struct build, build, &builds, link) {
        if (strcmp(build->owner, owner) != 0)
            continue;
        running += build->worker != NULL;
        ended += !build->worker;
        oldest = oldest || build->worker ? oldest : build;
    }
    if (ended >= OWNER_OUTCOMES_MAX)
        give_up(oldest);
    if (running >= OWNER_BUILDS_MAX)
        return err_set(err, ERR_LIMIT, "You have %d builds under way. Wait for one to end.",
                       running);
    return 0;
}

static int start(struct call *call, const struct oci_name *name, json_t *order,
                 struct build **out_build, struct err *err)
{
    OWNED struct build *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return err_no_memory(err);
    if (make_room(call->caller->owner, err) < 0 || fiber_start(keeper_main, fresh, NULL, err) < 0)
        return -1;

    struct build *build = TAKE(fresh);
    build->runtime = call->runtime;
    snprintf(build->owner, sizeof(build->owner), "%s", call->caller->owner);
    build->name = *name;
    build->standing = json_incref(call->caller->standing);
    build->order = json_incref(order);
    build->context = sandbox_hold(call->sandbox);
    list_init(&build->link);
    fiber_queue_init(&build->changed);
    if (fiber_start(worker_main, build, &build->worker, err) < 0)
        return -1;
    list_append(&builds, &build->link);
    *out_build = build;
    return 0;
}

static int wake_context(struct call *call, struct err *err)
{
    watch_call_begin(call->sandbox);
    int result = call_pull_workspace(call, err) ?: call_wake_sandbox(call, err);
    watch_call_end(call->sandbox);
    return result;
}

static int start_or_join(struct call *call, const struct oci_name *name, struct build **out_build,
                         struct err *err)
{
    const json_t *arguments = call->arguments;
    const struct caller *caller = call->caller;
    const struct image_asker asker = {caller->owner, &caller->policy, .standing = caller->standing};
    if (json_has(arguments, "file") && json_has(arguments, "dockerfile"))
        return err_set(err, ERR_INVALID_ARGUMENT, "Give \"dockerfile\" or \"file\", not both.");
    if ((json_has(arguments, "path") && call_find_sandbox(call, err) < 0) ||
        image_build_check(call->runtime, &asker, name->text, err) < 0 ||
        (call->sandbox && wake_context(call, err) < 0))
        return -1;

    // clang-format off
    OWNED_JSON *order = json_pack("{s:{s:O*, s:O*, s:O*, s:O*, s:b}, s:O*, s:s*}",
        "options",
            "text", json_object_get(arguments, "dockerfile"),
            "dockerfile", json_object_get(arguments, "file"),
            "args", json_object_get(arguments, "args"),
            "target", json_object_get(arguments, "target"),
            "wrapped", true,
        "path", json_object_get(arguments, "path"),
        "sandbox", call->sandbox ? call->sandbox->id.text : NULL);
    // clang-format on
    if (!order)
        return err_no_memory(err);
    struct build *last = *out_build = find(caller->owner, name);
    if (last && last->worker && json_equal(last->order, order) &&
        json_equal(last->standing, caller->standing))
        return 0;
    if (last)
        give_up(last);
    return start(call, name, order, out_build, err);
}

static int find_begun(const struct call *call, const struct oci_name *name,
                      struct build **out_build, struct err *err)
{
    *out_build = find(call->caller->owner, name);
    if (*out_build && standing_oversees(call->caller->standing, (*out_build)->standing))
        return 0;
    return err_set(err, ERR_NOT_FOUND,
                   "No build of \"%s\" is under way or has just ended. To begin one, give "
                   "\"dockerfile\" (its text) or \"path\" (a folder that has one).",
                   name->text);
}

static void await_end(struct call *call, struct build *build)
{
    int64_t deadline_ms = call->deadline_ms;
    if (json_has(call->arguments, "wait_seconds"))
        deadline_ms =
            call->began_ms + (int64_t)(1000 * json_get_number(call->arguments, "wait_seconds"));
    build->waiters++;
    while (build->worker && !fiber_is_cancelled() && clock_monotonic_ms() < deadline_ms) {
        memcpy(call->progress, build->progress, sizeof(call->progress));
        fiber_wait_cancellable(&build->changed,
                               MIN(deadline_ms, clock_monotonic_ms() + PROGRESS_MS));
    }
    build->waiters--;
    build->asked_ms = clock_monotonic_ms();
    if (build->worker && build->waiters == 0 && fiber_is_cancelled())
        give_up(build);
    fiber_wake_all(&build->changed);
}

static int describe(struct call *call, const struct build *build, struct err *err)
{
    const char *name = build->name.text;
    if (build->pin) {
        const char *digest = json_get_string(build->pin, "digest");
        buf_printf(&call->text, "Built the image \"%s\" (%s). Pass it to sandbox_create.", name,
                   digest);
        return call_set(call, err, "{s:s, s:s, s:s}", "image", name, "status", "built", "digest",
                        digest);
    }
    if (!build->worker) {
        *err = build->failure;
        return -1;
    }

    OWNED_BUF log = {0};
    buf_printf(&log, "%s\n%s", buf_string(&build->log.step), buf_string(&build->log.tail));
    buf_printf(&call->text,
               "\"%s\" is still building. To wait for it, call image_build with only its name.\n%s",
               name, buf_string(&log));
    return call_set(call, err, "{s:s, s:s, s:o}", "image", name, "status", "building", "log",
                    json_from_bytes(buf_span(&log)));
}

int tool_image_build(struct call *call, struct err *err)
{
    const json_t *arguments = call->arguments;
    struct oci_reference reference;
    if (oci_reference_parse(json_get_string(arguments, "name") ?: "", &reference, err) < 0)
        return -1;
    if (!json_has(arguments, "path") && json_has(arguments, "file"))
        return err_set(err, ERR_INVALID_ARGUMENT, "\"file\" needs \"path\", the folder it is in.");

    struct oci_name name = oci_reference_format_short(&reference);
    bool begins = json_has(arguments, "dockerfile") || json_has(arguments, "path");
    struct build *build;
    if ((begins ? start_or_join(call, &name, &build, err) : find_begun(call, &name, &build, err)) <
        0)
        return -1;
    await_end(call, build);
    return describe(call, build, err);
}
