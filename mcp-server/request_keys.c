#include "mcp-server/request_keys.h"

#include <openssl/sha.h>

#include "mcp-server/access/caller.h"
#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/base/text.h"

#define KEPT_MS (24LL * 60 * 60 * 1000)
#define KEPT_BYTES_MAX (256 * MIB)
#define PACKED_BYTES_MAX (256 * KIB)

/*
 * In the store, under `key`: u64 when it was stored, in ms since the epoch; the call's request id,
 * which also stands for its tool and arguments; and the result, as JSON.
 */
struct entry {
    struct list link;
    struct request_keys *keys;
    struct request_id key;
    int64_t stored_ms;
    size_t size;
    struct sandbox_id sandbox; /* the call's; "" if it had none, or is an earlier daemon's */

    /* Until it is in the store. */
    struct fiber *runner; /* or NULL, once the call has ended */
    struct buf value;
    struct fiber_queue settled;
};

struct request_keys {
    struct runtime *runtime;
    struct list unsettled; /* their calls run, or their results are being written */
    struct list stored;    /* oldest first */
    size_t stored_bytes;
};

/* The first half of the SHA-256 of all that `input` holds. */
static int digest(const struct buf *input, struct request_id *out_id, struct err *err)
{
    uint8_t hash[SHA256_DIGEST_LENGTH];
    if (input->failed || !SHA256(input->data, input->length, hash))
        return err_no_memory(err);
    memcpy(out_id->bytes, hash, sizeof(out_id->bytes));
    return 0;
}

static void put_key(struct buf *input, const struct caller *caller, struct span key)
{
    wire_put_string(input, caller->owner);
    wire_put_bytes(input, key);
    /* It must not be given what its owner was told, nor use up the owner's keys. */
    if (caller->is_limited)
        wire_put_string(input, caller->default_sandbox);
}

static int derive_ids(struct span key, const struct tool *tool, struct call *call,
                      struct request_id *out_key, struct err *err)
{
    OWNED_BUF input = {0};
    put_key(&input, call->caller, key);
    if (digest(&input, out_key, err) < 0)
        return -1;

    OWNED char *arguments = json_dumps(call->arguments, JSON_COMPACT | JSON_SORT_KEYS);
    wire_put_string(&input, tool_name(tool));
    wire_put_string(&input, arguments);
    return arguments ? digest(&input, &call->id, err) : err_no_memory(err);
}

static struct entry *entry_new(struct request_keys *keys, const struct request_id *key)
{
    struct entry *entry = calloc(1, sizeof(*entry));
    if (entry) {
        *entry = (struct entry){.keys = keys, .key = *key};
        list_init(&entry->link);
        fiber_queue_init(&entry->settled);
    }
    return entry;
}

static void add_stored(struct entry *entry)
{
    list_append(&entry->keys->stored, &entry->link);
    entry->keys->stored_bytes += entry->size;
}

static int load_entry(struct span key, struct span value, void *keys, struct err *err)
{
    struct request_id id;
    struct wire key_wire = wire_of(key);
    struct wire value_wire = wire_of(value);
    wire_get_raw(&key_wire, &id, sizeof(id));
    struct entry *entry = entry_new(keys, &id);
    if (!entry)
        return err_no_memory(err);
    entry->stored_ms = (int64_t)wire_get_u64(&value_wire);
    entry->size = value.length;
    add_stored(entry);
    return 0;
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = (*(struct entry *const *)a)->stored_ms;
    int64_t second = (*(struct entry *const *)b)->stored_ms;
    return (first > second) - (first < second);
}

static int sort_by_age(struct list *stored, struct err *err)
{
    size_t count = 0;
    list_for_each(struct entry, entry, stored, link)
        count++;
    OWNED struct entry **entries = calloc(count + 1, sizeof(void *));
    if (!entries)
        return err_no_memory(err);

    count = 0;
    list_for_each(struct entry, entry, stored, link)
        entries[count++] = entry;
    qsort(entries, count, sizeof(void *), compare_ages);
    list_init(stored);
    for (size_t i = 0; i < count; i++)
        list_append(stored, &entries[i]->link);
    return 0;
}

