/*
 * A sandbox's record in the store: JSON, under the time at which it first got one.
 * Later versions may add members. See STORE_FORMAT_VERSION for any other change.
 */
#include <endian.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/text.h"
#include "runtime/catalog/volumes.h"
#include "runtime/cluster/cluster.h"
#include "runtime/sandbox/memory_image.h"

/* A record is written before its instance starts, so "started" means that one may run. */
static const char *stored_state(const struct sandbox *sandbox)
{
    if (sandbox->vm.image)
        return "paused";
    if (sandbox->state == SANDBOX_PAUSED || sandbox->state == SANDBOX_ARCHIVED)
        return sandbox_state_name(sandbox->state);
    return sandbox_is_running(sandbox) ? "started" : "stopped";
}

static json_t *encode_archive(const struct sandbox_archive *archive)
{
    if (archive->key.text[0] == '\0')
        return json_null();
    return json_pack("{s:s, s:s, s:I, s:I}", "object", archive->key.text, "verified_hash",
                     archive->hash, "size_bytes", (json_int_t)archive->size_bytes, "files_bytes",
                     (json_int_t)archive->files_bytes);
}

static json_t *encode_vm(const struct sandbox_vm *vm)
{
    if (vm->shape.cpus == 0 && !vm->image)
        return NULL;
    return json_pack("{s:I, s:I, s:b, s:b, s:o*}", "memory_mb", (json_int_t)vm->shape.memory_mb,
                     "cpus", (json_int_t)vm->shape.cpus, "emulated", vm->is_emulated,
                     "may_have_run", vm->may_have_run, "image", memory_image_encode(vm->image));
}

json_t *record_encode(const struct sandbox *sandbox)
{
    const struct sandbox_settings *settings = &sandbox->settings;
    // clang-format off
    return json_pack("{s:s, s:s, s:s, s:o, s:I, s:b, s:s, s:f, s:I, s:I, s:I, s:f, s:f, s:O, s:O,"
                     " s:O*, s:O*, s:O, s:O*, s:s, s:I, s:s, s:s, s:s, s:b, s:b, s:b, s:s, s:o,"
                     " s:f, s:f, s:I, s:I, s:o, s:O*, s:b, s:I, s:o*, s:O*, s:O*}",
        "id", sandbox->id.text,
        "owner", sandbox->owner,
        "name", sandbox->name,
        "created_by", json_from_request_id(&sandbox->created_by),
        "created_us", (json_int_t)sandbox->created_us,
        "ephemeral", sandbox->ephemeral,
        "isolation", sandbox->isolation->name,
        "cpus", settings->limits.cpus,
        "memory_mb", (json_int_t)settings->limits.memory_mb,
        "disk_mb", (json_int_t)settings->limits.disk_mb,
        "pids", (json_int_t)settings->limits.pids,
        "auto_stop_minutes", settings->auto_stop_minutes,
        "ttl_minutes", settings->ttl_minutes,
        "labels", settings->labels,
        "env", sandbox->env,
        "allow", settings->allow,
        "secrets", settings->secrets,
        "standing", sandbox->standing,
        "clone", sandbox->clone,
        "state", stored_state(sandbox),
        "instance", (json_int_t)sandbox->instance,
        "first_image", sandbox->first_image.text,
        "image", sandbox->image.text,
        "boot_id", sandbox->boot_id,
        "unclean", sandbox->unclean,
        "undo", settings->undo,
        "record", settings->record,
        "playback", settings->playback.text,
        "volumes", volumes_encode(sandbox),
        "auto_archive_minutes", settings->auto_archive_minutes,
        "auto_delete_minutes", settings->auto_delete_minutes,
        "stopped_ms", (json_int_t)sandbox->stopped_ms,
        "restored_ms", (json_int_t)sandbox->restored_ms,
        "archive", encode_archive(&sandbox->archive),
        "workspace", sandbox->workspace.project,
        "fresh", sandbox->workspace.is_fresh,
        "spared_instance", (json_int_t)sandbox->workspace.spared_instance,
        "vm", encode_vm(&sandbox->vm),
        "machine", sandbox->machine,
        "lineage", sandbox->lineage);
    // clang-format on
}

