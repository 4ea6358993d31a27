/*
 * A history's record in the store: JSON, under the sandbox's id. See STORE_FORMAT_VERSION.
 *
 * A step that makes a checkpoint is recorded before the next begins. One that changes nothing is
 * recorded a moment later, and until then a new daemon learns of it from the trace.
 */
#include "runtime/base/log.h"
#include "runtime/history/state.h"

#define SAVE_DELAY_MS 200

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
    return json_pack("{s:I, s:o, s:O, s:I, s:I, s:I, s:o, s:I, s:o, s:I, s:s, s:I, s:I}",
        "first_step", (json_int_t)steps_first(history),
        "steps", encode_steps(history),
        "checkpoints", serials,
        "origin", (json_int_t)history->origin,
        "current", (json_int_t)history->current,
        "previous", (json_int_t)history->previous,
        "rolled_back_by", json_from_request_id(&history->rolled_back_by),
        "undo_step", (json_int_t)history->undo_step,
        "restart_owed_by", json_from_request_id(&history->restart_owed_by),
        "base_bytes", (json_int_t)history->space.base_bytes,
        "lender", history->space.lender.text,
        "lent_bytes", (json_int_t)history->space.lent_bytes,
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
    json_get_request_id(record, "rolled_back_by", &history->rolled_back_by);
    json_get_request_id(record, "restart_owed_by", &history->restart_owed_by);
    history->undo_step = (uint64_t)json_get_integer(record, "undo_step");
    history->origin = (uint32_t)json_get_integer(record, "origin");
    history->current = (uint32_t)json_get_integer(record, "current");
    history->previous = (uint32_t)json_get_integer(record, "previous");
    history->space.base_bytes = json_get_integer(record, "base_bytes");
    sandbox_id_parse(json_get_string(record, "lender") ?: "", &history->space.lender);
    history->space.lent_bytes = (uint64_t)json_get_integer(record, "lent_bytes");
    history->space.history_bytes = (uint64_t)json_get_integer(record, "history_bytes");
    return 0;
}

static int save(struct sandbox *sandbox, bool may_lag, struct err *err)
{
    struct history *history = sandbox->history;
    OWNED_JSON *record = encode(history);
    OWNED_BUF text = {0};
    json_append(&text, record);
    if (text.failed)
        return err_no_memory(err);
    if (sandbox->deleted || (may_lag && span_equal(buf_span(&text), buf_span(&history->saved))))
        return 0;

    uint64_t number = ++history->saves;
    buf_free(&history->saved);
    if ((may_lag ? store_put_soon : store_put)(sandbox->runtime->store, STORE_HISTORIES,
                                               key_of(sandbox), buf_span(&text), err) < 0)
        return -1;
    if (number == history->saves)
        buf_append_span(&history->saved, buf_span(&text));
    return 0;
}

int history_save(struct sandbox *sandbox, struct err *err)
{
    return save(sandbox, false, err);
}

int history_save_steps(struct sandbox *sandbox, struct err *err)
{
    return save(sandbox, true, err);
}

json_t *history_encode(const struct sandbox *sandbox)
{
    return encode(sandbox->history);
}

int history_adopt(struct sandbox *sandbox, const json_t *encoded, struct err *err)
{
    return decode(encoded, sandbox->history, err) ?: history_save(sandbox, err);
}

int history_forget(const struct sandbox *sandbox, struct err *err)
{
    return store_delete(sandbox->runtime->store, STORE_HISTORIES, key_of(sandbox), err);
}

static void save_main(void *context)
{
    OWNED_SANDBOX *sandbox = context;
    struct err err;
    fiber_sleep(SAVE_DELAY_MS);
    sandbox->history->is_save_due = false;
    if (!sandbox->runtime->closing && history_save_steps(sandbox, &err) < 0)
        log_line("record the history of %s: %s", sandbox->id.text, err.message);
}

void history_save_soon(struct sandbox *sandbox)
{
    struct err ignored;
    if (!sandbox->history->is_save_due && !sandbox->ephemeral)
        sandbox->history->is_save_due = sandbox_start_fiber(sandbox, save_main, &ignored) == 0;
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
    return history_save_steps(sandbox, err) < 0 ? -1 : result;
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
    if ((history->saves > 0 ||
         store_get(runtime->store, STORE_HISTORIES, key_of(sandbox), &unused, &err) == 0) &&
        history_forget(sandbox, &err) < 0)
        log_line("forget the history of %s: %s", sandbox->id.text, err.message);
    runtime_discard(runtime, &sandbox->id, sandbox->record_key);
    runtime_chore_end(runtime);
}

void history_discard(struct sandbox *sandbox)
{
    struct err ignored;
    runtime_chore_begin(sandbox->runtime);
    if (sandbox_start_fiber(sandbox, discard_main, &ignored) < 0)
        discard_main(sandbox_hold(sandbox));
}
