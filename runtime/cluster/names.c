/*
 * Claims on the names of sandboxes and volumes. Each is in the ledger before it is in the shared
 * place, and leaves the ledger after. It lasts while this runner has what it names.
 */
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/log.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/state.h"

#define CLAIM_ATTEMPTS 4
/* A claim that got no answer may yet arrive, so it is released again until it is this old. */
#define LATE_WRITE_MS 300000

struct shared_path name_path(const char *kind, const char *owner, const char *name)
{
    char text[SANDBOX_OWNER_MAX + SANDBOX_NAME_MAX + 32];
    struct shared_path path;
    snprintf(text, sizeof(text), "%s %zu %s %s", kind, strlen(owner), owner, name);
    snprintf(path.text, sizeof(path.text), "names/%s", shared_part(text).text);
    return path;
}

static const char *member(const json_t *note, const char *key)
{
    return json_get_string(note, key) ?: "";
}

static struct shared_path path_of(const json_t *note)
{
    return name_path(member(note, "kind"), member(note, "owner"), member(note, "name"));
}

static struct shared_path key_of(const json_t *note)
{
    struct shared_path key = path_of(note);
    if (json_has(note, "sandbox"))
        snprintf(key.text, sizeof(key.text), "%s", member(note, "sandbox"));
    return key;
}

/* An owner's volumes share a lock, so that no two creations take theirs in different orders. */
static struct shared_path lock_of(const json_t *note)
{
    return json_has(note, "sandbox") ? path_of(note)
                                     : name_path("volumes", member(note, "owner"), "");
}

static bool is_in_use(struct runtime *runtime, const json_t *note)
{
    const char *id = json_get_string(note, "sandbox");
    if (!id)
        return volume_find(runtime, member(note, "owner"), member(note, "name"));
    return registry_find(runtime, member(note, "owner"), id) ||
           json_has(runtime->cluster->moving, id);
}

/* `id` is NULL for a volume. */
static json_t *note_new(const struct runtime *runtime, const char *owner, const char *name,
                        const char *id)
{
    // clang-format off
    return json_pack("{s:i, s:s, s:s, s:s, s:s*, s:s, s:s, s:I}",
        "version", CLUSTER_NOTE_VERSION,
        "kind", id ? "sandbox" : "volume",
        "owner", owner,
        "name", name,
        "sandbox", id,
        "runner", runtime->cluster->runner,
        "life", runner_life(runtime),
        "claimed_ms", (json_int_t)clock_wall_ms());
    // clang-format on
}

static int check_holder_is_gone(struct runtime *runtime, const json_t *holder, struct err *err)
{
    OWNED_WHEREABOUTS where = {0};
    const char *id = json_get_string(holder, "sandbox");
    bool has_ended = false;
    if ((id && whereabouts_find(runtime, id, &where, err) < 0) ||
        (!where.offer && holding_has_ended(runtime, where.note ?: holder, id, &has_ended, err) < 0))
        return -1;
    if (has_ended)
        return 0;
    if (id)
        return err_set(
            err, ERR_CONFLICT,
            "A sandbox named \"%s\" exists: %s. Use it, delete it, or choose another name.",
            member(holder, "name"), id);
    return err_set(
        err, ERR_CONFLICT,
        "Volume \"%s\" is on runner \"%s\", and only sandboxes there can have it. Either "
        "that runner is down, or the sandbox's other volumes or its source are not there.",
        member(holder, "name"), member(holder, "runner"));
}

/* ERR_CONFLICT says for certain that the note is not there, unless the fiber was cancelled. */
static int put_note(struct runtime *runtime, const json_t *note, struct err *err)
{
    struct shared_path path = path_of(note);
    for (int attempt = 0; attempt < CLAIM_ATTEMPTS; attempt++) {
        OWNED_JSON *holder = NULL;
        if (shared_create(runtime, path.text, note, &holder, err) < 0)
            return -1;
        if (!holder)
            return 0;
        if (check_holder_is_gone(runtime, holder, err) < 0 ||
            shared_delete_note(runtime, path.text, holder, err) < 0)
            return -1;
    }
    err_set(err, ERR_UNAVAILABLE, "Other calls keep taking it and giving it up. Try again.");
    return cluster_retry_soon(err);
}