static void copy_text(char *out, size_t size, const json_t *record, const char *key)
{
    snprintf(out, size, "%s", json_get_string(record, key) ?: "");
}

static int decode_archive(const json_t *record, struct sandbox_archive *archive)
{
    copy_text(archive->hash, sizeof(archive->hash), record, "verified_hash");
    archive->size_bytes = (uint64_t)json_get_integer(record, "size_bytes");
    archive->files_bytes = (uint64_t)json_get_integer(record, "files_bytes");
    return object_key_parse(json_get_span(record, "object"), &archive->key, NULL);
}

static int decode_vm(const json_t *record, struct sandbox *sandbox)
{
    struct sandbox_vm *vm = &sandbox->vm;
    vm->shape.memory_mb = (uint64_t)json_get_integer(record, "memory_mb");
    vm->shape.cpus = (uint32_t)json_get_integer(record, "cpus");
    vm->is_emulated = json_get_bool(record, "emulated");
    vm->may_have_run = json_get_bool(record, "may_have_run");
    return memory_image_decode(sandbox->runtime, json_object_get(record, "image"), &vm->image);
}

static int decode(const json_t *record, struct sandbox *sandbox)
{
    copy_text(sandbox->owner, sizeof(sandbox->owner), record, "owner");
    copy_text(sandbox->name, sizeof(sandbox->name), record, "name");
    copy_text(sandbox->first_image.text, sizeof(sandbox->first_image.text), record, "first_image");
    copy_text(sandbox->image.text, sizeof(sandbox->image.text), record, "image");
    copy_text(sandbox->boot_id, sizeof(sandbox->boot_id), record, "boot_id");
    sandbox->created_us = json_get_integer(record, "created_us");
    sandbox->ephemeral = json_get_bool(record, "ephemeral");
    sandbox->instance = (uint32_t)json_get_integer(record, "instance");
    sandbox->unclean = json_get_bool(record, "unclean");
    sandbox->stopped_ms = json_get_integer(record, "stopped_ms") ?: clock_wall_ms();
    sandbox->restored_ms = json_get_integer(record, "restored_ms");
    sandbox->machine = json_incref(json_object_get(record, "machine"));
    sandbox->isolation = machine_isolation(sandbox->machine);
    sandbox->env = json_incref(json_object_get(record, "env"));
    sandbox->standing = json_incref(json_object_get(record, "standing"));
    sandbox->lineage = json_incref(json_object_get(record, "lineage"));
    sandbox->clone = json_incref(json_object_get(record, "clone"));
    sandbox->workspace.project = json_incref(json_object_get(record, "workspace"));
    sandbox->workspace.is_fresh = json_get_bool(record, "fresh");
    sandbox->workspace.spared_instance = (uint32_t)json_get_integer(record, "spared_instance");
    sandbox->settings = (struct sandbox_settings){
        .limits.cpus = json_get_number(record, "cpus"),
        .limits.memory_mb = (uint64_t)json_get_integer(record, "memory_mb"),
        .limits.disk_mb = (uint64_t)json_get_integer(record, "disk_mb"),
        .limits.pids = (uint64_t)json_get_integer(record, "pids"),
        .auto_stop_minutes = json_get_number(record, "auto_stop_minutes"),
        .auto_archive_minutes = json_get_number(record, "auto_archive_minutes"),
        .auto_delete_minutes = json_get_number(record, "auto_delete_minutes"),
        .ttl_minutes = json_get_number(record, "ttl_minutes"),
        .undo = json_get_bool(record, "undo"),
        .record = json_get_bool(record, "record"),
        .labels = json_incref(json_object_get(record, "labels")),
        .allow = json_incref(json_object_get(record, "allow")),
        .secrets = json_incref(json_object_get(record, "secrets")),
    };

    copy_text(sandbox->settings.playback.text, sizeof(sandbox->settings.playback.text), record,
              "playback");

    const char *state = json_get_string(record, "state") ?: "";
    sandbox->state = strcmp(state, "stopped") == 0    ? SANDBOX_STOPPED
                     : strcmp(state, "paused") == 0   ? SANDBOX_PAUSED
                     : strcmp(state, "archived") == 0 ? SANDBOX_ARCHIVED
                                                      : SANDBOX_STARTED;
    if (sandbox->state == SANDBOX_ARCHIVED &&
        decode_archive(json_object_get(record, "archive"), &sandbox->archive) < 0)
        return -1;

    if (json_get_request_id(record, "created_by", &sandbox->created_by) < 0 ||
        !json_is_object(sandbox->env) || !json_is_object(sandbox->standing) ||
        !json_is_object(sandbox->settings.labels) ||
        strcmp(json_get_string(record, "isolation") ?: "", sandbox->isolation->name) != 0)
        return -1;
    if (volumes_decode(sandbox, json_object_get(record, "volumes")) < 0 ||
        decode_vm(json_object_get(record, "vm"), sandbox) < 0)
        return -1;
    return sandbox_id_parse(json_get_string(record, "id") ?: "", &sandbox->id);
}

