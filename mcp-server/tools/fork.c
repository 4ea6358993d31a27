/* sandbox_fork. The forks are made side by side, from one frozen tree: all of them, or none. */
#include "mcp-server/access/caller.h"
#include "mcp-server/tools/catalog.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/sandbox/memory_image.h"
#include "runtime/services/services.h"

/* A pin that each fork holds until it has the files, which may be after the call has ended. */
struct shared_pin {
    struct pin pin;
    unsigned holders;
};

static void shared_pin_release(struct shared_pin **shared)
{
    struct shared_pin *released = TAKE(*shared);
    if (!released || --released->holders > 0)
        return;
    pin_release(&released->pin);
    free(released);
}

static void release_share(struct pin *pin)
{
    struct shared_pin *shared = pin->holder;
    shared_pin_release(&shared);
}

static struct pin take_share(struct shared_pin *shared)
{
    struct pin pin = shared->pin;
    pin.release = release_share;
    pin.holder = shared;
    shared->holders++;
    return pin;
}

static int check_allowed(const struct call *call, size_t count, struct err *err)
{
    const struct policy *policy = &call->caller->policy;
    if (sandbox_check_runnable(call->sandbox, policy, err) < 0)
        return -1;
    return sandbox_check_quota(call->runtime, call->caller->owner, policy, count, count, err);
}

static int begin_forks(struct call *call, size_t count, struct sandbox_list *forks, struct err *err)
{
    struct sandbox *source = call->sandbox;
    CLEANUP(shared_pin_release) struct shared_pin *files = calloc(1, sizeof(*files));
    if (!files)
        return err_no_memory(err);
    files->holders = 1;

    /* Once to fail before any work, and again since others may have taken the room meanwhile. */
    OWNED_MEMORY_IMAGE *memory = NULL;
    if (check_allowed(call, count, err) < 0 ||
        (json_get_bool(call->arguments, "memory")
             ? sandbox_pin_memory(source, &call->caller->policy, false, &files->pin, &memory, err)
             : sandbox_pin_files(source, &files->pin, err)) < 0 ||
        check_allowed(call, count, err) < 0)
        return -1;
    OWNED_JSON *volumes = volumes_describe(source);
    OWNED_JSON *lineage =
        json_pack("{s:s, s:I, s:o*}", "source", source->id.text, "source_step",
                  (json_int_t)history_last_step(source), "memory", memory ? json_true() : NULL);
    if (!volumes || !lineage)
        return err_no_memory(err);

    for (; forks->count < count; forks->count++) {
        OWNED_PIN origin = take_share(files);
        struct sandbox_spec spec = {
            .owner = source->owner,
            .policy = &call->caller->policy,
            .request = call->id,
            .machine = source->machine,
            .settings = source->settings,
            .env = source->env,
            .standing = source->standing,
            .volumes = volumes,
            .origin = &origin,
            .memory = memory,
            .first_image = source->first_image,
            .lineage = lineage,
            .workspace = source->workspace.project,
        };
        if (sandbox_create(call->runtime, &spec, &forks->items[forks->count], err) < 0)
            return -1;
    }
    return 0;
}

static int await_forks(const struct call *call, const struct sandbox_list *forks, struct err *err)
{
    for (size_t i = 0; i < forks->count; i++)
        if (sandbox_await_creation(forks->items[i], call->deadline_ms, err) < 0)
            return -1;
    for (size_t i = 0; i < forks->count; i++)
        services_await(forks->items[i], call->deadline_ms);
    return 0;
}

static void delete_forks(struct sandbox_list *forks)
{
    for (; forks->count > 0; forks->count--) {
        OWNED_SANDBOX *fork = TAKE(forks->items[forks->count - 1]);
        struct err err;
        if (sandbox_delete(fork, &err) < 0)
            log_line("delete %s: %s", fork->id.text, err.message);
    }
}

/* What this same call has made, under an earlier daemon. */
static void find_forks(const struct call *call, size_t count, struct sandbox_list *forks)
{
    list_for_each(struct sandbox, sandbox, &call->runtime->sandboxes, link)
        if (forks->count < count && request_id_equal(&sandbox->created_by, &call->id) &&
            sandbox != call->sandbox && strcmp(sandbox->owner, call->caller->owner) == 0)
            forks->items[forks->count++] = sandbox_hold(sandbox);
}

static int report(struct call *call, const struct sandbox_list *forks, struct err *err)
{
    OWNED_JSON *ids = json_array();
    buf_printf(&call->text, "Forked %s into", call->sandbox->name);
    for (size_t i = 0; i < forks->count; i++) {
        const struct sandbox *fork = forks->items[i];
        buf_printf(&call->text, "%s %s%s", i > 0 ? "," : "", fork->id.text,
                   fork->state == SANDBOX_CREATING ? " (still being created)" : "");
        if (json_array_append_new(ids, json_string(fork->id.text)) < 0)
            return err_no_memory(err);
    }
    buf_append_string(&call->text, json_get_bool(call->arguments, "memory")
                                       ? ". Each has its files, and goes on with its processes, "
                                         "whose ids there sandbox_info lists."
                                       : ". Each has its files, and none of its processes.");
    return call_set(call, err, "{s:O}", "sandboxes", ids);
}

int tool_sandbox_fork(struct call *call, struct err *err)
{
    if (call_claim_sandbox(call, err) < 0)
        return -1;

    size_t count = (size_t)json_get_integer(call->arguments, "count");
    OWNED_SANDBOX_LIST forks = {.items = calloc(count, sizeof(void *))};
    if (!forks.items)
        return err_no_memory(err);

    /* A part of the set is not made up: the source's files may have changed since. */
    find_forks(call, count, &forks);
    if (forks.count < count)
        delete_forks(&forks);
    if ((forks.count == 0 && begin_forks(call, count, &forks, err) < 0) ||
        await_forks(call, &forks, err) < 0) {
        delete_forks(&forks);
        return -1;
    }
    return report(call, &forks, err);
}