int request_keys_new(struct runtime *runtime, struct request_keys **out_keys, struct err *err)
{
    /* OpenSSL sets itself up at its first use, which the daemon's filter wouldn't allow later. */
    OWNED_BUF anything = {0};
    struct request_id unused;
    buf_append_byte(&anything, 0);
    if (digest(&anything, &unused, err) < 0)
        return -1;

    struct request_keys *keys = calloc(1, sizeof(*keys));
    if (!keys)
        return err_no_memory(err);
    keys->runtime = runtime;
    list_init(&keys->unsettled);
    list_init(&keys->stored);
    *out_keys = keys;
    if (store_each(runtime->store, STORE_REQUESTS, load_entry, keys, err) < 0)
        return -1;
    return sort_by_age(&keys->stored, err);
}

static struct span key_of(const struct request_id *key)
{
    return span_of(key, sizeof(*key));
}

static void expire(struct request_keys *keys)
{
    for (struct entry *first; (first = list_first(&keys->stored, struct entry, link));) {
        if (keys->stored_bytes <= KEPT_BYTES_MAX && clock_wall_ms() - first->stored_ms < KEPT_MS)
            return;
        OWNED struct entry *entry = first;
        struct err ignored;
        list_remove(&entry->link);
        keys->stored_bytes -= entry->size;
        store_delete(keys->runtime->store, STORE_REQUESTS, key_of(&entry->key), &ignored);
    }
}

static void settle(struct entry *entry, bool stored)
{
    list_remove(&entry->link);
    fiber_wake_all(&entry->settled);
    buf_free(&entry->value);
    if (stored)
        add_stored(entry);
    else
        free(entry);
}

/* On a fiber of its own, so that the reply needn't wait for the disk. */
static void store_main(void *context)
{
    struct entry *entry = context;
    struct request_keys *keys = entry->keys;
    struct err err;
    int result = store_put(keys->runtime->store, STORE_REQUESTS, key_of(&entry->key),
                           buf_span(&entry->value), &err);
    if (result < 0)
        log_line("keep a call's result: %s", err.message);
    settle(entry, result == 0);
    expire(keys);
    runtime_chore_end(keys->runtime);
}

static void store_soon(struct entry *entry)
{
    struct err ignored;
    entry->size = entry->value.length;
    if (entry->value.failed || fiber_start(store_main, entry, NULL, &ignored) < 0)
        settle(entry, false);
    else
        runtime_chore_begin(entry->keys->runtime);
}

static void keep(struct entry *entry, const struct request_id *call_id, const json_t *result)
{
    entry->stored_ms = clock_wall_ms();
    wire_put_u64(&entry->value, (uint64_t)entry->stored_ms);
    buf_append(&entry->value, call_id, sizeof(*call_id));
    json_append(&entry->value, result);
    store_soon(entry);
}

static int recall(struct span value, const struct call *call, json_t **out_result, struct err *err)
{
    struct wire wire = wire_of(value);
    struct request_id first;
    wire_get_u64(&wire);
    wire_get_raw(&wire, &first, sizeof(first));
    if (!request_id_equal(&first, &call->id))
        return err_set(
            err, ERR_CONFLICT,
            "This request key was used for another call. Give each call a key of its own.");
    return json_parse(wire.rest, out_result, err);
}

static struct entry *find_unsettled(struct request_keys *keys, const struct request_id *key)
{
    list_for_each(struct entry, entry, &keys->unsettled, link)
        if (request_id_equal(&entry->key, key))
            return entry;
    return NULL;
}

bool request_keys_know(struct request_keys *keys, const struct caller *caller, struct span key)
{
    OWNED_BUF input = {0};
    OWNED_BUF value = {0};
    struct request_id id;
    struct err ignored;
    put_key(&input, caller, key);
    return digest(&input, &id, &ignored) == 0 &&
           (find_unsettled(keys, &id) ||
            store_get(keys->runtime->store, STORE_REQUESTS, key_of(&id), &value, &ignored) == 0);
}

/* The first call's own connection may be lost, and then only its repeat can cancel it. */
static int cancel_first(struct request_keys *keys, const struct request_id *key, struct err *err)
{
    const struct entry *first = find_unsettled(keys, key);
    if (first && first->runner)
        fiber_cancel(first->runner);
    return err_set(err, ERR_UNAVAILABLE, "The call was cancelled.");
}