int record_decode(struct runtime *runtime, const json_t *record, struct sandbox **out_sandbox,
                  struct err *err)
{
    OWNED_SANDBOX *sandbox = sandbox_new(runtime);
    if (!sandbox)
        return err_no_memory(err);
    if (decode(record, sandbox) < 0)
        return err_set(err, ERR_INTERNAL, "The record of sandbox \"%s\" is damaged.",
                       json_get_string(record, "id") ?: "?");
    *out_sandbox = TAKE(sandbox);
    return 0;
}

static int put(const struct sandbox *sandbox, const json_t *record, bool may_lag, struct err *err)
{
    OWNED_BUF text = {0};
    json_append(&text, record);
    if (text.failed)
        return err_no_memory(err);

    uint64_t key = htobe64((uint64_t)sandbox->record_key);
    return (may_lag ? store_put_soon : store_put)(sandbox->runtime->store, STORE_SANDBOXES,
                                                  span_of(&key, sizeof(key)), buf_span(&text), err);
}

static int save(const struct sandbox *sandbox, bool may_lag, struct err *err)
{
    if (sandbox->is_unclaimed || sandbox->has_left || sandbox->vm.is_copy)
        return 0;
    OWNED_JSON *record = record_encode(sandbox);
    return put(sandbox, record, may_lag, err);
}

int record_save(const struct sandbox *sandbox, struct err *err)
{
    return save(sandbox, false, err);
}

int record_save_start(const struct sandbox *sandbox, struct err *err)
{
    return save(sandbox, sandbox->instance == 1 && !sandbox->vm.image, err);
}

/* It gives up its owner and its name, which a new sandbox may have by the next start. */
int record_bury(const struct sandbox *sandbox, struct err *err)
{
    OWNED_JSON *record = record_encode(sandbox);
    if (json_object_update_new(record, json_pack("{s:b, s:s, s:s, s:{}}", "ephemeral", true,
                                                 "owner", "", "name", sandbox->id.text, "env")) < 0)
        return err_no_memory(err);
    return put(sandbox, record, false, err);
}

int record_forget(struct runtime *runtime, int64_t tombstone, struct err *err)
{
    uint64_t key = htobe64((uint64_t)tombstone);
    return store_delete_soon(runtime->store, STORE_SANDBOXES, span_of(&key, sizeof(key)), err);
}

/* A record that can't be read stops the daemon. Skipping it would have its files swept away. */
static int load(struct span key, struct span value, void *runtime, struct err *err)
{
    OWNED_JSON *record = NULL;
    OWNED_SANDBOX *sandbox = NULL;
    json_parse(value, &record, err);
    if (record_decode(runtime, record, &sandbox, err) < 0)
        return -1;
    uint64_t key_bits = 0;
    memcpy(&key_bits, key.data, MIN(key.length, sizeof(key_bits)));
    sandbox->record_key = (int64_t)be64toh(key_bits);
    /* Also if the config no longer has a cluster: another runner may have it by now. */
    return cluster_is_moving(runtime, &sandbox->id) ? 0 : registry_add(sandbox, err);
}

int record_load_all(struct runtime *runtime, struct err *err)
{
    return store_each(runtime->store, STORE_SANDBOXES, load, runtime, err);
}
