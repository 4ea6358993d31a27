/*
 * A history's record in the store: JSON, under the sandbox's id. See STORE_FORMAT_VERSION.
 *
 * It is written when the checkpoints change, and at a stop. A step that changes nothing costs no
 * commit: a new daemon learns of those from the trace.
 */
#include "runtime/base/log.h"
#include "runtime/history/state.h"
#include "runtime/sandbox/frozen.h"
#include "runtime/trace/trace.h"

static struct span key_of(const struct sandbox *sandbox)
{
    return span_of_string(sandbox->id.text);
}

/* [how many steps, their serial], up to the last step. */
static json_t *encode_steps(const struct history *history)
{
    OWNED_JSON *runs = json_array();
    for (uint64_t step = steps_first(history); step <= history->last_step;) {
        uint32_t serial = history->trees[step % STEPS_KEPT];
        json_int_t count = 0;
        for (; step <= history->last_step && history->trees[step % STEPS_KEPT] == serial; step++)
            count++;
        if (json_array_append_new(runs, json_pack("[I, I]", count, (json_int_t)serial)) < 0)
            return NULL;
    }
    return TAKE(runs);
}

static json_t *encode(struct history *history)
{
    OWNED_JSON *serials = json_array();
    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link)
        if (json_array_append_new(serials, json_integer(checkpoint->serial)) < 0)
            return NULL;
    // clang-format off
    return json_pack("{s:I, s:o, s:O, s:I, s:I, s:I, s:I, s:I, s:I}",
        "first_step", (json_int_t)steps_first(history),
        "steps", encode_steps(history),
        "checkpoints", serials,
        "origin", (json_int_t)history->origin,
        "current", (json_int_t)history->current,
        "previous", (json_int_t)history->previous,
        "base_bytes", (json_int_t)history->space.base_bytes,
        "shared_bytes", (json_int_t)history->space.shared_bytes,
        "history_bytes", (json_int_t)history->space.history_bytes);
    // clang-format on
}

static int decode(const json_t *record, struct history *history, struct err *err)
{
    size_t index;
    const json_t *item;
    history->last_step = (uint64_t)MAX(json_get_integer(record, "first_step"), 1) - 1;
    json_array_foreach(json_object_get(record, "steps"), index, item) {
        json_int_t count = MIN(json_integer_value(json_array_get(item, 0)), STEPS_KEPT);
        while (count-- > 0)
            steps_add(history, (uint32_t)json_integer_value(json_array_get(item, 1)));
    }
    json_array_foreach(json_object_get(record, "checkpoints"), index, item) {
        if (!checkpoint_add(history, (uint32_t)json_integer_value(item), err))
            return -1;
    }
    history->saved_step = history->last_step;
    history->origin = (uint32_t)json_get_integer(record, "origin");
    history->current = (uint32_t)json_get_integer(record, "current");
    history->previous = (uint32_t)json_get_integer(record, "previous");
    history->space.base_bytes = json_get_integer(record, "base_bytes");
    history->space.shared_bytes = (uint64_t)json_get_integer(record, "shared_bytes");
    history->space.history_bytes = (uint64_t)json_get_integer(record, "history_bytes");
    return 0;
}

int history_save(struct sandbox *sandbox, struct err *err)
{
    struct history *history = sandbox->history;
    uint64_t step = history->last_step;
    OWNED_JSON *record = encode(history);
    OWNED_BUF text = {0};
    json_append(&text, record);
    if (text.failed)
        return err_no_memory(err);
    if (!sandbox->deleted && store_put(sandbox->runtime->store, STORE_HISTORIES, key_of(sandbox),
                                       buf_span(&text), err) < 0)
        return -1;
    history->saved_step = step;
    return 0;
}

static int follow_up(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    if (!history)
        return -1;
    int result = checkpoints_tidy(sandbox, err);
    if (result == 0 && history->space.reviewed_serial != history->current)
        result = space_review(sandbox, err);
    history_unlock(&history);
    return history_save(sandbox, err) < 0 ? -1 : result;
}

static void follow_up_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    if (follow_up(sandbox, &err) < 0 && !sandbox->deleted)
        log_line("keep the history of %s: %s", sandbox->id.text, err.message);
    runtime_chore_end(sandbox->runtime);
}

void history_follow_up(struct sandbox *sandbox)
{
    struct err ignored;
    if (sandbox_start_fiber(sandbox, follow_up_main, &ignored) == 0)
        runtime_chore_begin(sandbox->runtime);
}

