/* The sandboxes' files, as the launcher removes, flushes and measures them. */
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/sandbox/sandbox.h"

/* Beyond this many in the background, whoever discards one more waits for it. */
#define CHORES_MAX 64

struct discard {
    struct runtime *runtime;
    struct sandbox_id id;
    int64_t tombstone;
};

void runtime_note_removal(struct runtime *runtime)
{
    runtime->removed_ms = clock_monotonic_ms();
}

static int remove_files(struct runtime *runtime, const struct sandbox_id *id, bool keeps_written,
                        struct err *err)
{
    struct launcher_request request = {
        .op = LAUNCHER_REMOVE, .sandbox = *id, .flag = keeps_written};
    int result = launcher_call(runtime->launcher, &request, NULL, NULL, err);
    runtime_note_removal(runtime);
    return result;
}

int runtime_remove_files(struct runtime *runtime, const struct sandbox_id *id, struct err *err)
{
    return remove_files(runtime, id, false, err);
}

/* What a failure leaves behind is swept at the next start. */
static int try_discard(const struct discard *discard, struct err *err)
{
    struct runtime *runtime = discard->runtime;
    /* By the time of a retry, another runner may have handed that sandbox back. */
    if (discard->tombstone == 0 && registry_find_id(runtime, &discard->id))
        return 0;
    if (remove_files(runtime, &discard->id, discard->tombstone == 0, err) < 0) {
        log_line("remove %s: %s", discard->id.text, err->message);
        return -1;
    }
    if (discard->tombstone != 0)
        buf_append(&runtime->tombstones, &discard->tombstone, sizeof(discard->tombstone));
    return 0;
}

static void discard_main(void *context)
{
    OWNED struct discard *discard = context;
    struct err err;
    int64_t wait_ms = 0;
    while (try_discard(discard, &err) < 0 &&
           runtime_chore_await_retry(discard->runtime, &wait_ms, &err))
        continue;
    runtime_chore_end(discard->runtime);
}

void runtime_discard(struct runtime *runtime, const struct sandbox_id *id, int64_t tombstone)
{
    struct err ignored;
    struct discard discard = {runtime, *id, tombstone};
    struct discard *copy = runtime->chores < CHORES_MAX ? malloc(sizeof(*copy)) : NULL;
    runtime_chore_begin(runtime);
    if (copy) {
        *copy = discard;
        if (fiber_start(discard_main, copy, NULL, &ignored) == 0)
            return;
    }
    free(copy);
    try_discard(&discard, &ignored);
    runtime_chore_end(runtime);
}

/* The kernel reports them only once, and doesn't say whose they were. */
static void note_lost_writes(struct runtime *runtime)
{
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        sandbox->unclean |= sandbox_is_running(sandbox);
}

/* Those in the first `length` bytes. One that the store refuses waits for the next flush. */
static void forget_tombstones(struct runtime *runtime, size_t length)
{
    struct err ignored;
    int64_t tombstone;
    size_t at = 0;
    for (; at < length; at += sizeof(tombstone)) {
        memcpy(&tombstone, runtime->tombstones.data + at, sizeof(tombstone));
        if (record_forget(runtime, tombstone, &ignored) < 0)
            break;
    }
    buf_consume(&runtime->tombstones, at);
    buf_take_failure(&runtime->tombstones);
}

static int flush(struct runtime *runtime, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_FLUSH};
    size_t removed_before = runtime->tombstones.length;
    runtime->flushes_begun++;
    if (launcher_call(runtime->launcher, &request, NULL, NULL, err) < 0) {
        note_lost_writes(runtime);
        return -1;
    }
    runtime->flushes_done = runtime->flushes_begun;
    forget_tombstones(runtime, removed_before);
    return 0;
}

/* One flush serves all who had asked before it began. */
int runtime_flush(struct runtime *runtime, struct err *err)
{
    uint64_t needed = runtime->flushes_begun + 1;
    fiber_lock(&runtime->flush_lock, FIBER_FOREVER);
    int result = runtime->flushes_done < needed ? flush(runtime, err) : 0;
    fiber_unlock(&runtime->flush_lock);
    return result;
}

static int ask_bytes(struct runtime *runtime, enum launcher_op op, const struct sandbox_id *id,
                     uint64_t *out_bytes, struct err *err)
{
    struct launcher_request request = {.op = op, .sandbox = *id};
    struct launcher_reply reply;
    if (launcher_call(runtime->launcher, &request, &reply, NULL, err) < 0)
        return -1;
    *out_bytes = reply.bytes;
    return 0;
}

int runtime_disk_used(struct runtime *runtime, const struct sandbox_id *id, uint64_t *out_bytes,
                      struct err *err)
{
    return ask_bytes(runtime, LAUNCHER_DISK, id, out_bytes, err);
}

int runtime_disk_measure(struct runtime *runtime, const struct sandbox_id *id, uint64_t *out_bytes,
                         struct err *err)
{
    return ask_bytes(runtime, LAUNCHER_MEASURE, id, out_bytes, err);
}

int runtime_set_disk_limit(struct runtime *runtime, const struct sandbox_id *id,
                           const struct limits *limits, struct err *err)
{
    struct launcher_request request = {.op = LAUNCHER_SET_DISK,
                                       .sandbox = *id,
                                       .limits.disk_bytes =
                                           runtime_disk_limit_bytes(runtime, limits)};
    return launcher_call(runtime->launcher, &request, NULL, NULL, err);
}
