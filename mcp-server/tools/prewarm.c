/* sandbox_prewarm, and the same for a client that connects. */
#include "mcp-server/tools/prewarm.h"

#include "mcp-server/access/caller.h"
#include "mcp-server/tools/source.h"
#include "mcp-server/tools/workspace.h"
#include "runtime/base/log.h"
#include "runtime/cluster/catalog.h"
#include "runtime/pool/pool.h"
#include "runtime/sandbox/standing.h"

#define PULLS_MAX 16
/* A page may call with each key that is typed, so a failed pull is not tried again for a while. */
#define FAILURE_KEPT_MS 60000

/* A pull that nobody waits for yet. */
struct pull {
    struct list link;
    struct runtime *runtime;
    char owner[SANDBOX_OWNER_MAX + 1];
    json_t *standing;
    json_t *machine;
    struct limits limits;
    uint32_t count;
    const struct err *failure; /* or NULL */
};

struct outcome {
    uint32_t count;
    json_t *stock;           /* NULL if the pool keeps none of that kind */
    const struct pull *pull; /* if the image is not here yet. It lasts until the next wait. */
    bool is_downloading;     /* a template, from another runner */
};

static struct list pulls = {&pulls, &pulls};

static int run_pull(struct pull *pull, struct err *err)
{
    CLEANUP(policy_free) struct policy policy = {0};
    struct image_asker asker = {pull->owner, &policy, .standing = pull->standing};
    json_t *pin = NULL;
    if (standing_resolve(&pull->runtime->config, pull->standing, &policy, NULL, err) < 0 ||
        images_pull(pull->runtime, &asker, machine_image_name(pull->machine), &pin, err) < 0 ||
        machine_take_pull(&pull->machine, pin, err) < 0)
        return -1;
    json_decref(pool_expect(pull->runtime, NULL, pull->machine, &pull->limits, pull->count));
    return 0;
}

static void pull_main(void *context)
{
    OWNED struct pull *pull = context;
    struct err err;
    if (run_pull(pull, &err) < 0) {
        log_line("pull an image ahead: %s", err.message);
        pull->failure = &err;
        fiber_sleep(FAILURE_KEPT_MS);
    }
    list_remove(&pull->link);
    json_decref(pull->standing);
    json_decref(pull->machine);
}

static int begin_pull(const struct call *call, json_t *machine, const struct limits *limits,
                      struct outcome *outcome, struct err *err)
{
    size_t under_way = 0;
    list_for_each(struct pull, other, &pulls, link) {
        if (strcmp(other->owner, call->caller->owner) != 0)
            continue;
        if (json_equal(other->machine, machine)) {
            outcome->pull = other;
            return 0;
        }
        under_way++;
    }
    if (under_way >= PULLS_MAX)
        return err_set(err, ERR_LIMIT, "%d of your images are being pulled ahead. Let some end.",
                       PULLS_MAX);

    OWNED struct pull *pull = malloc(sizeof(*pull));
    if (!pull)
        return err_no_memory(err);
    if (fiber_start(pull_main, pull, NULL, err) < 0)
        return -1;
    *pull = (struct pull){.runtime = call->runtime,
                          .standing = json_incref(call->caller->standing),
                          .machine = json_incref(machine),
                          .limits = *limits,
                          .count = outcome->count};
    snprintf(pull->owner, sizeof(pull->owner), "%s", call->caller->owner);
    outcome->pull = pull;
    list_append(&pulls, &TAKE(pull)->link);
    return 0;
}

static int expect(struct call *call, const json_t *arguments, struct call_source *source,
                  struct outcome *outcome, struct err *err)
{
    const struct caller *caller = call->caller;
    outcome->count = (uint32_t)MIN((uint64_t)MAX(json_get_integer(arguments, "count"), 1),
                                   caller->policy.quota_running);
    if (runtime_check_usable(call->runtime, err) < 0 ||
        call_find_source(call, arguments, source, err) < 0 ||
        machine_check(call->runtime, source->machine, &caller->policy, caller->standing, err) < 0)
        return -1;
    if (source->entry && source->entry->is_absent) {
        struct err goes_on;
        catalog_await(source->entry, &(struct catalog_wait){0}, &goes_on);
        outcome->is_downloading = true;
        return 0;
    }
    if (source->entry && source->entry->kind != ENTRY_TEMPLATE)
        return 0;

    struct limits limits =
        call_default_limits(call, source, call_gives_workspace(call, NULL, source));
    if (json_has(source->machine, "pull"))
        return begin_pull(call, source->machine, &limits, outcome, err);
    outcome->stock =
        pool_expect(call->runtime, source->entry, source->machine, &limits, outcome->count);
    return 0;
}

void prewarm_for(struct runtime *runtime, struct caller *caller)
{
    const json_t *defaults = caller->policy.defaults;
    if (caller->is_limited || !(json_has(defaults, "template") || json_has(defaults, "image") ||
                                json_get_bool(defaults, "docker")))
        return;
    OWNED_SOURCE source = {.patience = SOURCE_NO_WAIT};
    CLEANUP(call_free) struct call call = {.runtime = runtime, .caller = caller};
    struct outcome outcome = {0};
    struct err ignored;
    expect(&call, NULL, &source, &outcome, &ignored);
    json_decref(outcome.stock);
}

int tool_sandbox_prewarm(struct call *call, struct err *err)
{
    OWNED_SOURCE source = {.patience = SOURCE_LOOK};
    struct outcome outcome = {0};
    if (expect(call, call->arguments, &source, &outcome, err) < 0)
        return -1;

    OWNED_JSON *stock = outcome.stock;
    json_int_t ready = json_get_integer(stock, "ready");
    json_int_t expected = MIN(outcome.count, json_get_integer(stock, "max"));
    bool is_pulling = outcome.is_downloading || (outcome.pull && !outcome.pull->failure);
    json_t *warnings = json_array();
    if (json_has(stock, "failure"))
        json_array_append_new(warnings, json_sprintf("The last one that was made ahead failed: %s",
                                                     json_get_string(stock, "failure")));
    if (outcome.pull && !is_pulling)
        json_array_append_new(warnings,
                              json_from_bytes(span_of_string(outcome.pull->failure->message)));
    if (outcome.pull)
        buf_printf(&call->text, "%s %s pulled.", machine_image_name(source.machine),
                   is_pulling ? "is being" : "could not be");
    else if (outcome.is_downloading)
        buf_printf(&call->text, "%s is being downloaded.", entry_label(source.entry).text);
    else if (!stock)
        buf_append_string(&call->text,
                          "The pool keeps none of this kind, so sandbox_create will start one.");
    else
        buf_printf(&call->text,
                   "%lld ready now. For the next minutes, the pool aims to have %lld or more.",
                   ready, expected);
    call_print_warnings(call, warnings);
    return call_set(call, err, "{s:I, s:I, s:b, s:o}", "ready", ready, "expected", expected,
                    "pulling", is_pulling, "warnings", warnings);
}