/* `unavailable` would have a client repeat the call, in vain. */
static json_t *lasting_failure(const struct err *err)
{
    struct err lasting = *err;
    if (lasting.code == ERR_UNAVAILABLE)
        lasting.code = ERR_CONFLICT;
    lasting.retry_after_seconds = 0;
    return tool_error_result(&lasting);
}

/* Newest first. Returns false if memory ran out. */
static bool pack_from(struct list *entries, const struct sandbox_id *sandbox, json_t *packed,
                      size_t *room_bytes)
{
    for (struct list *link = entries->previous; link != entries; link = link->previous) {
        const struct entry *entry = CONTAINER_OF(link, struct entry, link);
        if (strcmp(entry->sandbox.text, sandbox->text) != 0 || entry->size > *room_bytes)
            continue;
        OWNED_BUF value = {0};
        OWNED_BUF text = {0};
        struct err ignored;
        buf_append_span(&value, buf_span(&entry->value));
        if (value.length == 0 && store_get(entry->keys->runtime->store, STORE_REQUESTS,
                                           key_of(&entry->key), &value, &ignored) < 0)
            continue;
        *room_bytes -= entry->size;
        text_encode_base64(&text, buf_span(&value));
        if (text.failed ||
            json_array_append_new(packed,
                                  json_pack("{s:o, s:s}", "key", json_from_request_id(&entry->key),
                                            "value", buf_string(&text))) < 0)
            return false;
    }
    return true;
}

json_t *request_keys_pack(struct request_keys *keys, const struct sandbox_id *sandbox)
{
    OWNED_JSON *packed = json_array();
    size_t room_bytes = PACKED_BYTES_MAX;
    return pack_from(&keys->unsettled, sandbox, packed, &room_bytes) &&
                   pack_from(&keys->stored, sandbox, packed, &room_bytes)
               ? TAKE(packed)
               : NULL;
}

int request_keys_unpack(struct request_keys *keys, const struct sandbox_id *sandbox,
                        const json_t *packed, struct err *err)
{
    /* They are stored side by side, and so share a commit. */
    for (size_t i = json_array_size(packed); i-- > 0;) {
        const json_t *item = json_array_get(packed, i);
        struct request_id id;
        OWNED_BUF known = {0};
        if (json_get_request_id(item, "key", &id) < 0 || find_unsettled(keys, &id) ||
            store_get(keys->runtime->store, STORE_REQUESTS, key_of(&id), &known, err) == 0)
            continue;
        struct entry *entry = entry_new(keys, &id);
        if (!entry)
            return err_no_memory(err);
        list_append(&keys->unsettled, &entry->link);
        entry->sandbox = *sandbox;
        entry->stored_ms = clock_wall_ms();
        entry->value.failed |= text_decode_base64(&entry->value, json_get_span(item, "value")) < 0;
        store_soon(entry);
    }
    return 0;
}

int request_keys_run(struct request_keys *keys, struct span key, const struct tool *tool,
                     struct call *call, json_t **out_result, struct err *err)
{
    struct request_id id;
    if (derive_ids(key, tool, call, &id, err) < 0)
        return -1;
    for (struct entry *other; (other = find_unsettled(keys, &id));)
        if (!fiber_wait_cancellable(&other->settled, FIBER_FOREVER))
            return cancel_first(keys, &id, err);

    OWNED_BUF value = {0};
    if (store_get(keys->runtime->store, STORE_REQUESTS, key_of(&id), &value, err) == 0)
        return recall(buf_span(&value), call, out_result, err);
    if (err->code != ERR_NOT_FOUND)
        return -1;

    struct entry *entry = entry_new(keys, &id);
    if (!entry)
        return err_no_memory(err);
    list_append(&keys->unsettled, &entry->link);
    entry->runner = fiber_self();
    int result = tool_run(tool, call, out_result, err);
    entry->runner = NULL;
    if (call->sandbox)
        entry->sandbox = call->sandbox->id;
    if (result < 0) {
        OWNED_JSON *failure = call->has_run ? lasting_failure(err) : NULL;
        if (failure)
            keep(entry, &call->id, failure);
        else
            settle(entry, false);
        return -1;
    }
    keep(entry, &call->id, *out_result);
    return 0;
}