/* Under its lock. */
static int claim(struct runtime *runtime, json_t *note, struct err *err)
{
    struct shared_path key = key_of(note);
    struct err ignored;
    if (runner_register(runtime, false, err) == 0 &&
        ledger_put(runtime, LEDGER_NAMES, key.text, note, err) == 0 &&
        put_note(runtime, note, err) == 0)
        return 0;
    if ((err->code == ERR_CONFLICT && !fiber_is_cancelled()) || err->code == ERR_UNSUPPORTED)
        ledger_delete(runtime, LEDGER_NAMES, key.text, &ignored);
    else if (json_has(runtime->cluster->names, key.text))
        cluster_follow_up(runtime);
    if (err->code == ERR_CONFLICT)
        return -1;
    return err_wrap(err, "The name \"%s\" can't be reserved now%s", member(note, "name"),
                    json_has(note, "sandbox") ? " (a sandbox without a name needs none)" : "");
}

/* Under its lock. */
static int release(struct runtime *runtime, const json_t *note, bool is_for_good, struct err *err)
{
    if (is_in_use(runtime, note))
        return 0;
    if (shared_delete_note(runtime, path_of(note).text, note, err) < 0)
        return -1;
    return is_for_good ? ledger_delete(runtime, LEDGER_NAMES, key_of(note).text, err) : 0;
}

static bool is_new_volume(struct runtime *runtime, const struct sandbox_spec *spec, size_t index)
{
    return !volume_find(runtime, spec->owner, member(json_array_get(spec->volumes, index), "name"));
}

bool cluster_needs_claims(struct runtime *runtime, const struct sandbox_spec *spec)
{
    if (!cluster_is_joined(runtime))
        return false;
    for (size_t i = 0; i < json_array_size(spec->volumes); i++)
        if (is_new_volume(runtime, spec, i))
            return true;
    return spec->name != NULL;
}

static int add_claim(struct cluster_claims *claims, json_t *note, struct err *err)
{
    struct runtime *runtime = claims->runtime;
    if (!note)
        return err_no_memory(err);
    struct shared_path key = lock_of(note);
    if (!json_has(claims->locks, key.text)) {
        KEY_LOCKED lock = {0};
        if (key_lock(runtime, key.text, &lock, err) < 0)
            return -1;
        if (json_object_set_new(claims->locks, key.text, json_true()) < 0)
            return err_no_memory(err);
        lock.cluster = NULL;
    }

    /* Another call here may have made it meanwhile. The caller looks again. */
    const char *owner = member(note, "owner");
    const char *name = member(note, "name");
    if (json_has(note, "sandbox") ? registry_find(runtime, owner, name) != NULL
                                  : is_in_use(runtime, note))
        return 0;
    if (claim(runtime, note, err) < 0)
        return -1;
    return json_array_append(claims->notes, note) < 0 ? err_no_memory(err) : 0;
}

int cluster_claim(struct runtime *runtime, const struct sandbox_spec *spec,
                  const struct sandbox_id *id, struct cluster_claims *claims, struct err *err)
{
    *claims = (struct cluster_claims){runtime, json_object(), json_array()};
    OWNED_JSON *own = spec->name ? note_new(runtime, spec->owner, spec->name, id->text) : NULL;
    if (spec->name && add_claim(claims, own, err) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(spec->volumes); i++) {
        const char *name = member(json_array_get(spec->volumes, i), "name");
        /* An earlier claim that may yet arrive must stay one that we release. */
        json_t *earlier =
            json_object_get(runtime->cluster->names, name_path("volume", spec->owner, name).text);
        OWNED_JSON *note = json_incref(earlier) ?: note_new(runtime, spec->owner, name, NULL);
        if (is_new_volume(runtime, spec, i) && add_claim(claims, note, err) < 0)
            return -1;
    }
    return 0;
}