/* As with a sandbox's own record, one that can't be read stops the daemon. */
int history_load_all(struct runtime *runtime, struct err *err)
{
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link) {
        OWNED_BUF text = {0};
        OWNED_JSON *record = NULL;
        sandbox->history->is_quiet = false;
        int result = store_get(runtime->store, STORE_HISTORIES, key_of(sandbox), &text, err);
        if (result < 0 && err->code == ERR_NOT_FOUND)
            continue;
        if (result < 0 || json_parse(buf_span(&text), &record, err) < 0 ||
            decode(record, sandbox->history, err) < 0)
            return err_wrap(err, "read the history of sandbox %s", sandbox->id.text);
    }
    return 0;
}

static bool is_listed(const struct buf *serials, uint32_t serial)
{
    for (size_t at = 0; at + sizeof(serial) <= serials->length; at += sizeof(serial))
        if (memcmp(serials->data + at, &serial, sizeof(serial)) == 0)
            return true;
    return false;
}

/* Makes the record agree with the storage. Trees that it didn't know of get no step, and so go. */
static int reconcile(struct sandbox *sandbox, bool *out_found_more, struct err *err)
{
    struct history *history = sandbox->history;
    OWNED_BUF serials = {0};
    if (frozen_list(sandbox->runtime, &sandbox->id, &serials, err) < 0)
        return -1;

    list_for_each(struct checkpoint, checkpoint, &history->checkpoints, link) {
        if (is_listed(&serials, checkpoint->serial))
            continue;
        steps_replace(history, checkpoint->serial, TREE_GONE);
        history->origin = history->origin == checkpoint->serial ? TREE_GONE : history->origin;
        history->current = history->current == checkpoint->serial ? FROZEN_EMPTY : history->current;
        list_remove(&checkpoint->link);
        free(checkpoint);
        *out_found_more = true;
    }
    for (size_t at = 0; at + sizeof(uint32_t) <= serials.length; at += sizeof(uint32_t)) {
        uint32_t serial;
        memcpy(&serial, serials.data + at, sizeof(serial));
        if (checkpoint_find(history, serial))
            continue;
        *out_found_more = true;
        if (!checkpoint_add(history, serial, err))
            return -1;
    }
    return 0;
}

/*
 * A step begins only once the one before has its checkpoint. So unless the storage has trees that
 * the record lacks, the steps since the record changed nothing, but for the last.
 */
int history_recover(struct sandbox *sandbox, struct err *err)
{
    HISTORY_LOCKED *history = history_lock(sandbox, FIBER_FOREVER, err);
    bool differs = false;
    uint64_t last_step = 0;
    if (!history || reconcile(sandbox, &differs, err) < 0 ||
        (sandbox_is_running(sandbox) && trace_last_step(sandbox, &last_step, err) < 0))
        return -1;

    bool is_known = sandbox->settings.undo && !differs && !sandbox->unclean;
    if (last_step > history->last_step + STEPS_KEPT)
        history->last_step = last_step - STEPS_KEPT;
    while (history->last_step + 1 < last_step)
        steps_add(history, is_known ? history->current : TREE_GONE);
    if (history->last_step < last_step)
        steps_add(history, sandbox->settings.undo ? TREE_PENDING : TREE_GONE);

    bool is_pending = false;
    for (uint64_t step = steps_first(history); step <= history->last_step; step++)
        is_pending |= history->trees[step % STEPS_KEPT] == TREE_PENDING;
    if (is_pending)
        steps_replace(history, TREE_PENDING,
                      steps_catch_up(sandbox, false, err) == 0 ? history->current : TREE_GONE);
    if (differs || is_pending)
        history_follow_up(sandbox);
    return 0;
}

static void discard_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct history *history = sandbox->history;
    struct runtime *runtime = sandbox->runtime;
    fiber_lock(&history->lock, FIBER_FOREVER);
    fiber_unlock(&history->lock);
    while (history->pins > 0)
        fiber_wait(&history->unpinned, FIBER_FOREVER);

    /* Before the tombstone goes, so that a crash leaves no record behind. */
    struct err err;
    OWNED_BUF unused = {0};
    if ((history->last_serial > 0 ||
         store_get(runtime->store, STORE_HISTORIES, key_of(sandbox), &unused, &err) == 0) &&
        store_delete(runtime->store, STORE_HISTORIES, key_of(sandbox), &err) < 0)
        log_line("forget the history of %s: %s", sandbox->id.text, err.message);
    runtime_discard(runtime, &sandbox->id, sandbox->created_us);
    runtime_chore_end(runtime);
}

void history_discard(struct sandbox *sandbox)
{
    struct err ignored;
    runtime_chore_begin(sandbox->runtime);
    if (sandbox_start_fiber(sandbox, discard_main, &ignored) < 0)
        discard_main(sandbox_hold(sandbox));
}