void cluster_claims_end(struct cluster_claims *claims)
{
    struct runtime *runtime = TAKE(claims->runtime);
    if (!runtime)
        return;
    OWNED_JSON *notes = claims->notes;
    OWNED_JSON *locks = claims->locks;
    for (size_t i = 0; i < json_array_size(notes); i++) {
        struct err ignored;
        if (shared_is_down(runtime) ||
            release(runtime, json_array_get(notes, i), true, &ignored) < 0)
            cluster_follow_up(runtime);
    }

    const char *key;
    const json_t *unused;
    json_object_foreach(locks, key, unused) {
        json_object_del(runtime->cluster->locks, key);
    }
    fiber_wake_all(&runtime->cluster->changed);
}

static int lock_and_release(struct runtime *runtime, const char *key, bool is_for_good,
                            struct err *err)
{
    KEY_LOCKED lock = {0};
    const json_t *first = json_object_get(runtime->cluster->names, key);
    if (!first || is_in_use(runtime, first))
        return 0;
    if (key_lock(runtime, lock_of(first).text, &lock, err) < 0)
        return -1;
    OWNED_JSON *note = json_incref(json_object_get(runtime->cluster->names, key));
    return note ? release(runtime, note, is_for_good, err) : 0;
}

int name_release(struct runtime *runtime, const char *key, struct err *err)
{
    return lock_and_release(runtime, key, true, err);
}

void cluster_release_volume(struct runtime *runtime, const char *owner, const char *name)
{
    struct err ignored;
    if (cluster_is_joined(runtime) &&
        (shared_is_down(runtime) ||
         name_release(runtime, name_path("volume", owner, name).text, &ignored) < 0))
        cluster_follow_up(runtime);
}

static void add_if_unclaimed(struct runtime *runtime, const char *owner, const char *name,
                             const char *id, json_t *notes)
{
    struct shared_path volume = id ? (struct shared_path){""} : name_path("volume", owner, name);
    json_t *known = json_object_get(runtime->cluster->names, id ?: volume.text);
    if (!known || runtime->cluster->doubts_names)
        json_array_append_new(notes, json_incref(known) ?: note_new(runtime, owner, name, id));
}

/* What is from before the runner joined, or from before it was forgotten. */
static int claim_the_unclaimed(struct runtime *runtime, struct err *err)
{
    OWNED_JSON *notes = json_array();
    list_for_each(struct sandbox, sandbox, &runtime->sandboxes, link)
        if (strcmp(sandbox->name, sandbox->id.text) != 0 && !sandbox->is_leaving &&
            !cluster_is_moving(runtime, &sandbox->id))
            add_if_unclaimed(runtime, sandbox->owner, sandbox->name, sandbox->id.text, notes);
    list_for_each(struct catalog_entry, entry, &runtime->catalog->entries, link)
        if (entry_is_visible(entry, ENTRY_VOLUME, entry->owner))
            add_if_unclaimed(runtime, entry->owner, entry->name, NULL, notes);

    for (size_t i = 0; i < json_array_size(notes); i++) {
        json_t *note = json_array_get(notes, i);
        KEY_LOCKED lock = {0};
        if (key_lock(runtime, lock_of(note).text, &lock, err) < 0)
            return -1;
        if (!is_in_use(runtime, note) || claim(runtime, note, err) == 0)
            continue;
        runtime->cluster->doubts_names |= err->code != ERR_CONFLICT;
        if (err->code != ERR_CONFLICT)
            return -1;
        log_line("two runners have a %s of one name: %s", member(note, "kind"), err->message);
    }
    runtime->cluster->doubts_names = false;
    return 0;
}

int names_review(struct runtime *runtime, struct err *err)
{
    OWNED_JSON *keys = json_keys(runtime->cluster->names);
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const char *key = json_string_value(json_array_get(keys, i));
        const json_t *note = json_object_get(runtime->cluster->names, key);
        bool is_old = clock_wall_ms() - json_get_integer(note, "claimed_ms") > LATE_WRITE_MS;
        if (lock_and_release(runtime, key, is_old, err) < 0)
            return -1;
    }
    return claim_the_unclaimed(runtime, err);
}
